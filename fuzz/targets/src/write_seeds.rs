//! Writes each target's first inputs into `corpus/TARGET`, under the folder that is given.

use std::path::PathBuf;
use std::{env, fs, io};

// cargo-fuzz instruments this program too, and the hooks are in libFuzzer.
use libfuzzer_sys as _;

fn main() -> io::Result<()> {
    let root = env::args_os().nth(1).ok_or_else(|| io::Error::other("name a folder"))?;
    for target in fuzz_checks::TARGETS {
        let corpus = PathBuf::from(&root).join("corpus").join(target.name);
        fs::create_dir_all(&corpus)?;
        for (number, seed) in (target.seeds)().iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed)?;
        }
    }
    Ok(())
}
