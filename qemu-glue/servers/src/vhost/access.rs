//! One access from queue 0: copied in, checked, carried out and answered.

use lab_core::{CardId, Lab, Region};
use virtio_queue::desc::split::Descriptor;
use virtio_queue::{Queue, QueueOwnedT};
use vm_memory::{Bytes, GuestMemoryMmap};

use super::error::{MAX_ACCESS, MAX_BUFFERS, Violation};
use super::message::{BAR_FILL, BAR_READ, BAR_WRITE, CONFIG_READ, CONFIG_WRITE, Header};

/// Room for one message.
pub type Scratch = [u8; Header::LEN + MAX_ACCESS];

/// The buffers of one message, each descriptor read once.
pub struct Buffers<'a> {
    pub head: u16,
    memory: &'a GuestMemoryMmap,
    descriptors: [Option<Descriptor>; MAX_BUFFERS],
}

impl<'a> Buffers<'a> {
    pub fn pop(queue: &mut Queue, memory: &'a GuestMemoryMmap) -> Result<Option<Self>, Violation> {
        let Some(mut chain) = queue.iter(memory)?.next() else { return Ok(None) };
        let mut descriptors = [None; MAX_BUFFERS];
        descriptors.iter_mut().zip(&mut chain).for_each(|(slot, next)| *slot = Some(next));
        if descriptors[MAX_BUFFERS - 1].is_some_and(|last| last.has_next()) {
            return Err(Violation::LongChain);
        }
        Ok(Some(Self { head: chain.head_index(), memory, descriptors }))
    }

    fn each(&self, writable: bool) -> impl Iterator<Item = &Descriptor> {
        self.descriptors.iter().flatten().filter(move |it| it.is_write_only() == writable)
    }

    /// Returns how many bytes there were, up to the size of `into`.
    fn gather(&self, into: &mut [u8]) -> Result<usize, Violation> {
        let mut done = 0;
        for buffer in self.each(false) {
            let len = (buffer.len() as usize).min(into.len() - done);
            let piece = &mut into[done..done + len];
            self.memory.read_slice(piece, buffer.addr()).or(Err(Violation::OutsideMemory))?;
            done += len;
        }
        Ok(done)
    }

    /// Returns the length for the used ring.
    pub fn scatter(&self, from: &[u8]) -> Result<u32, Violation> {
        let mut done = 0;
        for buffer in self.each(true) {
            let len = (buffer.len() as usize).min(from.len() - done);
            let piece = &from[done..done + len];
            self.memory.write_slice(piece, buffer.addr()).or(Err(Violation::OutsideMemory))?;
            done += len;
        }
        need(done, from.len())?;
        Ok(u32::try_from(done).unwrap_or(u32::MAX))
    }
}

fn need(has: usize, needs: usize) -> Result<(), Violation> {
    if has < needs { Err(Violation::ShortBuffer { has, needs }) } else { Ok(()) }
}

/// Returns how many bytes it wrote to the buffers: none, unless the access was a read.
pub fn carry_out(
    buffers: &Buffers<'_>,
    scratch: &mut Scratch,
    lab: &mut Lab,
    card: CardId,
) -> Result<u32, Violation> {
    let len = buffers.gather(scratch)?;
    need(len, Header::LEN)?;
    let header = Header::parse(std::array::from_fn(|index| scratch[index]));
    let data = scratch[Header::LEN..].get_mut(..header.size as usize);
    let data = data.ok_or(Violation::LongAccess(header.size))?;
    let region = match (header.operation, header.bar) {
        (CONFIG_READ | CONFIG_WRITE, _) => Some(Region::Config),
        (_, 0) => Some(Region::Bar0),
        (_, 2) => Some(Region::Bar2),
        _ => None,
    };
    match header.operation {
        CONFIG_READ | BAR_READ => {
            match region {
                Some(region) => lab.read(card, region, header.address, data),
                None => data.fill(0xff),
            }
            return buffers.scatter(data);
        }
        CONFIG_WRITE | BAR_WRITE => need(len, Header::LEN + data.len())?,
        BAR_FILL => {
            need(len, Header::LEN + 1)?;
            data.fill(data.first().copied().unwrap_or_default());
        }
        other => return Err(Violation::UnknownOperation(other)),
    }
    if let Some(region) = region {
        lab.write(card, region, header.address, data);
    }
    Ok(0)
}
