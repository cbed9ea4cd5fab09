//! The readers of topologies, name maps, partitions, profiles, tables and recordings, and what is built from
//! the files that they accept.
//!
//! An input's first byte says which kind of file follows.

use std::time::Duration;

use fabric_sim::topology::NodeKind;
use fabric_sim::{FabricOptions, Partitions, Topology};
use ib_protocol::diagnosis::Severity;
use lab::driver::{Options, Testbed};
use lab::{LabOptions, Profile};

use crate::fabric::subnet::Subnet;
use crate::{Reached, dumps, recordings};

const TOPOLOGY: u8 = 0;
const PARTITIONS: u8 = 1;
const PROFILE: u8 = 2;
const GENERATOR: u8 = 3;
const TABLES: u8 = 4;
const RECORDING: u8 = 5;
/// What a recording holds, without the checksums that would stop nearly every change.
const JOURNAL: u8 = 6;
const NAME_MAP: u8 = 7;
const PLAIN: &str = include_str!("../../../fabric-sim/tests/topology/fixtures/plain.topo");
/// A topology with more ports than this is only parsed.
pub(crate) const MAX_PORTS: usize = 600;
/// A few digits can ask a generator for a subnet whose size alone breaks the bounds.
const MAX_GENERATOR_DIGITS: usize = 3;

pub(crate) fn run(input: &[u8]) -> Reached {
    let Some((kind, file)) = input.split_first() else { return Reached::new() };
    let outcome = match kind % 8 {
        TOPOLOGY => topology(file),
        PARTITIONS => partitions(file),
        PROFILE => profile(file),
        TABLES => dumps::run(file),
        RECORDING => recordings::replay(file.to_vec()),
        JOURNAL => recordings::replay(recordings::packed(file)),
        NAME_MAP => name_map(file),
        _ => generator(file),
    };
    if let Err(refusal) = &outcome {
        check_refusal(refusal);
    }
    Reached::from([outcome.unwrap_or("refused")])
}

/// A refusal says something, and cannot flood a terminal.
fn check_refusal(refusal: &str) {
    assert!((1..64 << 10).contains(&refusal.len()), "a refusal has {} bytes", refusal.len());
}

/// Form feeds part the files that the first can include, by the names `1`, `2` and so on.
fn topology(input: &[u8]) -> Result<&'static str, String> {
    let files: Vec<_> = input.split(|&byte| byte == b'\x0c').collect();
    let include = |_: &str, name: &str| {
        let file = name.parse().ok().and_then(|number: usize| files.get(number));
        file.map(|file| (name.to_owned(), file.to_vec())).ok_or_else(|| "no such file".to_owned())
    };
    let parsed = Topology::parse_with_includes("0", files[0], include);
    let parsed = parsed.map_err(|error| error.to_string())?;
    parsed.notices.iter().for_each(|notice| check_refusal(&notice.to_string()));
    use_topology(&parsed.topology);
    Ok("topology")
}

fn name_map(input: &[u8]) -> Result<&'static str, String> {
    let mut topology = Topology::parse("plain", PLAIN.as_bytes()).expect("a valid file").topology;
    let notices = topology.apply_name_map("map", input).map_err(|error| error.to_string())?;
    notices.iter().for_each(|notice| check_refusal(&notice.to_string()));
    use_topology(&topology);
    Ok("name map")
}

fn generator(input: &[u8]) -> Result<&'static str, String> {
    let text = String::from_utf8_lossy(input);
    if text.bytes().filter(u8::is_ascii_digit).count() > MAX_GENERATOR_DIGITS {
        return Ok("skipped");
    }
    use_topology(&Topology::generate(&text).map_err(|error| error.to_string())?);
    Ok("generator")
}

fn use_topology(topology: &Topology) {
    if topology.nodes().iter().map(|node| usize::from(node.ports)).sum::<usize>() > MAX_PORTS {
        return;
    }
    check_reads_back(topology, &topology.to_ibnetdiscover());
    topology.to_svg("title");
    topology.to_slurm();
    if let Ok(mut subnet) = Subnet::new(topology, FabricOptions::default()) {
        subnet.wait(Duration::from_secs(5));
    }
}

fn check_reads_back(topology: &Topology, written: &str) {
    let again = Topology::parse("written", written.as_bytes());
    let again =
        again.unwrap_or_else(|error| panic!("what was written does not read back: {error}"));
    assert_eq!(graph(&again.topology), graph(topology), "what was written reads back differently");
}

/// The nodes and the cables' ends by GUID, whatever their order.
type Graph = (Vec<(u64, u8, bool)>, Vec<(u64, u8, u64)>);

