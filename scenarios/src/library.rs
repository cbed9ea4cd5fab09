//! The scenarios that are built in.

use crate::Script;

const LIBRARY: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/library.rs"));

/// The scenarios that ship with hcasim, under names such as `quick/path-migration`.
pub fn library() -> impl Iterator<Item = Script> {
    LIBRARY.iter().map(|&(name, text)| Script::new(name, text))
}
