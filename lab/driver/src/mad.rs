//! QP0 and QP1: MADs in and out, and those that the driver answers through the firmware.

use std::collections::VecDeque;

use ib_protocol::layout::Layout;
use ib_protocol::mad::{Attribute, Class, GSI_QKEY, Mad, Method, PortInfo, Status};
use ib_protocol::packet::Grh;
use ib_protocol::{Gid, Lid, Qpn};

use crate::event::push_bounded;
use crate::qp::Special;
use crate::{
    Access, Completion, Cq, CqSettings, Error, Host, Path, Qp, QpAttributes, QpSettings, QpState,
    Region, Result, Service, by_family, mlx4,
};

const DEPTH: u32 = 32;
/// Room for a GRH, and a MAD.
const SLOT_BYTES: u32 = 40 + 256;
const MAD_BYTES: u32 = 256;

/// A MAD that came to a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReceivedMad {
    /// The MAD.
    pub mad: Mad,
    /// The port that it came in through.
    pub port: u8,
    /// Its sender; zero for a trap from the card's own firmware.
    pub source_lid: Lid,
    /// The QP that sent it.
    pub source_qp: Qpn,
    /// Its service level.
    pub sl: u8,
}

#[derive(Clone, Copy, Debug)]
struct SpecialQp {
    qp: Qp,
    port: u8,
    is_smi: bool,
    /// [`DEPTH`] slots for receives, and as many for sends.
    slots: Region,
    /// How many sends it has been given, and how many have completed.
    sent: u64,
    done: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Management {
    pub cq: Option<Cq>,
    qps: Vec<SpecialQp>,
    open_ports: u8,
    /// Whether the CQ has had an event since it was last served.
    pub has_news: bool,
    pub inbox: VecDeque<ReceivedMad>,
    pub last_tid: u64,
}

fn slot_offset(slot: u64) -> u64 {
    slot * u64::from(SLOT_BYTES)
}

impl Host<'_> {
    /// Sends a MAD: an SMP from QP0 to QP0, and any other from QP1 to QP1. A directed-route SMP
    /// starts out with its hop pointer at zero, and `path` gives only its port.
    pub fn send_mad(&mut self, path: Path, mad: &Mad) -> Result<()> {
        if mad.class() != Class::SUBNET_DIRECTED {
            let dest_qp = if mad.class().is_subnet() { Qpn::SMI } else { Qpn::GSI };
            return self.post_mad(path, dest_qp, mad);
        }
        if mad.hop_count() == 0 {
            let answer = self.ask_firmware(path.port, mad)?.with_returning(true);
            let (port, source_lid, source_qp) = (path.port, Lid::PERMISSIVE, Qpn::SMI);
            let received = ReceivedMad { mad: answer, port, source_lid, source_qp, sl: 0 };
            push_bounded(&mut self.driver.state.management.inbox, received);
            return Ok(());
        }
        self.post_mad(path.dlid(Lid::PERMISSIVE), Qpn::SMI, &mad.with_hop_pointer(1))
    }

    /// Takes the MADs that the driver did not answer itself, and its card's traps, oldest first.
    /// The latest 4,096 are kept.
    pub fn take_mads(&mut self) -> Vec<ReceivedMad> {
        self.driver.state.management.inbox.drain(..).collect()
    }

    /// Puts a request to the agents of one of the card's own ports, with no M_Key check.
    pub fn ask_firmware(&mut self, port: u8, request: &Mad) -> Result<Mad> {
        by_family!(self, mad::ask_firmware(port, request))
    }

    /// The PortInfo of one of the card's ports.
    pub fn port_info(&mut self, port: u8) -> Result<PortInfo> {
        by_family!(self, mad::port_info(port))
    }

    /// The first GID of one of the card's ports.
    pub fn gid(&mut self, port: u8) -> Result<Gid> {
        by_family!(self, mad::gid(port))
    }

    pub(crate) fn own_attribute<T: Layout>(
        &mut self,
        port: u8,
        which: Attribute,
        modifier: u32,
    ) -> Result<T> {
        let answer =
            self.ask_firmware(port, &Mad::request(Class::SUBNET, Method::GET, which, modifier))?;
        match answer.status() {
            Status::OK => Ok(answer.data()),
            status => Err(Error::Mad(status.0)),
        }
    }

    pub(crate) fn open_ports(&mut self) -> Result<()> {
        let ports = self.driver.state.limits.ports.min(2);
        by_family!(self, mad::reserve_special_qps(true))?;
        let pd = self.create_pd()?;
        let cq = self.create_cq(CqSettings::default().entries(4 * DEPTH * u32::from(ports)))?;
        self.driver.state.management.cq = Some(cq);
        let settings = QpSettings::default().service(Service::Management).receive_slices(1);
        let settings = settings.send_depth(DEPTH).receive_depth(DEPTH);
        for port in 1..=ports {
            let is_ethernet = self.is_ethernet(port);
            for is_smi in [true, false].into_iter().filter(|_| !is_ethernet) {
                let qp = self.create_qp_as(Some(Special { port, is_smi }), pd, cq, settings)?;
                let bytes = slot_offset((2 * DEPTH).into());
                let slots = self.create_region(pd, bytes, Access::LOCAL_WRITE)?;
                let special = SpecialQp { qp, port, is_smi, slots, sent: 0, done: 0 };
                self.driver.state.management.qps.push(special);
                let attributes = QpAttributes::default().path(Path::default().port(port));
                let attributes = attributes.qkey(if is_smi { 0 } else { GSI_QKEY });
                self.bring_up(qp, QpState::ReadyToSend, attributes)?;
                (0..DEPTH).try_for_each(|slot| self.post_mad_receive(special, slot.into()))?;
            }
            if is_ethernet {
                self.give_addresses(port)?;
            }
            by_family!(self, mad::set_open(port, true))?;
            self.driver.state.management.open_ports = port;
        }
        self.arm(cq, false)
    }

