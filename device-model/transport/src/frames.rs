//! Between the QPs and an Ethernet port: loopback, RoCE's addresses, and steering for the rest.

use ib_protocol::agent::Port;
use ib_protocol::diagnosis::{Object, Result};
use ib_protocol::ethernet::{
    EthernetPort, Frame, FrameClass, Mac, PortEvent, RoceHeaders, RoceVersion,
};
use ib_protocol::packet::{Malformed, View};
use ib_protocol::{Packet, Qpn, bail, ensure};

use crate::qp::Outgoing;
use crate::wire::report_on;
use crate::{Adapter, Engine, Loopback, Operands, QpState, Route, Service, Traffic};

/// Whether the GID entry that a route names can reach its destination.
fn check_route(port: &EthernetPort, route: &Route) -> Result<()> {
    let Some((global, link)) = route.roce() else { return Ok(()) };
    let (index, dgid) = (global.gid_index, global.dgid);
    let Some(entry) = port.gid(index) else {
        bail!(
            WRONG_GID,
            "a packet to GID {dgid} is not sent: entry {index} of the GID table is empty"
        );
    };
    if entry.version == RoceVersion::V2 && entry.gid.ipv4().is_some() != dgid.ipv4().is_some() {
        bail!(
            WRONG_GID,
            "a packet to GID {dgid} is not sent: entry {index} of the GID table is {}, of the other IP version",
            entry.gid
        );
    }
    ensure!(
        link.destination != Mac::default(),
        NO_NEIGHBOR,
        "a packet to GID {dgid} is not sent: its path has no MAC"
    );
    Ok(())
}

/// Counts frames like this one. RoCE's also move the counters that the port's PMA gives.
pub(crate) fn count(
    port: &mut Port,
    traffic: Traffic,
    frame: &Frame<'_>,
    (is_rdma, frames): (bool, u32),
) {
    let [sent, received] =
        [Traffic::Sent, Traffic::Received].map(|it| frames * u32::from(is_rdma && it == traffic));
    port.count_unicast(sent, received, frame.bytes.len());
    let Some(EthernetPort { counters, .. }) = port.ethernet_mut() else { return };
    let way = if traffic == Traffic::Sent { &mut counters.sent } else { &mut counters.received };
    way.count(FrameClass { is_rdma, ..FrameClass::of(frame) }, frames);
}

impl<A: Adapter> Engine<A> {
    /// Loops the frame of the latest turn back, or passes it on for the cable.
    #[inline(never)]
    pub(crate) fn route_frame(
        &mut self,
        card: &mut A,
        (port, sender): (u8, Qpn),
        Outgoing { packet, force_loopback }: Outgoing,
    ) -> Option<(u8, Packet)> {
        match self.send_frame(card, (port, sender), &packet, force_loopback) {
            Ok(leaves) => leaves.then_some((port, packet)),
            Err(diagnosis) => {
                card.agent_mut().port_mut(port).count_event(PortEvent::SendDiscard);
                report_on(card, Object::Qp(sender), diagnosis);
                None
            }
        }
    }

    /// Returns whether the frame goes on the cable.
    fn send_frame(
        &mut self,
        card: &mut A,
        (number, sender): (u8, Qpn),
        packet: &Packet,
        stays: bool,
    ) -> Result<bool> {
        let (Some(frame), Some(port), Some(qp)) =
            (packet.frame(), card.agent().port(number).ethernet(), self.qps.get(self.latest))
        else {
            bail!(PACKET_DROPPED, "a frame is not sent: the port runs InfiniBand");
        };
        let loopback = match &qp.requester.request.operands {
            Operands::Frame(options) => Some(options.loopback),
            Operands::Datagram(to) => check_route(port, &to.route).map(|()| None)?,
            Operands::Prebuilt { .. } => None,
            _ => check_route(port, &qp.common.path.route).map(|()| None)?,
        };
        let (to, mtu, length) = (frame.destination, port.mtu, frame.bytes.len());
        if frame.least_mtu() > mtu.into() {
            let cause = loopback
                .map_or(format!("; the QP's path MTU is {}", qp.common.mtu), |_| String::new());
            bail!(
                MTU_MISMATCH,
                "a frame of {length} bytes is not sent: the port's MTU is {mtu}{cause}"
            );
        }
        let stays = stays || (loopback.is_none() && (to == frame.source || port.owns(to)));
        match loopback {
            Some(loopback)
                if stays || [Loopback::Always, Loopback::IfFor(to)].contains(&loopback) =>
            {
                self.steer(card, number, &frame, Some(sender));
            }
            None if stays || to.is_group() => self.deliver(card, number, packet, Some(sender)),
            _ => {}
        }
        let has_link = card.agent().port(number).link().is_some();
        if stays {
            return Ok(false);
        } else if !has_link && loopback.is_some() {
            // An interface goes on sending until its driver has heard of the link's loss.
            card.agent_mut().port_mut(number).count_event(PortEvent::SendDiscard);
            return Ok(false);
        }
        ensure!(has_link, PACKET_DROPPED, "a packet to {to} is not sent: the port has no link");
        if let Some(diagnosis) = loopback.and_then(|_| self.neighbors.note_sent(&frame)) {
            report_on(card, Object::Port(number), diagnosis);
        }
        count(card.agent_mut().port_mut(number), Traffic::Sent, &frame, (loopback.is_none(), 1));
        Ok(true)
    }

