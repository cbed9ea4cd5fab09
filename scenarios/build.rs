//! Lists the scripts in `library/`, so that they are built in.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=library");
    let mut entries = Vec::new();
    for file in walkdir::WalkDir::new("library").min_depth(2).max_depth(2).follow_links(true) {
        let path = file?.into_path();
        if path.extension().is_some_and(|extension| extension == "rhai") {
            entries.push(entry(&path));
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
