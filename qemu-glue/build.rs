//! Compiles the guest agent, which the library embeds and puts into each guest's initramfs.
//!
//! Cargo cannot yet make one target depend on another's binary, so this calls rustc itself. That is
//! why the agent uses no crates.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=agent");
    println!("cargo::rerun-if-changed=src/guest/protocol.rs");
    let variable = |name| env::var_os(name).expect("cargo sets this for build scripts");
    let status = Command::new(variable("RUSTC"))
        .args(["--edition=2024", "--crate-name=hcasim_agent", "agent/main.rs"])
        .args(["-Copt-level=3", "-Cpanic=abort", "-Cstrip=symbols", "--target"])
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join("agent"))
        .status()
        .expect("rustc runs");
    assert!(status.success(), "the guest agent does not compile");
}
