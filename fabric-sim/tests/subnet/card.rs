//! The least of a card: an agent that answers directed SMPs, when it is awake.

use fabric_sim::{Fabric, Output, PortId};
use ib_protocol::agent::{Agent, AgentEvent, Arrival, NodeSpec};
use ib_protocol::mad::{Address, Class, Mad, NodeType};
use ib_protocol::{Lid, Time};

use crate::bench::Bench;

pub struct Card {
    pub agent: Agent,
    pub awake: bool,
    /// Changes each answer before it is sent.
    pub spoil: Box<dyn FnMut(&mut Mad)>,
    pub reregistrations: usize,
}

impl Bench {
    pub fn attach(&mut self, host: PortId, awake: bool) {
        let mut agent =
            Agent::new(NodeSpec::new(NodeType::CA, self.topology.node(host.node).guid, 1));
        agent.set_enabled(1, true);
        self.fabric.attach(host.node).unwrap();
        self.fabric.set_offer(host.node, 1, agent.offer(1), self.now);
        self.card = Some(Card { agent, awake, spoil: Box::new(|_| {}), reregistrations: 0 });
    }

    pub fn card(&mut self) -> &mut Card {
        self.card.as_mut().unwrap()
    }
}

impl Card {
    pub fn take(&mut self, output: Output, fabric: &mut Fabric, now: Time) {
        match output {
            Output::Link { link, .. } => self.agent.set_link(1, link),
            Output::Deliver { node, packet, .. } if self.awake => {
                let mut smp = Mad::from_packet(&packet.parse().unwrap()).unwrap();
                if smp.class() != Class::SUBNET_DIRECTED || smp.hop_pointer() != smp.hop_count() {
                    return;
                }
                let hop = usize::from(smp.hop_count());
                smp.return_path_mut()[hop] = 1;
                if let Some(mut answer) =
                    self.agent.handle(&smp, Arrival::new(1, Lid::PERMISSIVE, true), now)
                {
                    (self.spoil)(&mut answer);
                    fabric.send(
                        node,
                        1,
                        answer.with_returning(true).to_packet(&Address::DIRECTED),
                        now,
                    );
                }
            }
            _ => {}
        }
        while let Some(event) = self.agent.poll_event() {
            if let AgentEvent::PortInfoChanged { changes, .. } = event {
                self.reregistrations += usize::from(changes.client_reregister);
            }
        }
    }
}
