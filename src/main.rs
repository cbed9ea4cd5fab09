//! The `hcasim` command: arguments and output, no logic.

fn main() {}
