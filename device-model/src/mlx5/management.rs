//! The card's own agents. They answer the subnet's manager and its counter requests from the wire,
//! send their own traps, and tell the driver what has changed.

use ib_protocol::agent::{AgentEvent, Arrival};
use ib_protocol::mad::{Address, Attribute, Class, Counter, GSI_QKEY, Mad, Method};
use ib_protocol::packet::View;
use ib_protocol::{Lid, Qpn};

use super::abi::entry::{Event, port_change};
use super::{Hca, PORT};
use crate::connectx::subtype;
use crate::intercept::AsyncEvent;

/// Each is sent before the card takes another turn, so only packets made up by a user fill this.
const MAX_WAITING: usize = 256;

impl Hca {
    /// Returns whether the packet was for the agents.
    #[inline(never)]
    pub(super) fn answer_from_wire(&mut self, view: &View<'_>) -> bool {
        let (Some(mut mad), from) = (Mad::from_packet(view), Address::of(view)) else {
            return false;
        };
        let (port, is_request) =
            (self.agent.port(PORT), matches!(mad.method(), Method::GET | Method::SET));
        let mut back = from.reversed();
        let is_ours = if from.dest_qp == Qpn::SMI {
            let is_an_sms = mad.attribute() == Attribute::SM_INFO && !self.profile.is_vf;
            mad.class().is_subnet()
                && !is_an_sms
                && (is_request || mad.method() == Method::TRAP_REPRESS)
        } else {
            let own = port.find_pkey(from.pkey).map(|index| port.pkey(index.into()));
            back.pkey = own.unwrap_or_default();
            matches!(mad.class(), Class::PERFORMANCE | Class::CONGESTION)
                && is_request
                && from.qkey == GSI_QKEY
                && own.is_some()
        };
        let is_directed = mad.class() == Class::SUBNET_DIRECTED;
        if !is_ours {
            return false;
        } else if is_directed && !take_last_hop(&mut mad) {
            self.agent.port_mut(PORT).count(Counter::VL15Dropped);
        } else if let Some(answer) =
            self.agent.handle(&mad, Arrival::new(PORT, from.slid, true), self.now)
        {
            self.send_own(&if is_directed { answer.with_returning(true) } else { answer }, &back);
        }
        true
    }

    fn send_own(&mut self, mad: &Mad, to: &Address) {
        let mut packet = mad.to_packet(to);
        if to.dest_qp != Qpn::SMI {
            packet.set_vl(self.agent.port(PORT).vl_for(to.sl));
        }
        if self.setup.mads.len() < MAX_WAITING {
            self.setup.mads.push_back((to.source_qp, packet));
        }
    }

    pub(super) fn announce_port_event(&mut self, event: &AgentEvent) {
        let subtypes: &[(bool, u8)] = match *event {
            AgentEvent::PortActive { .. } => &[(true, subtype::PORT_ACTIVE)],
            AgentEvent::PortDown { was_active, .. } => &[(was_active, subtype::PORT_DOWN)],
            AgentEvent::PKeysChanged { .. } => &[(true, port_change::PKEY)],
            AgentEvent::GuidsChanged { .. } => &[(true, port_change::GUID)],
            // Drivers look for their SM again when the LID changes.
            AgentEvent::PortInfoChanged { changes, .. } => &[
                (changes.lid || changes.sm_lid || changes.sm_sl, port_change::LID),
                (changes.gid_prefix, port_change::GUID),
                (changes.client_reregister, port_change::REREGISTER),
            ],
            AgentEvent::Trap { ref mad, .. } => return self.send_trap(mad),
            _ => &[],
        };
        for &(_, subtype) in subtypes.iter().filter(|pair| pair.0) {
            self.raise_async(AsyncEvent {
                event: Event::PORT_CHANGE,
                subtype,
                object: PORT.into(),
            });
        }
    }

    fn send_trap(&mut self, trap: &Mad) {
        let port = self.agent.port(PORT);
        if port.sm_lid().is_unicast() && port.link().is_some() {
            self.send_own(
                trap,
                &Address { sl: port.sm_sl(), ..Address::smp(port.lid(), port.sm_lid()) },
            );
        }
    }
}

/// Says whether a directed route ends at this port, and if so notes the way back (IBA 14.2.2.2).
fn take_last_hop(smp: &mut Mad) -> bool {
    let hops = smp.hop_count();
    let ends_here = !smp.returning()
        && hops <= Mad::MAX_HOPS
        && smp.hop_pointer() == hops
        && smp.dr_dlid() == Lid::PERMISSIVE;
    if ends_here && hops != 0 {
        smp.return_path_mut()[usize::from(hops)] = PORT;
    }
    ends_here
}
