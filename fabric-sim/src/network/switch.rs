//! A switch's forwarding tables, and the SMPs that read and write them (IBA 14.2.5, 18.2.4).

use ib_protocol::Lid;
use ib_protocol::mad::{Attribute, Mad, Method, Status, SwitchInfo, table_block};

/// The linear table's entry for a LID with no route.
pub(crate) const NO_PORT: u8 = 0xff;
/// LIDs in a block of the linear table.
pub(crate) const LINEAR_BLOCK: usize = 64;
/// LIDs in a block of the multicast table.
pub(crate) const MULTICAST_BLOCK: u16 = 32;

const LINEAR_CAP: u16 = Lid::FIRST_MULTICAST.0;
/// How many groups a switch holds.
pub(crate) const MAX_GROUPS: u16 = 4096;

/// Which part of a multicast table one SMP holds: 32 LIDs, with a mask of 16 ports for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MulticastBlock {
    pub block: u16,
    pub position: u8,
}

impl MulticastBlock {
    pub fn from_modifier(modifier: u32) -> Self {
        Self { block: (modifier & 0x1ff) as u16, position: (modifier >> 28) as u8 }
    }

    pub fn modifier(self) -> u32 {
        u32::from(self.position) << 28 | u32::from(self.block)
    }

    /// How many masks of 16 it takes to cover port 0 and `ports` more.
    pub fn positions(ports: u8) -> u8 {
        ports / 16 + 1
    }
}

pub(crate) struct Switch {
    pub info: SwitchInfo,
    /// As far as it has been written.
    linear: Vec<u8>,
    /// `positions` masks for each LID, as far as they have been written.
    multicast: Vec<u16>,
    positions: u8,
    /// The last multicast packet that passed.
    pub last_flood: u64,
}

impl Switch {
    pub fn new(ports: u8, enhanced_port0: bool) -> Self {
        let info = SwitchInfo::default()
            .with_linear_cap(LINEAR_CAP)
            .with_multicast_cap(MAX_GROUPS)
            .with_life_time(18)
            .with_optimized_sl_to_vl(1)
            .with_enforcement_cap(ib_protocol::agent::NodeSpec::SWITCH_PORT_PKEYS)
            .with_can_enforce_inbound(true)
            .with_can_enforce_outbound(true)
            .with_enhanced_port0(enhanced_port0);
        let positions = MulticastBlock::positions(ports);
        Self { info, linear: Vec::new(), multicast: Vec::new(), positions, last_flood: 0 }
    }

    #[inline]
    pub fn route(&self, lid: Lid) -> u8 {
        let entry = self.linear.get(usize::from(lid.0)).filter(|_| lid <= self.info.linear_top());
        entry.copied().unwrap_or(NO_PORT)
    }

    /// The linear table, up to its top.
    pub fn routes(&self) -> &[u8] {
        &self.linear[..self.linear.len().min(usize::from(self.info.linear_top().0) + 1)]
    }

    /// The ports that a multicast LID is copied to.
    pub fn copies(&self, lid: Lid) -> impl Iterator<Item = u8> {
        let (top, positions) = (self.info.multicast_top(), usize::from(self.positions));
        let start = usize::from(lid.0 - Lid::FIRST_MULTICAST.0) * positions;
        let masks =
            self.multicast.get(start..start + positions).filter(|_| top.0 == 0 || lid <= top);
        masks.into_iter().flatten().zip(0u8..).flat_map(|(&mask, position)| {
            (0..16).filter(move |bit| mask >> bit & 1 != 0).map(move |bit| position * 16 + bit)
        })
    }

    /// Answers a Get or Set of an attribute that only switches have.
    pub fn serve(&mut self, request: &Mad, answer: &mut Mad) -> Result<(), Status> {
        let new = (request.method() == Method::SET).then(|| request.smp_data());
        match request.attribute() {
            Attribute::SWITCH_INFO => {
                let outcome = new.map_or(Ok(()), |_| self.set_info(&request.data()));
                answer.set_data(&self.info);
                return outcome;
            }
            Attribute::LINEAR_FORWARDING_TABLE => {
                answer.set_smp_data(self.linear_block(request.modifier(), new)?);
            }
            Attribute::MULTICAST_FORWARDING_TABLE => {
                let block = MulticastBlock::from_modifier(request.modifier());
                answer.set_smp_data(self.multicast_block(block, new)?);
            }
            _ => return Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
        Ok(())
    }

    fn set_info(&mut self, new: &SwitchInfo) -> Result<(), Status> {
        if new.linear_top().0 >= LINEAR_CAP {
            return Err(Status::INVALID_VALUE);
        }
        let info = &mut self.info;
        info.set_linear_top(new.linear_top());
        info.set_multicast_top(new.multicast_top());
        info.set_default_port(new.default_port());
        info.set_default_multicast_primary(new.default_multicast_primary());
        info.set_default_multicast_other(new.default_multicast_other());
        info.set_life_time(new.life_time());
        // Writing a one clears it.
        info.set_port_state_change(info.port_state_change() && !new.port_state_change());
        let needed = (usize::from(new.linear_top().0) + 1).next_multiple_of(LINEAR_BLOCK);
        self.linear.reserve_exact(needed.saturating_sub(self.linear.len()));
        Ok(())
    }

    fn linear_block(&mut self, block: u32, new: Option<[u8; 64]>) -> Result<[u8; 64], Status> {
        let start = (block as usize).saturating_mul(LINEAR_BLOCK);
        if start >= LINEAR_CAP.into() {
            return Err(Status::INVALID_VALUE);
        }
        let range = start..start + LINEAR_BLOCK;
        if let Some(new) = new {
            self.linear.resize(self.linear.len().max(range.end), NO_PORT);
            self.linear[range.clone()].copy_from_slice(&new);
        }
        Ok(self.linear.get(range).and_then(|block| block.try_into().ok()).unwrap_or([NO_PORT; 64]))
    }

    fn multicast_block(
        &mut self,
        MulticastBlock { block, position }: MulticastBlock,
        new: Option<[u8; 64]>,
    ) -> Result<[u8; 64], Status> {
        if block >= MAX_GROUPS / MULTICAST_BLOCK || position >= self.positions {
            return Err(Status::INVALID_VALUE);
        }
        let (first, positions) =
            (usize::from(block * MULTICAST_BLOCK), usize::from(self.positions));
        let indexes = (first..).map(|lid| lid * positions + usize::from(position));
        if let Some(new) = new {
            let end = (first + usize::from(MULTICAST_BLOCK)) * positions;
            self.multicast.resize(self.multicast.len().max(end), 0);
            for (index, &mask) in indexes.clone().zip(new.as_chunks().0) {
                self.multicast[index] = u16::from_be_bytes(mask);
            }
        }
        let masks = indexes.map(|index| self.multicast.get(index).copied().unwrap_or(0));
        Ok(table_block(masks.map(u16::to_be_bytes)))
    }
}
