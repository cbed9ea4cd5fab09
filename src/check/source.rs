//! Where the tables come from, when no lab runs: the built-in SM, or dumps.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use fabric_sim::check::{DumpReader, Snapshot};
use fabric_sim::{Fabric, FabricOptions, Topology};
use ib_protocol::Time;
use ib_protocol::text::printable;

use super::meter::Meter;
use crate::files::claims;
use crate::topology::settle;

const PIECE_BYTES: u64 = 1 << 18;
/// How the names of OpenSM's and ibdiagnet's dumps end.
const DUMPS: [&str; 7] =
    ["-lfts.dump", ".fdbs", ".mcfdbs", "-sl2vl.dump", ".slvl", "opensm-path-records.dump", ".psl"];
const TOPOLOGIES: [&str; 3] = ["opensm-subnet.lst", "ibdiagnet2.lst", "ibdiagnet.lst"];

/// Has the built-in SM bring each subnet up in turn, as each rail has an SM of its own.
pub fn sweep(topology: &Topology, mut options: FabricOptions) -> anyhow::Result<Snapshot> {
    let places = Snapshot::sm_places(topology);
    options.sm_at = places.first().copied();
    let mut fabric = Fabric::new(topology, options)?;
    let mut now = settle(&mut fabric, topology, Time::ZERO);
    for &place in places.iter().skip(1) {
        fabric.start_sm(place, now)?;
        now = settle(&mut fabric, topology, now);
    }
    Ok(fabric.snapshot(topology, topology.labels(&[]), |_| None)?)
}

/// The list of links that OpenSM or ibdiagnet has written with its tables.
pub fn topology_beside(tables: &[PathBuf]) -> anyhow::Result<PathBuf> {
    let beside = |path: &PathBuf| {
        TOPOLOGIES
            .map(|name| if path.is_dir() { path.join(name) } else { path.with_file_name(name) })
    };
    let found = tables.iter().take(1).flat_map(beside).find(|path| path.is_file());
    found.context("tables do not say how the switches are cabled: give the output of ibnetdiscover with --topology")
}

pub fn read_dumps(
    topology: &Topology,
    paths: &[PathBuf],
    meter: &mut Meter,
) -> anyhow::Result<Snapshot> {
    let mut reader = DumpReader::new(topology);
    for path in paths {
        let name = |path: &Path| printable(&path.to_string_lossy());
        for file in files(path).with_context(|| name(path))? {
            read_dump(&mut reader, &file, &name(&file), meter)?;
        }
    }
    Ok(reader.finish()?)
}

fn files(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files =
        path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| DUMPS.iter().any(|end| file.to_string_lossy().ends_with(end)));
    // It has the same routes as opensm-lfts.dump, which also says whose the LIDs are.
    if files.contains(&path.join("opensm-lfts.dump")) {
        files.retain(|file| !file.ends_with("opensm.fdbs"));
    }
    ensure!(!files.is_empty(), "no name in the folder ends in {}", DUMPS.join(", "));
    files.sort();
    Ok(files)
}

fn read_dump(
    reader: &mut DumpReader,
    path: &Path,
    name: &str,
    meter: &mut Meter,
) -> anyhow::Result<()> {
    let (path, name, mut source): (_, _, Box<dyn Read>) = match name {
        "-" => (Path::new("/dev/stdin"), "standard input", Box::new(io::stdin())),
        _ => (path, name, Box::new(File::open(path).context(name.to_owned())?)),
    };
    claims::input(path)?;
    reader.begin_file(name);
    let (mut piece, mut bytes) = (Vec::new(), 0);
    loop {
        piece.clear();
        bytes +=
            source.by_ref().take(PIECE_BYTES).read_to_end(&mut piece).context(name.to_owned())?;
        if piece.is_empty() {
            return Ok(reader.end_file()?);
        }
        reader.feed(&piece)?;
        meter.step(&format!("reading {name}: {} MiB", bytes >> 20));
    }
}
