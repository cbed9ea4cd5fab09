//! What the lab can hold at a boundary, and how it is lost, repeated, delayed or changed there.
//!
//! Faults and the fuzzer are two policies over this one mechanism. Each gives a [`Verdict`] on what
//! is [`Held`], and the lab carries it out.

use std::time::Duration;

use device_model::intercept::{Edit, Message};
use fabric_sim::intercept::{Arrival, Crossing};
use ib_protocol::Packet;
use ib_protocol::mad::sa::SaMad;
use ib_protocol::mad::{Address, Class, Mad, Status};

use crate::agenda::{Agenda, FaultId, Ticket};
use crate::cluster::{CardId, Cluster, Interrupt};

/// About 35 MB. Past it, packets that should wait are lost, as in a full buffer.
const MAX_PACKETS: usize = 8192;
/// Past this many messages of cards, the oldest completion is let go.
const MAX_MESSAGES: usize = 65_536;

/// Something that waits at a boundary.
#[derive(Clone, Debug)]
pub enum Held {
    /// A command, completion or event, between a card and its driver.
    Message(CardId, Message),
    /// An interrupt on its way to the host.
    Interrupt(CardId, Interrupt),
    /// A packet with a MAD, which has reached this port of a card.
    Mad(CardId, u8, Packet),
    /// A packet at the end of a cable.
    Crossing(Crossing),
    /// A MAD of the SA's class, at a node with no card.
    SaMad(Box<Arrival>),
    /// A Get or Set of subnet management, at a node with no card.
    Smp(Box<Arrival>),
}

/// When what is held goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Release {
    Now,
    After(Duration),
    /// At the end of the fault that holds it.
    AtEnd,
}

/// What becomes of something that is held.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Verdict {
    /// How often it goes on. With 0 it is lost.
    pub copies: u8,
    pub release: Release,
    pub edits: Vec<Edit>,
}

impl Verdict {
    /// It goes on as if it had never been held.
    pub const PASS: Self = Self::times(1);

    pub(crate) const fn times(copies: u8) -> Self {
        Self { copies, release: Release::Now, edits: Vec::new() }
    }

    pub(crate) const fn late(release: Release) -> Self {
        Self { copies: 1, release, edits: Vec::new() }
    }

    pub(crate) fn edit(edit: Edit) -> Self {
        Self { edits: vec![edit], ..Self::PASS }
    }
}

/// The MAD in a packet to or from QP0 or QP1, with where it came from.
pub fn mad_of(packet: &Packet) -> Option<(Mad, Address)> {
    let view = packet.parse().ok()?;
    Some((crate::vocabulary::mad_in(&view)?, Address::of(&view)))
}

/// What verdicts have put off.
#[derive(Default)]
pub(crate) struct Holds {
    pub agenda: Agenda<(Held, Vec<Edit>)>,
    /// How many packets wait, and how many messages and interrupts.
    counts: [usize; 2],
}

impl Holds {
    /// Carries out a verdict. It returns the ticket of what now waits.
    pub fn dispose(
        &mut self,
        cluster: &mut Cluster,
        (mut held, by): (Held, FaultId),
        Verdict { copies, release, edits }: Verdict,
    ) -> Option<Ticket> {
        let mut dispose = |held: Held, edits: Vec<Edit>| match release {
            Release::Now => {
                held.pass_on(&edits, cluster);
                None
            }
            _ if held.is_packet() && self.counts[0] >= MAX_PACKETS => None,
            _ => {
                self.counts[usize::from(!held.is_packet())] += 1;
                let at = if let Release::After(delay) = release {
                    Some(cluster.now + delay)
                } else {
                    None
                };
                Some(self.agenda.add(at, by, (held, edits)))
            }
        };
        for _ in 1..copies {
            dispose(held.clone(), edits.clone());
            if let Held::Crossing(crossing) = held {
                held = Held::Crossing(crossing.detached());
            }
        }
        let ticket = (copies > 0).then(|| dispose(held, edits))?;
        if self.counts[1] > MAX_MESSAGES {
            let is_completion =
                |held: &Held| matches!(held, Held::Message(_, Message::Completion(_)));
            let oldest = self.agenda.iter().find(|(.., (held, _))| is_completion(held));
            oldest.map(|it| it.0).into_iter().for_each(|oldest| self.release(cluster, oldest));
        }
        ticket
    }

    /// Takes something away, so that it never goes on.
    pub fn take(&mut self, ticket: Ticket) -> Option<(Held, Vec<Edit>)> {
        let (_, item) = self.agenda.take(ticket)?;
        self.counts[usize::from(!item.0.is_packet())] -= 1;
        Some(item)
    }

    pub fn release(&mut self, cluster: &mut Cluster, ticket: Ticket) {
        if let Some((held, edits)) = self.take(ticket) {
            held.pass_on(&edits, cluster);
        }
    }
}

impl Held {
    fn is_packet(&self) -> bool {
        !matches!(self, Self::Message(..) | Self::Interrupt(..))
    }

    fn pass_on(self, edits: &[Edit], cluster: &mut Cluster) {
        let refusal = edits.iter().find_map(|&edit| match edit {
            Edit::Refuse(status) => Some(status),
            _ => None,
        });
        let (now, fabric) = (cluster.now, &mut cluster.fabric);
        match (self, refusal) {
            (Self::Message(card, message), _) => {
                cluster.change(card, |card, now| card.release(&message, edits, now));
            }
            (Self::Interrupt(card, interrupt), _) => cluster.interrupt(card, interrupt),
            (Self::Mad(card, port, mut packet), _) => {
                if let Some((mut mad, from)) = mad_of(&packet).filter(|_| !edits.is_empty()) {
                    if let Some(status) = refusal {
                        let answer = refusal_of(&mad, status, port).to_packet(&from.reversed());
                        return fabric.send(cluster.slots[card.index()].node, port, answer, now);
                    }
                    edits.iter().for_each(|edit| edit.set_in(&mut mad.0));
                    packet = mad.to_packet(&from);
                }
                cluster.change(card, |card, now| card.handle_packet(port, &packet, now));
            }
            (Self::Crossing(mut crossing), _) => {
                edits.iter().for_each(|edit| edit.set_in(crossing.packet.seal()));
                fabric.resume(crossing, now);
            }
            (Self::SaMad(arrival), None) => fabric.resume_mad(*arrival, now),
            (Self::SaMad(arrival), Some(status)) => {
                fabric.reply(Arrival { mad: refusal_of(&arrival.mad, status, 0), ..*arrival }, now);
            }
            (Self::Smp(arrival), None) => fabric.resume_smp(*arrival, now),
            (Self::Smp(arrival), Some(status)) => fabric.refuse_smp(*arrival, status, now),
        }
    }
}

/// The answer as it leaves the CA's port that the request came in through (IBA 14.2.2.3).
fn refusal_of(request: &Mad, status: Status, port: u8) -> Mad {
    let mut answer = request.answer(status);
    if answer.class() == Class::ADMINISTRATION {
        answer = SaMad(answer.0).without_rmpp().mad();
    } else if answer.class() == Class::SUBNET_DIRECTED {
        let hop = answer.hop_pointer();
        if hop == answer.hop_count() && hop <= Mad::MAX_HOPS {
            answer.return_path_mut()[usize::from(hop)] = port;
        }
        answer.set_returning(true);
    }
    answer
}
