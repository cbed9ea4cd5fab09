//! `--node-name-map`, which goes with every topology argument.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use fabric_sim::Topology;
use fabric_sim::topology::Notice;
use ib_protocol::text::printable;

use crate::files::{claims, read_at_most};

#[derive(Args, Clone, Debug)]
pub struct NameMapArgs {
    /// Names for the topology's nodes by their GUIDs, as OpenSM and infiniband-diags take them
    #[arg(long, value_name = "FILE")]
    node_name_map: Option<PathBuf>,
}

impl NameMapArgs {
    /// Renames the nodes. What was skipped goes to standard error too.
    pub fn apply(&self, topology: &mut Topology) -> anyhow::Result<Vec<Notice>> {
        let Some(path) = &self.node_name_map else { return Ok(Vec::new()) };
        let name = path.to_string_lossy();
        let read = || read_at_most(File::open(path)?, Topology::MAX_NAME_MAP_BYTES);
        let notices = topology.apply_name_map(&name, &read().with_context(|| printable(&name))?)?;
        claims::input(path)?;
        notices.iter().for_each(|notice| eprintln!("hcasim: {notice}"));
        Ok(notices)
    }
}
