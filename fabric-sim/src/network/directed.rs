//! Directed routes, with their LID-routed beginnings and ends (IBA 14.2.2).

use ib_protocol::agent::PacketClass;
use ib_protocol::mad::{Address, Counter, Mad};
use ib_protocol::{Lid, Time};

use super::Network;
use crate::PortId;

/// An SMP from LRH to VCRC.
const WIRE_LEN: usize = 290;

enum Next {
    /// It leaves through this port.
    Exit(u8),
    /// Its directed part ends here.
    End,
    Drop,
}

/// Moves the hop pointer across one node. `input` is the port that a directed hop came in through.
#[inline(always)]
fn cross(smp: &mut Mad, input: Option<u8>) -> Next {
    let (pointer, count) = (smp.hop_pointer(), smp.hop_count());
    let (first, step) = if smp.returning() { (count.wrapping_add(1), -1) } else { (0, 1) };
    let fits = if input.is_some() { (1..=count).contains(&pointer) } else { pointer == first };
    if count > Mad::MAX_HOPS || !fits {
        return Next::Drop;
    }
    if let Some(input) = input.filter(|_| !smp.returning()) {
        smp.return_path_mut()[usize::from(pointer)] = input;
    }
    let pointer = pointer.wrapping_add_signed(step);
    smp.set_hop_pointer(pointer);
    if !(1..=count).contains(&pointer) {
        return Next::End;
    }
    let path = if smp.returning() { smp.return_path() } else { smp.initial_path() };
    Next::Exit(path[usize::from(pointer)])
}

/// Whether an SMP has its directed part behind it.
pub(super) fn is_past_directed_part(smp: &Mad) -> bool {
    smp.hop_pointer() == if smp.returning() { 0 } else { smp.hop_count().wrapping_add(1) }
}

impl Network {
    /// Takes an SMP along its directed part, which `starts` at this node or came in through `at`.
    ///
    /// Between the network's own nodes it stays a MAD: nobody could see the packet around it.
    pub(super) fn walk(&mut self, mut at: PortId, smp: &mut Mad, mut starts: bool, now: Time) {
        loop {
            let node = self.node_mut(at.node);
            let exit = match cross(smp, (!starts).then_some(at.port)) {
                Next::End => return self.leave_directed_part(at, smp, now),
                Next::Exit(exit) if node.switch.is_some() && node.has_socket(exit) => exit,
                Next::Exit(exit) if starts && exit == at.port && exit != 0 => exit,
                _ => return node.agent.port_mut(at.port).count(Counter::VL15Dropped),
            };
            // Probing a port with no link is how tools find out, so it is no error.
            let socket = node.socket(exit);
            let Some(next) = socket.neighbor.filter(|_| !socket.is_ethernet) else { return };
            node.agent.port_mut(exit).count_sent(WIRE_LEN, false);
            if self.node(next.node).is_card || self.is_intercepted(next) {
                return self.carry(next, smp.to_packet(&Address::DIRECTED), now);
            }
            let port = self.node_mut(next.node).agent.port_mut(next.port);
            port.expect(PacketClass::SMP);
            port.count_received(WIRE_LEN, false);
            (at, starts) = (next, false);
        }
    }

    fn leave_directed_part(&mut self, at: PortId, mad: &Mad, now: Time) {
        let rest = if mad.returning() { mad.dr_slid() } else { mad.dr_dlid() };
        if rest == Lid::PERMISSIVE {
            self.deliver(at, mad, &Address::DIRECTED);
        } else {
            let agent = &self.node(at.node).agent;
            let port = agent.end_port(at.port);
            let address = Address::smp(agent.port(port).lid(), rest);
            self.send_by_lid(at.node.port(port), mad, &address, now);
        }
    }
}
