//! The cable at a card's port, and what can go wrong on it.

use ib_protocol::link::LinkOffer;
use ib_protocol::{Packet, Time};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

/// Which way a packet crosses a card's cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Direction {
    FromCard,
    ToCard,
}

/// A packet on an impaired cable.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Crossing<'a> {
    pub direction: Direction,
    pub packet: &'a Packet,
    pub now: Time,
}

/// What happens to a packet on an impaired cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// It arrives.
    Pass,
    /// It is lost.
    Drop,
    /// It arrives twice.
    Duplicate,
    /// It arrives with one bit flipped, which the CRCs show.
    Corrupt,
}

type Judge = Box<dyn FnMut(&Crossing<'_>, &mut ChaCha8Rng) -> Fate + Send>;

/// Damage to the packets on one cable, in both directions, management packets included.
pub struct Impairment(Judge);

impl Impairment {
    /// Drops, duplicates and corrupts these shares of all packets, chosen by the lab's seed.
    pub fn by_rate(drop: f64, duplicate: f64, corrupt: f64) -> Self {
        Self(Box::new(move |_, rng| match rng.random::<f64>() {
            roll if roll < drop => Fate::Drop,
            roll if roll < drop + duplicate => Fate::Duplicate,
            roll if roll < drop + duplicate + corrupt => Fate::Corrupt,
            _ => Fate::Pass,
        }))
    }

    /// Lets `judge` decide for each packet.
    pub fn by(mut judge: impl FnMut(&Crossing<'_>) -> Fate + Send + 'static) -> Self {
        Self(Box::new(move |crossing, _| judge(crossing)))
    }
}

#[derive(Default)]
pub(crate) struct Cable {
    pub offer: Option<LinkOffer>,
    pub pulled: bool,
    pub impairment: Option<Impairment>,
}

impl Cable {
    /// The card's offer as the far end hears it.
    pub fn offer_heard(&self) -> Option<LinkOffer> {
        self.offer.filter(|_| !self.pulled)
    }

    /// Calls `arrive` with whatever reaches the other end.
    #[inline]
    pub fn carry(
        &mut self,
        mut packet: Packet,
        direction: Direction,
        now: Time,
        rng: &mut ChaCha8Rng,
        mut arrive: impl FnMut(Packet),
    ) {
        if let Some(Impairment(judge)) = &mut self.impairment {
            match judge(&Crossing { direction, packet: &packet, now }, rng) {
                Fate::Pass => {}
                Fate::Drop => return,
                Fate::Duplicate => arrive(packet.clone()),
                Fate::Corrupt => {
                    let bytes = packet.seal();
                    let bit = rng.random_range(0..bytes.len() * 8);
                    bytes[bit / 8] ^= 1 << (bit % 8);
                }
            }
        }
        arrive(packet);
    }
}
