//! A QP's attributes, as the verbs have them.

use ib_protocol::agent::Port;
use ib_protocol::ethernet::{Ip, Mac, RoceFormat, RoceHeaders, RoceVersion, Tag};
use ib_protocol::mad::sa::Rate;
use ib_protocol::packet::{Bth, Grh, Lrh, Transport, Writer};
use ib_protocol::{Gid, Lid, Packet, Qpn};

#[derive(Clone, Copy, Debug, Default)]
pub struct QpAttributes {
    pub qpn: Qpn,
    /// For QP0 and QP1, the number that the wire knows them by.
    pub special: Option<Qpn>,
    /// The source that its datagrams name, if not itself.
    pub sends_as: Option<Qpn>,
    pub service: Service,
    pub state: QpState,
    pub pd: u32,
    /// How many places the send queue has.
    pub send_depth: u32,
    pub has_receive_queue: bool,
    pub srq: Option<u32>,
    /// Whether that SRQ chooses a send's buffer by the tag at its start.
    pub matches_tags: bool,
    pub qkey: u32,
    /// Whether a frame's VLAN tag goes into its completion, and not into its buffer.
    pub strips_tag: bool,
    /// What a DC target's initiators must know.
    pub dc_key: u64,

    pub remote_qpn: Qpn,
    /// In bytes, from 256 to 4096.
    pub mtu: u32,
    pub path: Path,
    pub alternate_path: Path,
    pub migration: Migration,

    /// Every so many packets of a message ask for an ACK. It is a power of two, and 256 at most.
    pub ack_interval: u32,
    pub retries: u8,
    /// With 7 they never run out.
    pub rnr_retries: u8,
    /// The IBA's code for the wait that an RNR NAK asks for.
    pub rnr_timer: u8,
    /// How many reads and atomics may be outstanding: at least one.
    pub requester_reads: u8,
    pub responder_reads: u8,
    pub remote_read: bool,
    pub remote_write: bool,
    pub remote_atomic: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Service {
    #[default]
    Rc,
    Uc,
    Ud,
    Xrc,
    /// A DC initiator: a reliable requester whose peer is named by each request.
    Dci,
    /// A DC target, or one connection to it.
    Dct,
    /// It sends and receives whole Ethernet frames.
    Raw,
}

/// A QP in RESET is not in the engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum QpState {
    #[default]
    Init,
    Rtr,
    Rts,
    SqDraining,
    SqDrained,
    SqError,
    Error,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Migration {
    #[default]
    Migrated,
    Rearm,
    Armed,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Path {
    /// From 1. The card must have it.
    pub port: u8,
    pub pkey_index: u16,
    /// The IBA's code, below 32. With 0 there is no time-out.
    pub ack_timeout: u8,
    pub route: Route,
}

/// The way to a destination, as an address handle has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    pub dlid: Lid,
    pub sl: u8,
    pub path_bits: u8,
    /// The static rate. Code 0 is the port's own.
    pub rate: Rate,
    pub global: Option<GlobalRoute>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GlobalRoute {
    pub dgid: Gid,
    pub gid_index: u8,
    pub traffic_class: u8,
    pub hop_limit: u8,
    pub flow_label: u32,
    /// Every route of an Ethernet port has it.
    pub ethernet: Option<EthernetRoute>,
}

/// What stands for the LIDs on RoCE. The service level is the priority in a VLAN's tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EthernetRoute {
    pub destination: Mac,
    pub source: Mac,
    pub vlan: Option<u16>,
    pub udp_source: u16,
}

/// No BTH can hold it.
const NO_TRANSPORT: Transport = Transport(0xff);
/// RoCE v2 takes its source ports from here on.
const FIRST_UDP_SOURCE: u16 = 0xc000;

impl QpAttributes {
    pub(crate) fn is_reliable(&self) -> bool {
        !matches!(self.service, Service::Uc | Service::Ud | Service::Raw)
    }

    pub(crate) fn transport(&self) -> Transport {
        match self.service {
            Service::Rc => Transport::RC,
            Service::Uc => Transport::UC,
            Service::Ud => Transport::UD,
            Service::Xrc => Transport::XRC,
            Service::Dci | Service::Dct => Transport::DC,
            Service::Raw => NO_TRANSPORT,
        }
    }