    /// Takes a frame from the cable of a port that the card has.
    #[inline(never)]
    pub(crate) fn handle_frame(&mut self, card: &mut A, number: u8, packet: &Packet) {
        if let Err(diagnosis) = self.take_frame(card, number, packet) {
            report_on(card, Object::Port(number), diagnosis);
        }
    }

    fn take_frame(&mut self, card: &mut A, number: u8, packet: &Packet) -> Result<()> {
        let own = card.agent_mut().port_mut(number);
        let (Some(frame), Some(_), Some(port)) = (packet.frame(), own.link(), own.ethernet_mut())
        else {
            return Ok(());
        };
        let (from, to, mtu, length) =
            (frame.source, frame.destination, port.mtu, frame.bytes.len());
        if let Err(why) = packet.check_crcs() {
            port.counters.count(PortEvent::BadFcs);
            bail!(PACKET_DROPPED, "a frame is damaged: {why}");
        } else if frame.least_mtu() > mtu.into() {
            port.counters.count(PortEvent::TooLong);
            bail!(
                MTU_MISMATCH,
                "a frame of {length} bytes from {from} is dropped: the port's MTU is {mtu}"
            );
        }
        let version = match frame.roce() {
            _ if !to.is_group() && !port.owns(to) => None,
            Ok(roce) => Some(roce.headers.format.version()),
            Err(Malformed::NotRoce) => None,
            Err(_) => port.roce,
        };
        let (newest, is_rdma) = (port.roce, version.is_some() && version <= port.roce);
        count(own, Traffic::Received, &frame, (is_rdma, 1));
        if is_rdma {
            // On instant links a CNP has nothing to slow down, and on timed ones it does not come here.
            if !packet.is_cnp() {
                self.deliver(card, number, packet, None);
            }
            return Ok(());
        }
        self.neighbors.note_received(&frame);
        if frame.roce().is_ok() && !packet.is_sealed() {
            let mut sealed = packet.clone();
            sealed.seal();
            sealed.frame().into_iter().for_each(|frame| self.steer(card, number, &frame, None));
        } else {
            self.steer(card, number, &frame, None);
        }
        ensure!(
            newest.is_none() || version.is_none() || to.is_group(),
            ROCE_VERSION,
            "a RoCE v2 packet from {from} goes to the host as UDP: this card has only RoCE v1"
        );
        Ok(())
    }

    /// Hands a frame to the raw packet QPs that the card chooses.
    fn steer(&mut self, card: &mut A, port: u8, frame: &Frame<'_>, sender: Option<Qpn>) {
        let mut recipients = std::mem::take(&mut self.recipients);
        if card.features().is_enabled
            && let Err(diagnosis) = card.steer(port, frame, sender, &mut recipients)
        {
            report_on(card, Object::Port(port), diagnosis);
        }
        for recipient in recipients.drain(..) {
            self.with(card, card.slot(recipient.qpn), |qp, card| {
                if qp.common.service == Service::Raw
                    && !matches!(qp.common.state, QpState::Init | QpState::Error)
                {
                    card.count_traffic(&qp.common.queues, Traffic::Received, 1, frame.bytes.len());
                    if let Err(rejection) =
                        qp.responder.handle_frame(&mut qp.common, card, frame, recipient)
                    {
                        qp.reject(card, rejection);
                    }
                }
            });
        }
        self.recipients = recipients;
    }

    /// A unicast RoCE packet must be for one of the port's GIDs, and fit a connected QP's path.
    #[inline(never)]
    pub(crate) fn check_roce(&self, card: &A, port: u8, view: &View<'_>) -> Result<()> {
        let (Some(roce), Some(port)) = (view.roce, card.agent().port(port).ethernet()) else {
            return Ok(());
        };
        let (RoceHeaders { grh, format, .. }, number) = (roce.headers, view.bth.dest_qp());
        let (sgid, dgid, version) = (grh.sgid(), grh.dgid(), format.version());
        let mut entries = port.gid_entries().filter(|(_, entry)| entry.gid == dgid);
        let Some((index, first)) = entries.clone().next() else {
            bail!(
                PACKET_DROPPED,
                "a packet from GID {sgid} is for GID {dgid}, which the port does not have"
            );
        };
        ensure!(
            entries.any(|(_, entry)| entry.version == version),
            ROCE_VERSION,
            "a {version} packet from GID {sgid} is dropped: entry {index} has GID {dgid} only for {}",
            first.version
        );
        let qp = self.qps.get(card.slot(number)).map(|qp| &qp.common);
        let qp = qp.filter(|qp| number > Qpn::GSI && qp.qpn == number && qp.peer().is_some());
        let Some((global, _)) = qp.and_then(|qp| qp.path.route.roce()) else { return Ok(()) };
        let (index, peer, number) = (global.gid_index, global.dgid, number.in_full());
        match port.gid(index) {
            Some(own) if own.version != version => bail!(
                ROCE_VERSION,
                "a {version} packet from GID {sgid} is dropped: QP {number} has GID index {index}, which is for {}",
                own.version
            ),
            Some(own) if own.gid != dgid => bail!(
                WRONG_GID,
                "a packet for GID {dgid} is dropped: QP {number} has GID index {index}, which is {}",
                own.gid
            ),
            _ if peer != sgid => bail!(
                WRONG_GID,
                "a packet from GID {sgid} is dropped: the path of QP {number} leads to GID {peer}"
            ),
            _ => Ok(()),
        }
    }
}
