//! What several subcommands do with files.

pub mod claims;

use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

/// Gives a file this content, or else leaves it as it was.
pub fn save(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let written = runtime::files::write_whole(path, |file| file.write_all(content));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// `limit` is a whole number of MiB, in bytes.
pub fn read_at_most(source: impl Read, limit: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= limit, "it is larger than {} MiB", limit >> 20);
    Ok(bytes)
}
