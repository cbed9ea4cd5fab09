//! A report's folder, which the shards of a sweep may share.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::MARK;
use crate::Shard;

pub const INDEX: &str = "index.html";

/// The name of a shard's list of its runs.
pub fn list_name(shard: Option<Shard>) -> String {
    shard.map_or(INDEX.to_owned(), |it| format!("shard-{}-of-{}.html", it.index, it.count))
}

pub fn page_name(shard: Option<Shard>, place: usize) -> String {
    let prefix = shard.map(|it| format!("shard-{}-of-{}-", it.index, it.count));
    format!("{}run-{}.html", prefix.unwrap_or_default(), place + 1)
}

pub fn is_report_name(name: &str) -> bool {
    name == INDEX || name.ends_with(".html") && name.starts_with("run-") || shard_of(name).is_some()
}

fn shard_of(name: &str) -> Option<Shard> {
    let (index, rest) = name.strip_prefix("shard-")?.strip_suffix(".html")?.split_once("-of-")?;
    let count = rest.split_once("-run-").map_or(rest, |(count, _)| count);
    format!("{index}/{count}").parse().ok()
}

/// New pages wait in a hidden folder, so that a report that fails leaves the earlier one whole.
#[derive(Debug)]
pub struct Folder {
    pub path: PathBuf,
    shard: Option<Shard>,
    aside: TempDir,
    written: BTreeSet<String>,
}

impl Folder {
    pub fn open(path: &Path, shard: Option<Shard>) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        pages_in(path)?;
        let aside = tempfile::Builder::new().prefix(".hcasim-").tempdir_in(path)?;
        Ok(Self { path: path.to_owned(), shard, aside, written: BTreeSet::new() })
    }

    pub fn write(&mut self, name: &str, text: &str) -> io::Result<()> {
        let mut file = File::create(self.aside.path().join(name))?;
        file.write_all(text.as_bytes())?;
        if self.path.join(name).exists() {
            // NFS tells of a full disk only now.
            file.sync_data()?;
        }
        self.written.insert(name.to_owned());
        Ok(())
    }

    pub fn rename(&mut self, old: &str, new: &str) -> io::Result<()> {
        self.written.remove(old);
        self.written.insert(new.to_owned());
        fs::rename(self.aside.path().join(old), self.aside.path().join(new))
    }

    /// Keeps other shards out until the result is dropped, if the file system has locks.
    pub fn lock(&self) -> Option<File> {
        // NFS locks only what is open for writing, which a folder cannot be.
        let mut options = File::options();
        let file = options.append(true).create(true).open(self.path.join(".hcasim-lock")).ok()?;
        file.lock().ok().map(|()| file)
    }

    /// The lists of the other shards of this sweep.
    pub fn other_lists(&self) -> io::Result<Vec<(Shard, String)>> {
        let mut lists = Vec::new();
        for name in pages_in(&self.path)? {
            if let Some(shard) = self.other_shard(&name).filter(|&it| name == list_name(Some(it))) {
                lists.push((shard, fs::read_to_string(self.path.join(name))?));
            }
        }
        Ok(lists)
    }

    fn other_shard(&self, name: &str) -> Option<Shard> {
        let own = self.shard?;
        shard_of(name).filter(|other| other.count == own.count && other.index != own.index)
    }

    /// Moves the new pages in, the index last, and removes those that they outdate.
    pub fn publish(self) -> io::Result<()> {
        let earlier = pages_in(&self.path)?;
        let pages = self.written.iter().map(String::as_str).filter(|name| *name != INDEX);
        for name in pages.chain([INDEX]) {
            fs::rename(self.aside.path().join(name), self.path.join(name))?;
        }
        let is_outdated =
            |name: &&String| !self.written.contains(*name) && self.other_shard(name).is_none();
        earlier.iter().filter(is_outdated).try_for_each(|it| fs::remove_file(self.path.join(it)))
    }
}

/// Fails if one of the user's own files has a page's name.
fn pages_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if is_report_name(&name) {
            match is_page(&entry) {
                Ok(true) => names.push(name),
                Ok(false) => {
                    return Err(io::Error::other(format!("{name} is there, and is not a report")));
                }
                // Another shard has just removed it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(names)
}

/// An empty file, as a full disk leaves, has nothing to lose.
fn is_page(entry: &fs::DirEntry) -> io::Result<bool> {
    if !entry.file_type()?.is_file() {
        return Ok(false);
    }
    let mut start = Vec::new();
    File::open(entry.path())?.take(256).read_to_end(&mut start)?;
    Ok(start.is_empty() || String::from_utf8_lossy(&start).contains(MARK))
}
