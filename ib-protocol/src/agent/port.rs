//! One port's state, as the data path reads it.

use super::NodeSpec;
use super::congestion::Congestion;
use super::counters::{Counters, PacketClass};
use super::memberships::Memberships;
use super::tables::Tables;
use crate::ethernet::{EthernetPort, PortEvent};
use crate::link::{Link, LinkOffer, Speed, Speeds, Width, Widths};
use crate::mad::{Capabilities, Counter, NodeType, PhysicalState, PortInfo, PortState};
use crate::{Gid, Guid, Lid, Mtu, PKey};

/// The capability bits that follow from a port's speeds and widths.
pub(super) const LINK_CAPABILITIES: u32 = Capabilities::EXTENDED_SPEEDS | Capabilities::SECOND_MASK;

/// One port of a node.
#[derive(Clone, Debug)]
pub struct Port {
    pub(super) info: PortInfo,
    pub(super) counters: Counters,
    pub(super) tables: Tables,
    pub(super) memberships: Memberships,
    pub(super) congestion: Option<Box<Congestion>>,
    pub(super) ethernet: Option<Box<EthernetPort>>,
    pub(super) guid: Guid,
    pub(super) first_capabilities: u32,
    pub(super) link: Option<Link>,
    pub(super) supported_speeds: Speeds,
    pub(super) enabled_speeds: Speeds,
    /// Whether the node's owner has opened the port.
    pub(super) open: bool,
    /// Whether management has disabled it.
    pub(super) disabled: bool,
}

impl Port {
    /// Whether the arbiter never gives this lane a turn. A link with one lane has no arbiter.
    #[inline]
    pub fn starves(&self, vl: u8) -> bool {
        self.tables.starved >> (vl & 0xf) & 1 != 0 && self.info.operational_vls() > 1
    }

    /// The lane and weight of each entry of the low-priority arbitration table, and of the
    /// high-priority one. With `None`, the lanes take turns.
    pub fn arbitration(&self) -> Option<[[[u8; 2]; 8]; 2]> {
        self.tables.arbitration().filter(|_| self.info.operational_vls() > 1)
    }

    /// How many symbol times a tick of the wait counters has.
    pub(super) fn tick_symbols(&self) -> u8 {
        if self.supported_speeds.contains(Speed::Hdr) { 8 } else { 32 }
    }

    /// The bytes that a link sends in such a tick. From HDR on, they do not depend on its width.
    pub fn tick_bytes(&self, link: Link) -> usize {
        let lanes = if self.supported_speeds.contains(Speed::Hdr) { 1 } else { link.width.lanes() };
        usize::from(self.tick_symbols()) * usize::from(lanes)
    }

    pub(super) fn new(spec: &NodeSpec, number: u8) -> Self {
        let is_end_port = spec.node_type != NodeType::SWITCH || number == 0;
        let guid = spec.port_guids.get(usize::from(number.saturating_sub(1))).copied();
        let guid = guid.unwrap_or(Guid(spec.node_guid.0.wrapping_add(number.into())));
        let mut info = PortInfo::default()
            .with_down_default(PhysicalState::POLLING)
            .with_neighbor_mtu(spec.link.mtu.code())
            .with_operational_vls(PortInfo::vl_code(spec.link.vls));
        if number != 0 {
            info =
                info.with_vl_high_limit(4).with_arbitration_high_cap(8).with_arbitration_low_cap(8);
        }
        if is_end_port {
            info = with_capabilities(info, spec)
                .with_gid_prefix(Gid::DEFAULT_PREFIX)
                .with_guid_cap(spec.guids)
                .with_response_time(if number == 0 { 19 } else { 16 });
        }
        let mut port = Self {
            info,
            counters: Counters::default(),
            tables: Tables::new(if is_end_port { spec.pkeys } else { NodeSpec::SWITCH_PORT_PKEYS }),
            memberships: Memberships::default(),
            congestion: None,
            ethernet: None,
            guid,
            first_capabilities: info.capabilities(),
            link: None,
            supported_speeds: spec.link.speeds,
            enabled_speeds: spec.link.speeds,
            open: number == 0,
            disabled: false,
        };
        port.set_supported(spec.link);
        // A switch's port 0 has no cable to wait for.
        port.show_link(spec.link.train(spec.link).filter(|_| number == 0));
        port
    }

