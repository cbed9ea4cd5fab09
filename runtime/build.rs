//! Compiles what programs on the host run with: the client library, and the keeper, which embeds it.
//!
//! Cargo cannot yet make one target depend on another's binary, so this calls rustc itself. That is
//! why neither uses any crate.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    for source in ["preload", "keeper", "src/umad/protocol.rs"] {
        println!("cargo::rerun-if-changed={source}");
    }
    compile("preload/lib.rs", "cdylib", "preload");
    compile("keeper/main.rs", "bin", "keeper");
}

fn compile(source: &str, kind: &str, name: &str) {
    let variable = |name| env::var_os(name).expect("cargo sets this for build scripts");
    let status = Command::new(variable("RUSTC"))
        .args(["--edition=2024", "--crate-type", kind, "--crate-name", name, source])
        .args(["-Copt-level=1", "-Cpanic=abort", "-Cstrip=symbols", "--target"])
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join(name))
        .status()
        .expect("rustc runs");
    assert!(status.success(), "{source} does not compile");
}
