//! A fabric on virtual time with one card, and the oracles that it comes to rest and comes up.

use std::collections::VecDeque;
use std::time::Duration;

use fabric_sim::topology::NodeKind;
use fabric_sim::{Fabric, FabricError, FabricOptions, Output, PortId, Topology};
use ib_protocol::agent::{Agent, Arrival, NodeSpec};
use ib_protocol::mad::{Address, Class, Mad, NodeType};
use ib_protocol::{Lid, Packet, Time};

use crate::Reached;
use crate::choices::Edit;

/// A sweep of the largest subnet here takes a few thousand.
const MAX_POLLS: u32 = 200_000;
const MAX_MADS: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Fate {
    Sent,
    Lost,
    Spoiled([Edit; 2]),
}

/// The least of a card: an agent that answers directed SMPs.
pub(super) struct Card {
    pub port: PortId,
    pub agent: Agent,
    /// What becomes of its next answers.
    pub fates: VecDeque<Fate>,
}

pub(crate) struct Subnet {
    pub fabric: Fabric,
    pub(super) now: Time,
    pub(super) card: Option<Card>,
    /// The latest MADs that have reached programs, newest first.
    pub(super) mads: VecDeque<(PortId, Mad, Address)>,
    pub reached: Reached,
    max_polls: u32,
}

impl Subnet {
    pub fn new(topology: &Topology, options: FabricOptions) -> Result<Self, FabricError> {
        let (fabric, now, mads) = (Fabric::new(topology, options)?, Time::ZERO, VecDeque::new());
        Ok(Self { fabric, now, card: None, mads, reached: Reached::new(), max_polls: MAX_POLLS })
    }

    /// Puts a new card in place of the last CA.
    pub(super) fn plug_card(&mut self, topology: &Topology) {
        let node = topology.nodes_of(NodeKind::Ca).last().expect("a CA");
        if self.card.is_none() {
            self.fabric.attach(node).expect("a CA takes a card");
        }
        self.fabric.set_offer(node, 1, None, self.now);
        let mut agent = Agent::new(NodeSpec::new(NodeType::CA, topology.node(node).guid, 1));
        agent.set_enabled(1, true);
        self.fabric.set_offer(node, 1, agent.offer(1), self.now);
        self.card = Some(Card { port: node.port(1), agent, fates: VecDeque::new() });
    }

    /// Does all that needs no time to pass, which must come to an end.
    pub fn settle(&mut self) {
        for _ in 0..self.max_polls {
            match self.fabric.poll(self.now) {
                Some(output) => self.take(output),
                None if self.fabric.is_busy() => {}
                None => return,
            }
        }
        panic!("the fabric does not come to rest");
    }

    pub fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.settle();
        for _ in 0..self.max_polls {
            let Some(due) = self.fabric.next_deadline().filter(|&due| due <= end) else {
                self.now = end;
                return;
            };
            self.now = self.now.max(due);
            self.fabric.handle_timeout(self.now);
            self.settle();
        }
        panic!("the fabric's timers do not come to rest");
    }

    pub fn check_up(&self, topology: &Topology) {
        let found = (self.fabric.active_ports(), self.fabric.unreachable_pairs());
        let expected = (2 * topology.cables().len(), 0);
        assert_eq!(found, expected, "the subnet is not up: active ports, and unreachable pairs");
    }

    fn take(&mut self, output: Output) {
        match (output, &mut self.card) {
            (Output::Mad { port, mad, from }, _) => {
                self.mads.truncate(MAX_MADS - 1);
                self.mads.push_front((port, *mad, *from));
            }
            (Output::Diagnosis(diagnosis), _) => self.reached.extend([diagnosis.code.name]),
            (Output::Link { link, .. }, Some(card)) => card.agent.set_link(1, link),
            (Output::Deliver { packet, .. }, Some(card)) => {
                if let Some(answer) = card.answer(&packet, self.now) {
                    self.fabric.send(card.port.node, 1, answer, self.now);
                }
            }
            _ => {}
        }
    }
}

impl Card {
    fn answer(&mut self, packet: &Packet, now: Time) -> Option<Packet> {
        let mut smp = Mad::from_packet(&packet.parse().ok()?)?;
        if smp.class() != Class::SUBNET_DIRECTED || smp.hop_pointer() != smp.hop_count() {
            return None;
        }
        let hop = usize::from(smp.hop_count());
        *smp.return_path_mut().get_mut(hop)? = 1;
        let answer = self.agent.handle(&smp, Arrival::new(1, Lid::PERMISSIVE, true), now);
        while self.agent.poll_event().is_some() {}
        let mut answer = answer?.with_returning(true);
        match self.fates.pop_front() {
            None | Some(Fate::Sent) => {}
            Some(Fate::Lost) => return None,
            Some(Fate::Spoiled(edits)) => {
                edits.into_iter().for_each(|edit| edit.apply(&mut answer.data_bytes_mut()[..64]));
            }
        }
        Some(answer.to_packet(&Address::DIRECTED))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn star() -> (Subnet, Topology) {
        let topology = Topology::star(3, 1).unwrap();
        (Subnet::new(&topology, FabricOptions::default()).unwrap(), topology)
    }

    #[test]
    #[should_panic(expected = "does not come to rest")]
    fn more_work_than_the_bound_is_noticed() {
        Subnet { max_polls: 3, ..star().0 }.settle();
    }

    #[test]
    #[should_panic(expected = "the subnet is not up")]
    fn a_port_that_stays_down_is_noticed() {
        let (mut subnet, topology) = star();
        subnet.plug_card(&topology);
        subnet.card.as_mut().unwrap().fates.extend([Fate::Lost; 1000]);
        subnet.wait(Duration::from_secs(10));
        subnet.check_up(&topology);
    }
}