    pub(crate) fn close_ports(&mut self) -> Result<()> {
        let management = std::mem::take(&mut self.driver.state.management);
        for port in 1..=management.open_ports {
            by_family!(self, mad::set_open(port, false))?;
        }
        by_family!(self, mad::reserve_special_qps(false))
    }

    pub(crate) fn serve_mads(&mut self) -> Result<()> {
        let management = &mut self.driver.state.management;
        let Some(cq) = management.cq.filter(|_| std::mem::take(&mut management.has_news)) else {
            return Ok(());
        };
        // One failure must not leave the port deaf, so the CQ is armed again whatever happens.
        let mut served = Ok(());
        for _ in 0..8 * DEPTH {
            let Some(completion) = self.poll(cq).transpose() else { break };
            served = served.and(completion.and_then(|done| self.serve_completion(&done)));
        }
        served.and(self.arm(cq, false))
    }

    fn serve_completion(&mut self, done: &Completion) -> Result<()> {
        let mut qps = self.driver.state.management.qps.iter_mut();
        let special =
            qps.find(|special| special.qp.number == done.qp).ok_or(Error::NoSuch("QP"))?;
        special.done += u64::from(done.is_send);
        let special = *special;
        match done.status {
            super::Status::Success if !done.is_send => {}
            super::Status::Success | super::Status::Flushed => return Ok(()),
            // As for any datagram QP, a failed send stops the sends after it.
            _ if done.is_send => {
                return self.modify_qp(special.qp, QpState::ReadyToSend, QpAttributes::default());
            }
            _ => return self.post_mad_receive(special, done.id),
        }
        let at = slot_offset(done.id) + Grh::SIZE as u64;
        let received = ReceivedMad {
            mad: self.driver.load(special.slots.buffer, at),
            port: special.port,
            source_lid: done.source_lid,
            source_qp: done.source_qp,
            sl: done.sl,
        };
        self.post_mad_receive(special, done.id)?;
        if done.length == SLOT_BYTES { self.route_mad(special, received) } else { Ok(()) }
    }

    fn route_mad(&mut self, special: SpecialQp, mut received: ReceivedMad) -> Result<()> {
        let mad = &mut received.mad;
        if mad.class().is_subnet() != special.is_smi {
            return Ok(());
        }
        if mad.class() == Class::SUBNET_DIRECTED && !arrive(mad, special.port) {
            return Ok(());
        }
        let is_request = matches!(mad.method(), Method::GET | Method::SET);
        let for_firmware = match mad.class() {
            Class::PERFORMANCE | Class::CONGESTION => is_request,
            _ if !special.is_smi || mad.attribute() == Attribute::SM_INFO => false,
            _ => is_request || mad.method() == Method::TRAP_REPRESS,
        };
        // An mlx5 card answers these itself.
        if for_firmware {
            return mlx4::mad::answer_through_firmware(self, &received);
        }
        push_bounded(&mut self.driver.state.management.inbox, received);
        if received.mad.method() == Method::TRAP && received.source_lid == Lid(0) {
            let info = self.port_info(special.port)?;
            if info.sm_lid().is_unicast() {
                let to_sm = Path::to(info.sm_lid()).port(special.port).sl(info.sm_sl());
                return self.post_mad(to_sm, Qpn::SMI, &received.mad);
            }
        }
        Ok(())
    }

    pub(crate) fn post_mad(&mut self, path: Path, dest_qp: Qpn, mad: &Mad) -> Result<()> {
        let (qps, is_smi) = (&self.driver.state.management.qps, mad.class().is_subnet());
        let place = qps.iter().position(|it| it.port == path.port && it.is_smi == is_smi);
        let place = place.ok_or(Error::NoSuch("open port"))?;
        let SpecialQp { qp, slots, sent, done, .. } = qps[place];
        if sent.saturating_sub(done) >= DEPTH.into() {
            return Err(Error::Full("the send queue"));
        }
        let at = slot_offset(u64::from(DEPTH) + sent % u64::from(DEPTH));
        self.driver.store(slots.buffer, at, &mad.0);
        by_family!(self, mad::post(qp, (path, dest_qp), mad, slots.slice(at, MAD_BYTES)))?;
        self.driver.state.management.qps[place].sent += 1;
        Ok(())
    }

    fn post_mad_receive(&mut self, special: SpecialQp, slot: u64) -> Result<()> {
        self.post_receive(special.qp, slot, &[special.slots.slice(slot_offset(slot), SLOT_BYTES)])
    }
}

/// Takes a directed-route SMP's last hop, and says whether its route ends at this port.
fn arrive(smp: &mut Mad, port: u8) -> bool {
    if smp.returning() {
        let is_home = smp.hop_pointer() == 1 && smp.dr_slid() == Lid::PERMISSIVE;
        smp.set_hop_pointer(0);
        return is_home;
    }
    let hops = smp.hop_count();
    if hops > Mad::MAX_HOPS || smp.hop_pointer() != hops || smp.dr_dlid() != Lid::PERMISSIVE {
        return false;
    }
    if hops != 0 {
        smp.return_path_mut()[usize::from(hops)] = port;
    }
    true
}
