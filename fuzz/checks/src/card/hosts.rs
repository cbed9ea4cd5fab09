//! Two hosts on a switch, and the oracle that a reset gives back a working card.

use std::sync::LazyLock;
use std::time::Duration;

use ib_protocol::Lid;
use lab::driver::{Host, Options, QpAttributes, QpSettings, Result, Status, Testbed, Work};
use lab::{CardId, Family, LabOptions, Profile, Topology};

use crate::choices::{Choices, noise};
use crate::packets::M_KEY;

pub(super) const CLIENT: CardId = CardId(0);
pub(super) const SERVER: CardId = CardId(1);

static PROFILES: LazyLock<[Profile; 5]> = LazyLock::new(|| {
    [
        "",
        "features.in_order_dma = false",
        "extends = 'connectx3-modern'",
        "extends = 'connectx2'",
        "extends = 'connectx5'",
    ]
    .map(|text| format!("{text}\nlimits.link_training_ms = 0"))
    .map(|text| Profile::from_toml(text.as_bytes()).expect("a valid profile"))
});

pub(super) struct Hosts {
    pub bed: Testbed,
}

impl Hosts {
    pub fn new(choose: &mut Choices) -> Self {
        let mut lab = LabOptions::new(Topology::star(2, 2).expect("a small star"), 2);
        lab.profile = PROFILES[choose.pick(&[0, 1, 2, 4, 4])].clone();
        lab.cards[CLIENT.index()].profile = choose.one_in(6).then(|| PROFILES[3].clone());
        // A host that could reprogram the switch would cut itself off for good.
        lab.fabric.m_key = M_KEY;
        // A driver that waits for a command's event never wakes once its EQ is spoiled.
        let options = Options::default().command_events(false).msix(!choose.one_in(3));
        let options = options.large_entries(choose.any()).ring_offset(choose.pick(&[
            0,
            64,
            if lab.profile.family() == Family::Mlx4 { 4032 } else { 1984 },
        ]));
        Self { bed: Testbed::with(&lab, options).expect("two hosts come up") }
    }

    pub fn on(&mut self, card: CardId) -> Host<'_> {
        self.bed.host_of(card).expect("one of the two cards")
    }

    /// The last of the ports that both cards have.
    pub fn last_port(&mut self) -> u8 {
        [CLIENT, SERVER]
            .map(|card| self.bed.lab().card(card).profile().ports())
            .into_iter()
            .min()
            .unwrap_or(1)
    }

    /// It is zero for a port that the card lacks.
    pub fn lid(&mut self, card: CardId, port: u8) -> Lid {
        self.bed.lab().card(card).port(port).map_or(Lid(0), |port| port.lid())
    }

    /// Runs the lab and the drivers for `duration`, or `rounds` packets from each card if that is
    /// sooner: a send ring that never empties is endless work.
    pub fn run(&mut self, duration: Duration, mut rounds: u32) -> Result<()> {
        let is_spent = |_: &mut Testbed| {
            rounds = rounds.saturating_sub(1);
            Ok((rounds == 0).then_some(()))
        };
        self.bed.run_until(duration, is_spent).map(drop)
    }

    /// Lets a chosen time pass between two steps.
    pub fn pause(&mut self, choice: u8) -> Result<()> {
        let micros = [20, 20, 20, 20, 1, 0, 2000, 300_000][usize::from(choice % 8)];
        self.run(Duration::from_micros(micros), 100)
    }

    /// Has the driver reset and probe a card, which must then work.
    pub fn check_reset(&mut self, card: CardId) {
        self.on(card).probe().expect("the card does not probe after a reset");
        self.bed.wait_for_ports().expect("the ports do not come up after a reset");
        check_traffic(&mut self.bed, card).expect("the card does not work after a reset");
    }
}

/// Checks that a send, a write and a read each move their bytes between `card` and the other.
pub(crate) fn check_traffic(bed: &mut Testbed, card: CardId) -> Result<()> {
    const LENGTH: u32 = 2100;
    let settings = QpSettings::default().send_depth(4).receive_depth(4);
    let near = bed.host_of(card)?.create_endpoint(settings, LENGTH.into())?;
    let far = bed.host_of(CardId(card.0 ^ 1))?.create_endpoint(settings, LENGTH.into())?;
    bed.connect(near.qp, far.qp, QpAttributes::default())?;
    let (here, there) = ([near.region.slice(0, LENGTH)], far.region.slice(0, LENGTH));
    bed.host_of(far.qp.card)?.post_receive(far.qp, 0, &[there])?;
    for (seed, work, from, to) in [
        (1, Work::send(&here), near, far),
        (2, Work::write(&here, there), near, far),
        (3, Work::read(&here, there), far, near),
    ] {
        let bytes = noise(seed, LENGTH as usize);
        bed.host_of(from.qp.card)?.write(from.region, 0, &bytes)?;
        bed.host_of(card)?.post_send(near.qp, &work)?;
        let status = bed.wait(near.cq)?.status;
        if status != Status::Success {
            let diagnoses = bed.lab().diagnoses().iter().rev().take(10).rev();
            diagnoses.for_each(|logged| eprintln!("{}: {}", logged.origin, logged.diagnosis));
            panic!("the card does not work after a reset: {status:?}");
        }
        // A card with no in-order DMA may still be placing the bytes.
        bed.run_for(Duration::from_millis(1))?;
        let arrived = bed.host_of(to.qp.card)?.read(to.region, 0, bytes.len())?;
        assert!(arrived == bytes, "the card moves wrong bytes after a reset");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "does not work after a reset")]
    fn a_card_that_carries_no_data_after_its_reset_is_noticed() {
        let mut hosts = Hosts::new(&mut Choices::new(&[]));
        let fault = "inject packet-drop node1 1 packet=data".parse().unwrap();
        hosts.bed.lab().execute(fault).unwrap();
        hosts.check_reset(CLIENT);
    }
}
