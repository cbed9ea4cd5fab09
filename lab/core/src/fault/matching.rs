//! Which packets a fault is aimed at.

use ib_protocol::ethernet::Frame;
use ib_protocol::mad::{Attribute, Class, Mad, Method};
use ib_protocol::packet::{AckKind, Lrh, Operation, Transport, View};
use ib_protocol::{Packet, Qpn};

use super::{Aim, Direction, PacketKind};
use crate::args::ControlError;
use crate::args::error::refuse;
use crate::vocabulary::{self, mad_in};

/// Says which packets a fault may strike.
pub type PacketFilter = Box<dyn FnMut(&View<'_>) -> bool + Send>;

#[derive(Default)]
pub(super) struct PacketMatch {
    pub direction: Option<Direction>,
    operation: Option<Operation>,
    qp: Option<Qpn>,
    sl: Option<u8>,
    kinds: Vec<PacketKind>,
    attribute: Option<(Attribute, Option<&'static str>)>,
    pub filter: Option<PacketFilter>,
}

impl PacketMatch {
    pub fn of(aim: &Aim, only: Option<Class>) -> Result<Self, ControlError> {
        let operation = |word| vocabulary::byte_named("operation", word, |op| Operation(op).name());
        let attribute = |word| vocabulary::attribute(word, only);
        if aim.sl.is_some_and(|sl| sl > 15) {
            refuse!("`sl` is from 0 to 15");
        }
        Ok(Self {
            direction: aim.direction,
            operation: aim.opcode.as_deref().map(operation).transpose()?.map(Operation),
            qp: aim.qp.map(Qpn),
            sl: aim.sl,
            kinds: aim.packet.clone().unwrap_or_default(),
            attribute: aim.attribute.as_deref().map(attribute).transpose()?,
            filter: None,
        })
    }

    pub fn matches(&mut self, packet: &Packet) -> bool {
        let Self { operation, qp, kinds, attribute, filter, sl, .. } = &*self;
        let lrh = packet.lrh();
        let is_on = |sl| match packet.frame() {
            Some(frame) => sl == frame.priority(),
            None => sl == lrh.sl() && lrh.vl() != Lrh::MANAGEMENT_VL,
        };
        if sl.is_some_and(|sl| !is_on(sl)) {
            return false;
        } else if operation.is_none()
            && qp.is_none()
            && kinds.is_empty()
            && attribute.is_none()
            && filter.is_none()
        {
            return true;
        }
        let Ok(view) = packet.parse() else {
            let by_kind =
                operation.is_none() && qp.is_none() && attribute.is_none() && filter.is_none();
            return by_kind
                && packet
                    .frame()
                    .is_some_and(|it| kinds.iter().all(|kind| kind.includes_frame(&it)));
        };
        let (bth, mad) = (view.bth, mad_in(&view));
        let is_from = |qp| bth.transport() == Transport::UD && view.deth.source_qp() == qp;
        operation.is_none_or(|operation| operation == bth.operation())
            && qp.is_none_or(|qp| qp == bth.dest_qp() || is_from(qp))
            && kinds.iter().all(|kind| kind.includes(&view, mad.as_ref()))
            && (attribute.is_none() || mad.is_some_and(|mad| self.has_attribute(&mad)))
            && self.filter.as_mut().is_none_or(|filter| filter(&view))
    }

    pub fn has_attribute(&self, mad: &Mad) -> bool {
        self.attribute.is_none_or(|(attribute, name)| {
            mad.attribute() == attribute
                && (name.is_none() || name == vocabulary::attribute_name(mad.class(), attribute))
        })
    }
}

impl PacketKind {
    /// For a frame that is not RoCE.
    fn includes_frame(self, frame: &Frame<'_>) -> bool {
        match self {
            Self::Data => true,
            Self::Multicast => frame.destination.is_group(),
            Self::Neighbor => frame.neighbor().is_some(),
            Self::Tcp | Self::Udp | Self::Icmp => {
                frame.protocol().eq_ignore_ascii_case(self.into()) && frame.neighbor().is_none()
            }
            _ => false,
        }
    }

    fn includes(self, view: &View<'_>, mad: Option<&Mad>) -> bool {
        let (transport, operation) = (view.bth.transport(), view.bth.operation());
        let is_of = |class| mad.is_some_and(|mad| mad.class() == class);
        let is_response = mad.map_or(operation.is_response(), |mad| mad.method().is_response());
        let is_ack = view.aeth.kind() == AckKind::ACK;
        match self {
            Self::Data => mad.is_none(),
            Self::Request => !is_response,
            Self::Response => is_response,
            Self::Send => mad.is_none() && operation.is_send(),
            Self::Write => operation.is_write(),
            Self::Read => operation == Operation::READ_REQUEST,
            Self::ReadResponse => operation.is_read_response(),
            Self::Atomic => operation.is_atomic(),
            Self::Ack => {
                is_ack
                    && matches!(operation, Operation::ACKNOWLEDGE | Operation::ATOMIC_ACKNOWLEDGE)
            }
            Self::Nak => !is_ack,
            Self::Rc => transport == Transport::RC,
            Self::Uc => transport == Transport::UC,
            Self::Ud => transport == Transport::UD && mad.is_none(),
            Self::Xrc => transport == Transport::XRC,
            Self::Dc => transport == Transport::DC,
            Self::Multicast => view
                .roce
                .map_or(view.lrh.dlid().is_multicast(), |it| it.headers.destination.is_group()),
            Self::Roce => view.roce.is_some(),
            Self::Cnp => transport == Transport(Packet::CNP_OPCODE >> 5),
            Self::Neighbor | Self::Tcp | Self::Udp | Self::Icmp => false,
            Self::Mad => mad.is_some(),
            Self::Smp => is_of(Class::SUBNET) || is_of(Class::SUBNET_DIRECTED),
            Self::Sa => is_of(Class::ADMINISTRATION),
            Self::Pma => is_of(Class::PERFORMANCE),
            Self::Cm => is_of(Class::CONNECTION),
            Self::Trap => mad.is_some_and(|mad| mad.method() == Method::TRAP),
        }
    }
}
