//! Lists the scripts in `library/`, so that they are built in.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=library");
    let mut entries = Vec::new();
    for group in fs::read_dir("library")?.map(|entry| entry.map(|entry| entry.path())) {
        let group = group?;
        for file in group.is_dir().then(|| fs::read_dir(&group)).transpose()?.into_iter().flatten()
        {
            let path = file?.path();
            if path.extension().is_some_and(|extension| extension == "rhai") {
                entries.push(entry(&path));
            }
        }
    }
    entries.sort();
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    fs::write(folder.join("library.rs"), format!("&[{}]", entries.join(",")))
}

fn entry(path: &Path) -> String {
    let name = path.strip_prefix("library").unwrap_or(path).with_extension("");
    format!("({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?})))")
}
