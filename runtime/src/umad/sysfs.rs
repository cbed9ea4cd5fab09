//! A node's files under `/sys/class` and `/dev/infiniband`, worded as Linux words them.

use std::fmt::Display;
use std::io::Write;
use std::ops::RangeInclusive;

use ib_protocol::agent::{Agent, Port};
use ib_protocol::link::{Speed, Width};
use ib_protocol::mad::{NodeType, PhysicalState, PortState};

use super::abi;

const DEVICE: &str = "hcasim0";

/// Each file's path and text, as [`SYSFS`](super::protocol::SYSFS) has them.
struct Files(Vec<u8>);

impl Files {
    fn add(&mut self, folder: &str, name: impl Display, text: impl Display) {
        let _ = write!(self.0, "{folder}/{name}\0{text}\n\0");
    }
}

/// Devices count from 0 through `ports`.
pub fn describe(agent: &Agent, ports: RangeInclusive<u8>) -> Vec<u8> {
    let (mut files, info) = (Files(Vec::new()), agent.node_info(*ports.start()));
    let node = &format!("/sys/class/infiniband/{DEVICE}");
    let kind = match info.node_type() {
        NodeType::SWITCH => "switch",
        NodeType::ROUTER => "router",
        _ => "CA",
    };
    files.add(node, "node_type", format_args!("{}: {kind}", info.node_type().0));
    files.add(node, "node_guid", in_fours(&info.node_guid().0.to_be_bytes()));
    files.add(node, "sys_image_guid", in_fours(&info.system_guid().0.to_be_bytes()));
    files.add(node, "node_desc", agent.description().text());
    files.add(node, "hca_type", format_args!("MT{}", info.device_id()));
    files.add(node, "hw_rev", format_args!("{:x}", info.revision()));
    files.add("/sys/class/infiniband_mad", "abi_version", abi::VERSION);
    for (index, number) in ports.enumerate() {
        let folder = format!("{node}/ports/{number}");
        describe_port(&mut files, &folder, agent.port(number), info.partition_cap());
        for device in ["umad", "issm"].map(|kind| format!("{kind}{index}")) {
            let folder = &format!("/sys/class/infiniband_mad/{device}");
            files.add(folder, "ibdev", DEVICE);
            files.add(folder, "port", number);
            files.add("/dev/infiniband", device, "");
        }
    }
    files.0
}

fn describe_port(files: &mut Files, folder: &str, port: &Port, pkeys: u16) {
    let info = port.info();
    let state = match port.state() {
        PortState::INIT => "INIT",
        PortState::ARMED => "ARMED",
        PortState::ACTIVE => "ACTIVE",
        _ => "DOWN",
    };
    let physical_state = match info.physical_state() {
        PhysicalState::SLEEP => "Sleep",
        PhysicalState::POLLING => "Polling",
        PhysicalState::DISABLED => "Disabled",
        PhysicalState::LINK_UP => "LinkUp",
        _ => "<unknown>",
    };
    let (width, speed) =
        port.link().map_or((Width::X4, Speed::Sdr), |link| (link.width, link.speed));
    let (lanes, speed, lane_mbps) = (width.lanes(), speed.name(), speed.lane_mbps());
    let gigabits = f64::from(lane_mbps) * f64::from(lanes) / 1000.0;
    files.add(folder, "state", format_args!("{}: {state}", port.state().0));
    files.add(folder, "phys_state", format_args!("{}: {physical_state}", info.physical_state().0));
    files.add(folder, "rate", format_args!("{gigabits} Gb/sec ({lanes}X {speed})"));
    files.add(folder, "lid", format_args!("{:#x}", port.lid().0));
    files.add(folder, "lid_mask_count", port.lmc());
    files.add(folder, "sm_lid", format_args!("{:#x}", port.sm_lid().0));
    files.add(folder, "sm_sl", port.sm_sl());
    files.add(folder, "cap_mask", format_args!("{:#010x}", info.capabilities()));
    files.add(folder, "link_layer", "InfiniBand");
    let gids = &format!("{folder}/gids");
    for index in 0..info.guid_cap().max(1).into() {
        files.add(gids, index, in_fours(&port.gid(index).map_or([0; 16], |gid| gid.0)));
    }
    let folder = &format!("{folder}/pkeys");
    for index in 0..pkeys.into() {
        files.add(folder, index, format_args!("{:#06x}", port.pkey(index).0));
    }
}

/// Such as `0002:c903:00aa:0010`.
fn in_fours(bytes: &[u8]) -> String {
    let groups = bytes.chunks(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]));
    groups.collect::<Vec<_>>().join(":")
}
