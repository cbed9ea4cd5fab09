//! What a switch's forwarding tables should hold, and which blocks have yet to be written.

use std::collections::BTreeSet;

use ib_protocol::Lid;
use ib_protocol::mad::table_block;

use crate::network::{LINEAR_BLOCK, MULTICAST_BLOCK, MulticastBlock, NO_PORT};

#[derive(Default)]
pub(crate) struct Tables {
    linear: Vec<u8>,
    /// By block.
    linear_unwritten: Vec<bool>,
    /// `positions` masks for each multicast LID.
    multicast: Vec<u16>,
    multicast_unwritten: BTreeSet<MulticastBlock>,
    positions: u8,
    /// The port that leads towards the root of the multicast trees.
    pub towards_root: Option<u8>,
}

impl Tables {
    pub fn new(ports: u8) -> Self {
        Self { positions: MulticastBlock::positions(ports), ..Self::default() }
    }

    #[inline]
    pub fn route(&self, lid: Lid) -> u8 {
        self.linear.get(usize::from(lid.0)).copied().unwrap_or(NO_PORT)
    }

    pub fn set_top(&mut self, top: Lid) {
        let blocks = usize::from(top.0) / LINEAR_BLOCK + 1;
        self.linear.reserve_exact((blocks * LINEAR_BLOCK).saturating_sub(self.linear.len()));
        self.linear.resize(blocks * LINEAR_BLOCK, NO_PORT);
        self.linear_unwritten.resize(blocks, true);
    }

    /// The LIDs must be of one block.
    #[inline]
    pub fn set_routes(&mut self, first: usize, ports: &[u8]) {
        let (known, unwritten) = (
            &mut self.linear[first..][..ports.len()],
            &mut self.linear_unwritten[first / LINEAR_BLOCK],
        );
        *unwritten = *unwritten || known != ports;
        known.copy_from_slice(ports);
    }

    pub fn linear_blocks(&self) -> &[[u8; LINEAR_BLOCK]] {
        self.linear.as_chunks().0
    }

    pub fn take_unwritten_linear(&mut self) -> impl Iterator<Item = u16> {
        let blocks = (0..).zip(&mut self.linear_unwritten);
        blocks.filter_map(|(block, unwritten)| std::mem::take(unwritten).then_some(block))
    }

    pub fn take_unwritten_multicast(&mut self) -> BTreeSet<MulticastBlock> {
        std::mem::take(&mut self.multicast_unwritten)
    }

    /// For when the switch may hold anything.
    pub fn mark_unwritten(&mut self) {
        self.linear_unwritten.fill(true);
        self.multicast_unwritten = self.multicast_blocks().collect();
    }

    /// How many multicast LIDs the table covers: whole blocks.
    fn multicast_len(&self) -> u16 {
        let len = self.multicast.len().checked_div(self.positions.into()).unwrap_or(0);
        u16::try_from(len).unwrap_or(0)
    }

    /// Keeps the switch from using what an earlier SM left in the blocks above.
    pub fn multicast_top(&self) -> Lid {
        Lid(Lid::FIRST_MULTICAST.0 - 1 + self.multicast_len())
    }

    pub fn multicast_blocks(&self) -> impl Iterator<Item = MulticastBlock> + use<> {
        let positions = self.positions;
        (0..self.multicast_len() / MULTICAST_BLOCK).flat_map(move |block| {
            (0..positions).map(move |position| MulticastBlock { block, position })
        })
    }

    pub fn set_copies(&mut self, mlid: Lid, ports: &[u8]) {
        let (index, positions) = (mlid.0 - Lid::FIRST_MULTICAST.0, usize::from(self.positions));
        let (block, before) = (index / MULTICAST_BLOCK, self.multicast_len() / MULTICAST_BLOCK);
        if block >= before {
            self.multicast.resize(usize::from((block + 1) * MULTICAST_BLOCK) * positions, 0);
            let added = self.multicast_blocks().filter(|added| added.block >= before);
            self.multicast_unwritten.extend(added);
        }
        for position in 0..self.positions {
            let here = ports.iter().filter(|&port| port / 16 == position);
            let mask = here.fold(0, |mask, port| mask | 1 << (port % 16));
            let entry = &mut self.multicast[usize::from(index) * positions + usize::from(position)];
            if std::mem::replace(entry, mask) != mask {
                self.multicast_unwritten.insert(MulticastBlock { block, position });
            }
        }
    }

    pub fn multicast_block(&self, MulticastBlock { block, position }: MulticastBlock) -> [u8; 64] {
        let lids = self.multicast.chunks(self.positions.into());
        let lids = lids.skip(usize::from(block * MULTICAST_BLOCK));
        table_block(lids.map(|masks| masks[usize::from(position)].to_be_bytes()))
    }
}
