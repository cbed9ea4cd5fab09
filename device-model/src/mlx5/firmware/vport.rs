//! The commands on an Ethernet function's virtual port, and on its GID table.

use ib_protocol::ethernet::{Cast, GidEntry, PortEvent, RoceVersion, Tally};
use ib_protocol::layout::Layout;
use ib_protocol::{Gid, ensure};

use super::caps::LOG_UNICAST_LIST;
use super::{Executor, Outcome, done, reply};
use crate::mlx5::PORT;
use crate::mlx5::abi::command::{CONTEXT, HEAD};
use crate::mlx5::abi::ethernet::{
    CongestionCounters, FRAMING, ListedMac, NEW_VPORT, NicVport, RoceAddress, VportChanges,
};
use crate::refusal::require;

/// Where QUERY_VPORT_COUNTER's output has RoCE's traffic, and then the rest.
const VPORT_TRAFFIC: usize = 0x30;

impl Executor<'_> {
    pub(super) fn query_vport_state(&mut self) -> Outcome {
        self.check_function()?;
        let is_up = self.hca.agent.port(PORT).is_up();
        reply(HEAD - 1, &[0x10 | u8::from(is_up)])
    }

    pub(super) fn query_vport(&mut self) -> Outcome {
        self.check_function()?;
        let (node, info) = (self.hca.agent.node_info(PORT), *self.hca.agent.port(PORT).info());
        let port = self.hca.ethernet(PORT)?;
        let context = NicVport::default()
            .with_roce(port.roce.is_some())
            .with_mtu(port.mtu + FRAMING)
            .with_mac(port.mac)
            .with_system_guid(node.system_guid())
            .with_node_guid(node.node_guid())
            .with_port_guid(node.port_guid())
            .with_qkey_violations(info.q_key_violations());
        reply(CONTEXT, &context.0)
    }

    /// The MTU, the promiscuous flags and the other lists are for a switch between functions, which
    /// the card does not have. PMTU and the flow tables decide in their place.
    pub(super) fn modify_vport(&mut self) -> Outcome {
        self.check_function()?;
        let (changes, new): (VportChanges, NicVport) = (self.read(0)?, self.read(NEW_VPORT)?);
        ensure!(
            changes.others() == 0 && !changes.mac(),
            UNSUPPORTED,
            "a function can change only its lists, its MTU, its promiscuity and RoCE"
        );
        if changes.list() && new.list_kind() == 0 {
            let (count, most) = (usize::from(new.list_entries()), 1 << LOG_UNICAST_LIST);
            ensure!(count <= most, LIMIT_EXCEEDED, "a function may have {most} unicast addresses");
            let list = self.bytes(NEW_VPORT + NicVport::SIZE, count * ListedMac::SIZE)?;
            self.hca.ethernet(PORT)?.macs =
                list.as_chunks().0.iter().map(|&it| ListedMac(it).mac()).collect();
        }
        if changes.roce() {
            self.hca.ethernet(PORT)?.roce = new.roce().then_some(self.hca.profile.roce_version());
        }
        done()
    }

    pub(super) fn set_roce_address(&mut self) -> Outcome {
        let (index, address): (_, RoceAddress) =
            (usize::from(self.header().high()), self.read(CONTEXT)?);
        let entries = self.hca.profile.limits.gids.into();
        ensure!(
            index < entries,
            BAD_PARAMETER,
            "the table has {entries} entries, and no entry {index}"
        );
        let version = if address.version() == 0 { RoceVersion::V1 } else { RoceVersion::V2 };
        require(version <= self.hca.profile.roce_version(), "RoCE v2")?;
        let (gid, mac, vlan) =
            (address.gid(), Some(address.mac()), address.has_vlan().then(|| address.vlan()));
        let gids = &mut self.hca.ethernet(PORT)?.gids;
        gids.resize(gids.len().max(index + 1), None);
        gids[index] = (gid != Gid::default()).then_some(GidEntry { gid, version, mac, vlan });
        done()
    }

    pub(super) fn query_vport_counters(&mut self) -> Outcome {
        use Cast::{Broadcast, Multicast, Unicast};
        self.check_function()?;
        let counters = &self.hca.ethernet(PORT)?.counters;
        let kinds = [(1, Unicast), (1, Multicast), (0, Broadcast), (0, Unicast), (0, Multicast)];
        let tallies = kinds.into_iter().flat_map(|(rdma, cast)| {
            [&counters.received, &counters.sent].map(|traffic| traffic.by_cast[rdma][cast as usize])
        });
        let numbers = tallies.flat_map(|Tally { frames, bytes }| [frames, bytes]);
        reply(VPORT_TRAFFIC, &Vec::from_iter(numbers.flat_map(u64::to_be_bytes)))
    }

    pub(super) fn query_congestion(&mut self) -> Outcome {
        let counters = &self.hca.ethernet(PORT)?.counters;
        let output = CongestionCounters::default()
            .with_cnps_ignored(counters.of(PortEvent::CnpIgnored))
            .with_cnps_handled(counters.of(PortEvent::CnpHandled))
            .with_marked(counters.of(PortEvent::MarkReceived))
            .with_cnps_sent(counters.of(PortEvent::CnpSent));
        Ok(output.0.into())
    }
}
