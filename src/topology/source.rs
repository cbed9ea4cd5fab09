//! Turns an argument into a topology: from a file, from standard input or from a generator.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use fabric_sim::Topology;
use fabric_sim::topology::Notice;
use ib_protocol::text::printable;

use crate::files::claims;

pub struct Source {
    pub topology: Topology,
    pub notices: Vec<Notice>,
}

/// Reads what a `--topology` argument names. What was skipped goes to standard error.
pub fn read(argument: &Path) -> anyhow::Result<Source> {
    let name = argument.to_string_lossy();
    if Topology::is_generator(&name) && !argument.is_file() {
        let topology = Topology::generate(&name).with_context(|| printable(&name))?;
        return Ok(Source { topology, notices: Vec::new() });
    }
    let (path, name) = match &*name {
        "-" => (Path::new("/dev/stdin"), "standard input"),
        name => (argument, name),
    };
    let bytes = match argument == path {
        true => read_file(path),
        false => read_to_limit(io::stdin()),
    };
    let bytes = match bytes {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !name.contains(['/', '.']) => {
            let examples = "star:8, pair, fat-tree:36 or torus:4x4x4";
            bail!("{}: no such file, and no generator such as {examples}", printable(name))
        }
        bytes => bytes.with_context(|| printable(name))?,
    };
    let mut files = vec![path.to_owned()];
    let parsed = Topology::parse_with_includes(name, &bytes, |from, name| {
        read_included(from, name, &mut files).map_err(|error| error.to_string())
    })?;
    files.iter().try_for_each(|file| claims::input(file))?;
    parsed.notices.iter().for_each(|notice| eprintln!("hcasim: {notice}"));
    Ok(Source { topology: parsed.topology, notices: parsed.notices })
}

/// Looks beside the including file, and then in the working directory, as ibsim does.
fn read_included(
    from: &str,
    name: &str,
    files: &mut Vec<PathBuf>,
) -> io::Result<(String, Vec<u8>)> {
    let beside = Path::new(from).with_file_name(name);
    let path = if beside.exists() { &beside } else { Path::new(name) };
    // A pipe or a terminal would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    files.push(path.to_owned());
    Ok((path.to_string_lossy().into_owned(), read_file(path)?))
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    check_size(file.metadata()?.len())?;
    read_to_limit(file)
}

fn read_to_limit(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(Topology::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len() as u64).map(|()| bytes)
}

fn check_size(bytes: u64) -> io::Result<()> {
    let limit = Topology::MAX_FILE_BYTES as u64;
    if bytes > limit {
        let message = format!("a topology has at most {} MiB of text", limit >> 20);
        return Err(io::Error::other(message));
    }
    Ok(())
}
