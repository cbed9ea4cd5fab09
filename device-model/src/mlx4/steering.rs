//! The way of a received frame to its QPs.

use ib_protocol::diagnosis::Result;
use ib_protocol::ethernet::{Frame, Mac, TCP};
use ib_protocol::{Gid, Qpn};
use rustc_hash::FxHashMap;
use transport::{EthernetRoute, GroupMember, Recipient};

use super::Hca;
use super::abi::ethernet::{ETHERNET_GROUP, MacKey, ReceiveQps, Rss};
use crate::hca::rss::Input;

/// What a driver has written of an Ethernet port's tables.
#[derive(Default)]
pub(super) struct PortTables {
    pub macs: Vec<Option<Mac>>,
    pub vlans: Vec<Option<u16>>,
    /// A bit for each VLAN that is let in, from the highest. Until it is written, all are.
    pub vlan_filter: Option<Box<[u8; 512]>>,
    /// With these, the multicast table is not used for frames.
    pub receive_qps: Option<ReceiveQps>,
    /// The QPs for multicast and for unicast frames that match nothing.
    pub promiscuous: [Vec<GroupMember>; 2],
}

#[derive(Default)]
pub(super) struct Steering {
    ports: [PortTables; 2],
    /// The QPs that spread their frames over others, by their index.
    pub spreading: FxHashMap<u32, Rss>,
}

impl Steering {
    pub fn port(&self, number: u8) -> &PortTables {
        &self.ports[usize::from(number == 2)]
    }

    pub fn port_mut(&mut self, number: u8) -> &mut PortTables {
        &mut self.ports[usize::from(number == 2)]
    }
}

impl PortTables {
    fn lets_in(&self, frame: &Frame<'_>) -> bool {
        let (Some(filter), Some(tag)) = (&self.vlan_filter, frame.tag) else { return true };
        let is_listed =
            filter[filter.len() - 1 - usize::from(tag.vlan() / 8)] >> (tag.vlan() % 8) & 1 != 0;
        is_listed || tag.vlan() == 0 || !self.promiscuous[1].is_empty()
    }

    fn calculate(&self, qps: &ReceiveQps, to: Mac) -> Option<Qpn> {
        let index = (0..1 << qps.log_macs()).zip(&self.macs).find(|(_, mac)| **mac == Some(to));
        match index {
            _ if to.is_group() => (qps.takes_groups() != 0).then(|| qps.groups()),
            Some((index, _)) => Some(Qpn(qps.base().0 + index)),
            None => qps.takes_others().then(|| qps.others()),
        }
    }
}

fn spread(rss: &Rss, frame: &Frame<'_>) -> Recipient {
    let hash = frame.ip_headers().and_then(|ip| {
        let (by_address, by_tcp, by_udp) = match ip.is_ipv4 {
            true => (rss.ipv4(), rss.tcp_ipv4(), rss.udp_ipv4()),
            false => (rss.ipv6(), rss.tcp_ipv6(), rss.udp_ipv6()),
        };
        let ports =
            ip.ports(frame.bytes).filter(|_| if ip.protocol == TCP { by_tcp } else { by_udp });
        let input =
            (by_address || ports.is_some()).then(|| Input::of(&ip, ports, [true; 4], false))?;
        Some((
            if rss.is_toeplitz() { input.toeplitz(&rss.key()) } else { input.xor() },
            ports.is_some(),
        ))
    });
    let qpn = hash.map_or(rss.unhashed(), |(hash, _)| {
        Qpn(rss.base().0 + (hash & ((1 << rss.log_qps()) - 1)))
    });
    Recipient { qpn, hash, flow_tag: 0 }
}

impl Hca {
    pub(super) fn steer_frame(
        &self,
        port: u8,
        frame: &Frame<'_>,
        sender: Option<Qpn>,
        out: &mut Vec<Recipient>,
    ) -> Result<()> {
        let (steering, to, mut members) = (&self.setup.steering, frame.destination, Vec::new());
        let tables = steering.port(port);
        if !tables.lets_in(frame) {
            return Ok(());
        } else if let Some(qps) = &tables.receive_qps {
            members.extend(
                tables.calculate(qps, to).map(|qpn| GroupMember { qpn, blocks_loopback: false }),
            );
        } else {
            let key =
                MacKey::default().with_port(port).with_is_unicast(!to.is_group()).with_mac(to);
            self.setup.groups.members(&self.memory, (Gid(key.0), ETHERNET_GROUP), &mut members)?;
            if members.is_empty() {
                members.extend(&tables.promiscuous[usize::from(!to.is_group())]);
            }
        }
        let members = members.iter().filter(|it| !it.blocks_loopback || sender != Some(it.qpn));
        out.extend(members.map(|&GroupMember { qpn, .. }| {
            match steering.spreading.get(&self.setup.qps.index_of(qpn.0)) {
                Some(rss) => spread(rss, frame),
                None => Recipient { qpn, ..Recipient::default() },
            }
        }));
        Ok(())
    }

    /// On an Ethernet port, the way to a MAC from the entry of the MAC table at `source`.
    pub(super) fn ethernet_route(
        &self,
        (port, source): (u8, u8),
        (destination, vlan): (Mac, Option<u16>),
        udp_source: u16,
    ) -> Option<EthernetRoute> {
        let own = self.agent.has_port(port).then(|| self.agent.port(port).ethernet())??.mac;
        let source =
            self.setup.steering.port(port).macs.get(usize::from(source)).copied().flatten();
        Some(EthernetRoute { destination, source: source.unwrap_or(own), vlan, udp_source })
    }
}
