//! The Python package, installed with pip from the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::cli::expect_status;
use crate::harness::{alone, assert_has, kit};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Runs pytest, which must pass, in a folder with the README's test as `test_readme.py`.
pub fn pytest(arguments: &[&str]) -> String {
    kit();
    let python = Path::new(ROOT).join("target/python-tools/bin/python");
    assert!(python.exists(), "run `scripts/set-up python`");
    let (installed, folder) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let mut pip = Command::new(&python);
    pip.args(["-m", "pip", "install", "--no-index", "--no-build-isolation", "--target"]);
    expect_status(pip.arg(installed.path()).arg(Path::new(ROOT).join("python")), 0);

    let example = include_str!("../../README.md").split("```python\n").nth(1).unwrap();
    let example = example.split_once("```").unwrap().0;
    assert!(example.lines().count() <= 15);
    fs::write(folder.path().join("test_readme.py"), example).unwrap();

    let mut pytest = Command::new(python);
    // -P keeps the checkout's copy of the package off the path.
    pytest.args(["-BP", "-m", "pytest", "-p", "no:cacheprovider", "-Werror"]).args(arguments);
    pytest.env("PYTHONPATH", installed.path()).env("HCASIM", env!("CARGO_BIN_EXE_hcasim"));
    expect_status(pytest.current_dir(&folder), 0).0
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn the_readmes_test_passes_on_each_family_of_card_and_on_ethernet() {
    let mlx5 = "--hcasim-option=profile=connectx5";
    for arguments in [&[][..], &[mlx5], &[mlx5, "--hcasim-option=link_layer=ethernet"]] {
        assert_has(&alone(|| pytest(arguments)), &["1 passed"]);
    }
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn the_package_drives_guests() {
    alone(|| pytest(&[&format!("{ROOT}/python/tests/test_lab.py")]));
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn the_plugin_shares_labs_and_explains_failures() {
    alone(|| pytest(&[&format!("{ROOT}/python/tests/test_plugin.py")]));
}