    /// Replaces the widths, speeds, MTU and lanes that the port supports, and enables them all.
    pub fn set_supported(&mut self, supported: LinkOffer) {
        self.support_widths(supported.widths);
        self.support_speeds(supported.speeds);
        self.info.set_mtu_cap(supported.mtu.code());
        self.info.set_vl_cap(PortInfo::vl_code(supported.vls));
    }

    pub(super) fn support_widths(&mut self, widths: Widths) {
        self.info.set_width_supported(widths.bits());
        self.info.set_width_enabled(widths.bits());
    }

    pub(super) fn support_speeds(&mut self, speeds: Speeds) {
        self.info.set_speed_supported(speeds.base_bits());
        self.info.set_extended_speed_supported(speeds.extended_bits());
        self.info.set_second_speed_supported(speeds.second_bits());
        self.supported_speeds = speeds;
        self.enable_speeds(speeds);
    }

    pub(super) fn enable_speeds(&mut self, speeds: Speeds) {
        self.enabled_speeds = speeds;
        self.info.set_speed_enabled(speeds.base_bits());
        self.info.set_extended_speed_enabled(speeds.extended_bits());
        self.info.set_second_speed_enabled(speeds.second_bits());
    }

    /// The port's PortInfo, M_Key included.
    #[inline]
    pub fn info(&self) -> &PortInfo {
        &self.info
    }

    /// The speeds that the port may train to.
    pub fn enabled_speeds(&self) -> Speeds {
        self.enabled_speeds
    }

    /// The logical state.
    #[inline]
    pub fn state(&self) -> PortState {
        self.info.state()
    }

