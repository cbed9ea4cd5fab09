//! What several subcommands do with files.

use std::fs::Permissions;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, ensure};
use tempfile::TempDir;

/// A temporary folder that only the user can enter.
pub fn private_folder() -> anyhow::Result<TempDir> {
    let private = Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("hcasim-").permissions(private).tempdir();
    folder.context("cannot make a temporary folder")
}

/// Whether writing to `output` would destroy `input`.
pub fn overwrites(output: &Path, input: &Path) -> bool {
    let (Ok(output), Ok(input)) = (output.metadata(), input.metadata()) else { return false };
    output.is_file() && (output.dev(), output.ino()) == (input.dev(), input.ino())
}

/// `limit` is a whole number of MiB, in bytes.
pub fn read_at_most(source: impl Read, limit: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= limit, "it is larger than {} MiB", limit >> 20);
    Ok(bytes)
}
