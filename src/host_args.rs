//! Which guests `exec` and `up` boot.

use anyhow::ensure;
use clap::{Args, value_parser};
use qemu_glue::guest::MAX_GUESTS;

#[derive(Args)]
pub struct HostArgs {
    /// How many guests to boot
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=MAX_GUESTS as i64))]
    hosts: u8,
    /// Make this guest User-Mode Linux, with sanitizers, in place of QEMU; may be repeated.
    /// --kernel then names a source tree
    #[arg(long, value_name = "NODE", value_parser = node_number, value_delimiter = ',')]
    pub uml: Vec<usize>,
    /// Do not wait for active ports
    #[arg(long)]
    pub no_wait: bool,
}

impl HostArgs {
    pub fn count(&self) -> usize {
        self.hosts.into()
    }

    pub fn check(&self) -> anyhow::Result<()> {
        for node in &self.uml {
            ensure!(*node <= self.count(), "--uml node{node} needs --hosts {node} or more");
        }
        Ok(())
    }
}

pub fn node_number(text: &str) -> Result<usize, String> {
    let number = text.strip_prefix("node").unwrap_or(text).parse().ok();
    number.filter(|&number| number > 0).ok_or("expected node1, node2 and so on".to_owned())
}