    /// Whether the port may send data.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.state() == PortState::ACTIVE
    }

    /// Whether it may send data on either link layer. To management, an Ethernet port is Down.
    pub fn is_up(&self) -> bool {
        self.is_active() || (self.ethernet.is_some() && self.link.is_some())
    }

    /// Makes it an Ethernet port. Call it before it has a link.
    pub fn run_ethernet(&mut self, port: EthernetPort) {
        self.ethernet = Some(port.into());
    }

    /// What it has as an Ethernet port, if it is one.
    #[inline]
    pub fn ethernet(&self) -> Option<&EthernetPort> {
        self.ethernet.as_deref()
    }

    /// The same, to change and to count on.
    #[inline]
    pub fn ethernet_mut(&mut self) -> Option<&mut EthernetPort> {
        self.ethernet.as_deref_mut()
    }

    /// Counts an event, if it is an Ethernet port.
    pub fn count_event(&mut self, event: PortEvent) {
        self.ethernet.iter_mut().for_each(|port| port.counters.count(event));
    }

    /// What the link trained to, while it is up.
    pub fn link(&self) -> Option<Link> {
        self.link
    }

    /// The base LID; zero until an SM gives one.
    #[inline]
    pub fn lid(&self) -> Lid {
        self.info.lid()
    }

    /// How many low bits of a LID choose a path to the port.
    #[inline]
    pub fn lmc(&self) -> u8 {
        self.info.lmc()
    }

    /// Whether `lid` is one of the port's.
    #[inline]
    pub fn owns(&self, lid: Lid) -> bool {
        (lid.0 ^ self.lid().0) >> self.lmc() == 0 && self.lid().0 != 0
    }

    /// The master SM's LID.
    pub fn sm_lid(&self) -> Lid {
        self.info.sm_lid()
    }

    /// The service level to reach the master SM on.
    pub fn sm_sl(&self) -> u8 {
        self.info.sm_sl()
    }

    /// The port GUID.
    pub fn guid(&self) -> Guid {
        self.guid
    }

    /// An entry of the GID table, unless it is unset.
    #[inline]
    pub fn gid(&self, index: usize) -> Option<Gid> {
        let guid = if index == 0 { self.guid } else { self.tables.alias(index) };
        (guid.0 != 0).then(|| Gid::new(self.info.gid_prefix(), guid))
    }

    /// Whether `gid` is one of the port's, under the subnet's prefix or the link-local one.
    #[inline]
    pub fn has_gid(&self, gid: Gid) -> bool {
        [self.info.gid_prefix(), Gid::DEFAULT_PREFIX].contains(&gid.prefix())
            && (gid.guid() == self.guid || self.tables.has_alias(gid.guid()))
    }

    /// An entry of the P_Key table. An unset or missing one is zero, which admits nothing.
    #[inline]
    pub fn pkey(&self, index: usize) -> PKey {
        self.pkeys().get(index).copied().unwrap_or_default()
    }

    /// The P_Key table, up to the last entry that is set.
    #[inline]
    pub fn pkeys(&self) -> &[PKey] {
        &self.tables.pkeys
    }

    /// The index of the first entry that admits a packet with this P_Key.
    #[inline]
    pub fn find_pkey(&self, packet: PKey) -> Option<u16> {
        (0..).zip(self.pkeys()).find(|(_, entry)| entry.admits(packet)).map(|(index, _)| index)
    }

    /// The lane that the port sends a service level on. Lane 15 means that it drops the packet.
    #[inline]
    pub fn vl_for(&self, sl: u8) -> u8 {
        self.vl_from(0, sl)
    }

    /// [`Self::vl_for`] at a switch, for a packet that came in through port `input`.
    #[inline]
    pub fn vl_from(&self, input: u8, sl: u8) -> u8 {
        self.tables.sl_to_vl(input)[usize::from(sl >> 1 & 7)] >> (4 - (sl & 1) * 4) & 0xf
    }

    /// The MTU of the link.
    #[inline]
    pub fn active_mtu(&self) -> Mtu {
        Mtu::from_code(self.info.neighbor_mtu()).unwrap_or(Mtu::B256)
    }

    /// Counts a packet that left.
    #[inline]
    pub fn count_sent(&mut self, wire_len: usize, multicast: bool) {
        self.counters.sent.count(wire_len, multicast);
    }

    /// Counts a packet that arrived.
    #[inline]
    pub fn count_received(&mut self, wire_len: usize, multicast: bool) {
        self.counters.received.count(wire_len, multicast);
    }

    /// Says what the packets are that are counted as received from now on.
    #[inline(always)]
    pub fn expect(&mut self, class: PacketClass) {
        self.counters.expect(class);
    }

    /// Counts many unicast packets of one size.
    pub fn count_unicast(&mut self, sent: u32, received: u32, wire_len: usize) {
        self.counters.sent.count_many(sent, wire_len);
        self.counters.received.count_many(received, wire_len);
    }

    /// Adds one to a counter, such as [`Counter::PortRcvErrors`], [`Counter::VL15Dropped`] or
    /// [`Counter::PortXmitDiscards`].
    #[cold]
    pub fn count(&mut self, counter: Counter) {
        self.add(counter, 1);
    }

    /// Adds to a counter.
    pub fn add(&mut self, counter: Counter, amount: u64) {
        if amount != 0 {
            self.set_counter(counter, self.counter(counter).saturating_add(amount));
        }
    }

    /// A counter's value. One that goes by opcode has that of opcode 0, which `perfquery` asks for.
    pub fn counter(&self, counter: Counter) -> u64 {
        self.counters.get(counter, 0)
    }

    /// Makes a counter go on from `value`.
    pub fn set_counter(&mut self, counter: Counter, value: u64) {
        self.counters.set(counter, 0, value);
    }
}

fn with_capabilities(info: PortInfo, spec: &NodeSpec) -> PortInfo {
    let LinkOffer { widths, speeds, .. } = spec.link;
    let second = u16::from(widths.contains(Width::X2)) * Capabilities::SECOND_2X
        + u16::from(speeds.contains(Speed::Hdr)) * Capabilities::SECOND_HDR
        + u16::from(speeds.contains(Speed::Ndr)) * Capabilities::SECOND_NDR
        + u16::from(speeds.contains(Speed::Xdr)) * Capabilities::SECOND_XDR
        + u16::from(spec.node_type == NodeType::SWITCH) * Capabilities::SECOND_PORT_INFO_EXTENDED;
    let implied = u32::from(speeds.extended_bits() != 0) * Capabilities::EXTENDED_SPEEDS
        + u32::from(second != 0) * Capabilities::SECOND_MASK;
    info.with_capabilities(spec.capabilities | implied).with_capabilities2(second)
}
