//! Which port has which LIDs. A port that comes back gets those that it had.

use std::ops::Range;

use ib_protocol::mad::PortState;
use ib_protocol::{Guid, Lid};
use rustc_hash::FxHashMap;

use crate::subnet::Station;
use crate::{PortId, Topology};

const END: usize = Lid::FIRST_MULTICAST.0 as usize;

#[derive(Clone, Copy, PartialEq)]
struct Block {
    base: Lid,
    lmc: u8,
}

/// A port that needs LIDs.
struct Claim {
    guid: Guid,
    /// The LMC that it must have.
    lmc: Option<u8>,
    current: Block,
    /// Whether traffic may be using `current`.
    in_use: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Lids {
    known: FxHashMap<Guid, Block>,
    /// What an operator has chosen, which comes before all else.
    pinned: FxHashMap<Guid, Block>,
}

impl Block {
    fn range(self) -> Range<usize> {
        usize::from(self.base.0)..usize::from(self.base.0) + (1 << self.lmc)
    }

    fn fits(self, taken: &[bool]) -> bool {
        self.base.is_unicast()
            && self.base.0.trailing_zeros() >= self.lmc.into()
            && !taken[self.range()].contains(&true)
    }
}

impl Lids {
    /// How many unicast LIDs there are.
    pub const COUNT: usize = END - 1;

    pub fn needed(topology: &Topology, lmc: Option<u8>) -> usize {
        claims(topology, lmc).iter().map(|claim| 1 << claim.lmc.unwrap_or(claim.current.lmc)).sum()
    }

    /// The topology's own LIDs, and others in its order, so that none depends on who boots first.
    pub fn of(topology: &Topology, lmc: Option<u8>) -> Self {
        let mut lids = Self::default();
        lids.settle(&claims(topology, lmc));
        lids
    }

    pub fn pin(&mut self, guid: Guid, base: Lid, lmc: u8) {
        self.pinned.insert(guid, Block { base, lmc });
    }

    pub fn assign(&mut self, stations: &mut [Station], lmc: Option<u8>) {
        let claim = |station: &Station| {
            let info = &station.end_port().info;
            Claim {
                guid: station.guid(),
                lmc: lmc.map(|lmc| if station.is_switch() { 0 } else { lmc }),
                current: Block { base: info.lid(), lmc: info.lmc() },
                in_use: info.state() == PortState::ACTIVE,
            }
        };
        let blocks = self.settle(&stations.iter().map(claim).collect::<Vec<_>>());
        for (station, block) in stations.iter_mut().zip(blocks) {
            (station.lid, station.lmc) = block.map_or((Lid(0), 0), |block| (block.base, block.lmc));
        }
    }

    fn settle(&mut self, claims: &[Claim]) -> Vec<Option<Block>> {
        let mut round = Round { claims, given: vec![None; claims.len()], taken: vec![false; END] };
        let known = |claim: &Claim| self.known.get(&claim.guid).copied();
        round.offer(|claim, _| self.pinned.get(&claim.guid).copied());
        round.offer(|claim, _| known(claim).filter(|&known| known == claim.current));
        round.offer(|claim, _| claim.in_use.then_some(claim.current));
        round.offer(|claim, _| known(claim));
        // The LIDs of absent ports go to others only when there are no more.
        let present = round.taken.clone();
        self.known.values().for_each(|block| round.taken[block.range()].fill(true));
        round.offer(|claim, _| Some(claim.current));
        round.offer_first_free();
        round.taken = present;
        round.given.iter().flatten().for_each(|block| round.taken[block.range()].fill(true));
        round.offer_first_free();
        self.known.retain(|_, block| block.fits(&round.taken));
        let given = claims.iter().zip(&round.given);
        self.known.extend(given.filter_map(|(claim, block)| Some((claim.guid, (*block)?))));
        round.given
    }
}

struct Round<'a> {
    claims: &'a [Claim],
    given: Vec<Option<Block>>,
    taken: Vec<bool>,
}

impl Round<'_> {
    /// Gives each port that has no LIDs yet those that `pick` finds, if they are free.
    fn offer(&mut self, mut pick: impl FnMut(&Claim, &[bool]) -> Option<Block>) {
        for (claim, given) in self.claims.iter().zip(&mut self.given) {
            if given.is_none() {
                let block = pick(claim, &self.taken);
                let block =
                    block.map(|block| Block { lmc: claim.lmc.unwrap_or(block.lmc), ..block });
                *given = block.filter(|block| block.fits(&self.taken));
                given.iter().for_each(|block| self.taken[block.range()].fill(true));
            }
        }
    }

    fn offer_first_free(&mut self) {
        let mut searches: [_; 8] =
            std::array::from_fn(|lmc| (0..Lid::FIRST_MULTICAST.0).step_by(1 << lmc));
        self.offer(|claim, taken| {
            let lmc = claim.lmc.unwrap_or(claim.current.lmc);
            let bases = searches[usize::from(lmc)].by_ref();
            bases.map(|base| Block { base: Lid(base), lmc }).find(|block| block.fits(taken))
        });
    }
}

/// One for each switch and each cabled port of an end node.
fn claims(topology: &Topology, lmc: Option<u8>) -> Vec<Claim> {
    let ends = topology.cables().iter().flat_map(|cable| cable.ends);
    let switches = topology.iter().filter(|(_, node)| node.is_switch()).map(|(id, _)| id.port(0));
    let mut ports: Vec<_> = ends.filter(|end| !topology.node(end.node).is_switch()).collect();
    ports.sort_unstable();
    let claim = |PortId { node, port }| {
        let node = topology.node(node);
        let address = node.addresses.get(&port).copied().unwrap_or_default();
        Claim {
            guid: node.port_guid(port),
            lmc: lmc.map(|lmc| if node.is_switch() { 0 } else { lmc }),
            current: Block { base: address.lid.unwrap_or_default(), lmc: address.lmc.min(7) },
            in_use: false,
        }
    };
    switches.chain(ports).map(claim).collect()
}