fn graph(topology: &Topology) -> Graph {
    let nodes = topology.nodes().iter();
    let mut nodes: Vec<_> =
        nodes.map(|node| (node.guid.0, node.ports, node.kind == NodeKind::Ca)).collect();
    let guid = |end: fabric_sim::PortId| topology.node(end.node).guid.0;
    let ends = topology.cables().iter().flat_map(|cable| {
        let [a, b] = cable.ends;
        [(guid(a), a.port, guid(b)), (guid(b), b.port, guid(a))]
    });
    let mut ends: Vec<_> = ends.collect();
    nodes.sort_unstable();
    ends.sort_unstable();
    (nodes, ends)
}

fn partitions(file: &[u8]) -> Result<&'static str, String> {
    let mut options = FabricOptions::default();
    options.partitions = Some(Partitions::parse(file).map_err(|error| error.to_string())?);
    let topology = Topology::star(2, 1).expect("a small star");
    let mut subnet = Subnet::new(&topology, options).expect("valid options");
    subnet.wait(Duration::from_secs(5));
    subnet.check_up(&topology);
    subnet.fabric.set_partitions(Partitions::default(), &topology);
    subnet.wait(Duration::from_secs(5));
    subnet.check_up(&topology);
    Ok("partitions")
}

fn profile(file: &[u8]) -> Result<&'static str, String> {
    let mut lab = LabOptions::star(1).expect("a small star");
    lab.profile = Profile::from_toml(file).map_err(|error| error.to_string())?;
    lab.profile.capabilities();
    // A card may be too small for the driver, but what it advertises must be what it enforces.
    if let Ok(mut bed) = Testbed::with(&lab, Options::default()) {
        let mut found = bed.lab().diagnoses().iter().map(|logged| &logged.diagnosis);
        let mistake = found.find(|found| found.code.severity == Severity::DriverMistake);
        assert_eq!(mistake, None, "the card blames a driver that keeps to its limits");
    }
    Ok("profile")
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let ibsim = include_str!("../../../fabric-sim/tests/topology/fixtures/ibsim.net");
    let mut texts = vec![
        (TOPOLOGY, PLAIN.to_owned()),
        (TOPOLOGY, include_str!("../../../fabric-sim/tests/topology/fixtures/links.txt").into()),
        (
            TOPOLOGY,
            include_str!("../../../fabric-sim/tests/topology/fixtures/link-lines.txt").into(),
        ),
        (TOPOLOGY, include_str!("../../../fabric-sim/tests/topology/fixtures/subnet.lst").into()),
        (
            TOPOLOGY,
            include_str!("../../../fabric-sim/tests/topology/fixtures/fabric.db_csv").into(),
        ),
        (NAME_MAP, include_str!("../../../fabric-sim/tests/topology/fixtures/names.map").into()),
        (TOPOLOGY, ibsim.to_owned()),
        (TOPOLOGY, include_str!("../../../fabric-sim/tests/topology/fixtures/ports.txt").into()),
        (TOPOLOGY, format!("include \"1\"\n\x0cinclude \"2\"\n\x0c{ibsim}")),
        (PARTITIONS, include_str!("../seeds/partitions.conf").into()),
        (PROFILE, include_str!("../seeds/profile.toml").into()),
        (PROFILE, include_str!("../../../device-model/src/profile/connectx2.toml").into()),
        (PROFILE, "version = 1\nextends = 'connectx'\nlimits.qps = 128\n".into()),
    ];
    for text in [
        "star:3,ports=2",
        "pair,speed=EDR",
        "fat-tree:4,levels=2",
        "torus:2x2,width=1x",
        "fat-tree:4,taper=3",
        "dragonfly+:2,ports=4",
        "rail:2,rails=2,ports=4",
    ] {
        let topology = Topology::generate(text).expect("a valid description");
        texts.extend([(GENERATOR, text.to_owned()), (TOPOLOGY, topology.to_ibnetdiscover())]);
    }
    texts.extend(dumps::seeds().into_iter().map(|text| (TABLES, text)));
    let mut seeds = Vec::new();
    for (kind, text) in texts {
        seeds.push([&[kind], text.as_bytes()].concat());
        // As Windows saves it.
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let wide = text.encode_utf16().flat_map(u16::to_le_bytes);
        seeds.push([kind].into_iter().chain(wide).collect());
    }
    for journal in recordings::journals() {
        seeds.push([vec![RECORDING], recordings::packed(&journal)].concat());
        seeds.push([vec![JOURNAL], journal].concat());
    }
    seeds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "reads back differently")]
    fn a_cable_that_is_not_written_is_noticed() {
        let [one, two] = [1, 2].map(|ports| Topology::star(2, ports).unwrap());
        check_reads_back(&two, &one.to_ibnetdiscover());
    }

    #[test]
    #[should_panic(expected = "a refusal has 0 bytes")]
    fn a_refusal_with_no_cause_is_noticed() {
        check_refusal("");
    }
}