    /// How many packets a message takes. An empty one takes one.
    pub(crate) fn packets_for(&self, length: u32) -> u32 {
        if length <= self.mtu { 1 } else { length.div_ceil(self.mtu) }
    }
}

/// The low bits of a LID that choose among a port's paths.
pub(crate) fn path_mask(port: &Port) -> u16 {
    (1 << port.lmc()) - 1
}

impl Route {
    /// The part that only RoCE has, with the rest.
    #[inline(always)]
    pub fn roce(&self) -> Option<(&GlobalRoute, EthernetRoute)> {
        self.global.as_ref().and_then(|global| Some((global, global.ethernet?)))
    }

    /// Where it leads, for a diagnosis.
    pub fn destination(&self) -> String {
        self.roce()
            .map_or(format!("LID {}", self.dlid), |(global, _)| format!("GID {}", global.dgid))
    }

    /// The virtual lane or the priority of its packets.
    pub(crate) fn lane(&self, port: &Port) -> u8 {
        match self.roce() {
            Some((global, EthernetRoute { vlan: None, .. })) => global.traffic_class >> 5,
            _ if port.ethernet().is_some() => self.sl & 7,
            _ => port.vl_for(self.sl),
        }
    }

    /// With a GID entry that is empty or does not suit, the packet is made but not sent.
    #[inline(never)]
    fn begin_roce(
        &self,
        port: &Port,
        (global, link): (&GlobalRoute, EthernetRoute),
        bth: Bth,
    ) -> Writer {
        let entry = port.ethernet().and_then(|port| port.gid(global.gid_index));
        let (format, class) = match entry.map(|entry| (entry.version, entry.gid.ipv4())) {
            Some((RoceVersion::V2, ipv4)) => {
                let format = ipv4.map_or(RoceFormat::Ipv6, |_| RoceFormat::Ipv4);
                (format, global.traffic_class & !Ip::ECN_MARKED | Ip::ECN_CAPABLE)
            }
            _ => (RoceFormat::Grh, global.traffic_class),
        };
        let grh = global.grh(entry.map(|entry| entry.gid)).with_traffic_class(class);
        let (tag, udp_source) =
            (link.vlan.map(|vlan| Tag::new(vlan, self.sl)), link.udp_source | FIRST_UDP_SOURCE);
        let EthernetRoute { destination, source, .. } = link;
        Packet::begin_roce(&RoceHeaders { destination, source, tag, format, grh, udp_source }, bth)
    }

    /// Starts an SMP. One that is routed by its own path comes from the permissive LID too.
    pub(crate) fn begin_smp(&self, port: &Port, bth: Bth) -> Writer {
        let slid = if self.dlid == Lid::PERMISSIVE { self.dlid } else { port.lid() };
        let lrh = Lrh::default().with_vl(Lrh::MANAGEMENT_VL).with_sl(self.sl);
        Packet::begin(lrh.with_dlid(self.dlid).with_slid(slid), None, bth)
    }

    /// Starts a packet that leaves `port` this way.
    #[inline(always)]
    pub(crate) fn begin_packet(&self, port: &Port, bth: Bth) -> Writer {
        if let Some(roce) = self.roce() {
            return self.begin_roce(port, roce, bth);
        }
        let lrh = Lrh::default()
            .with_vl(port.vl_for(self.sl))
            .with_sl(self.sl)
            .with_dlid(self.dlid)
            .with_slid(Lid(port.lid().0 | u16::from(self.path_bits) & path_mask(port)));
        let grh = self.global.as_ref().map(|global| global.grh(port.gid(global.gid_index.into())));
        Packet::begin(lrh, grh, bth)
    }
}

impl GlobalRoute {
    #[inline(always)]
    fn grh(&self, sgid: Option<Gid>) -> Grh {
        Grh::default()
            .with_traffic_class(self.traffic_class)
            .with_flow_label(self.flow_label)
            .with_hop_limit(self.hop_limit)
            .with_sgid(sgid.unwrap_or_default())
            .with_dgid(self.dgid)
    }
}
