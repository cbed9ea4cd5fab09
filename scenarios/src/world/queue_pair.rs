//! A script's QP, with the memory that its requests use.

use std::collections::{BTreeMap, VecDeque};

use ib_protocol::Qpn;
use lab::CardId;
use lab::driver::{Cq, Qp, Region, Service};
use rhai::Position;
use serde_json::Value;

use super::buffers::Room;
use crate::stop::{Result, Stop};

pub(crate) struct QueuePair {
    pub qp: Qp,
    pub cq: Cq,
    /// The memory that the peer reads and writes.
    pub shared: Region,
    /// Holds the data of the requests that are under way.
    pub buffers: Region,
    pub memory: u32,
    /// Sends and writes of up to this many bytes have their data in the WQE.
    pub inline: u32,
    pub service: Service,
    pub port: u8,
    pub qkey: u32,
    pub pkey_index: u8,
    /// The peer's card, number and memory, once connected.
    pub peer: Option<(CardId, Qpn, Region)>,
    pub requests: Requests,
}

pub(crate) struct Request {
    /// The identifier that the script gave.
    pub id: Value,
    pub is_send: bool,
    pub offset: u32,
    pub length: u32,
    /// Where the script posted it.
    pub position: Position,
}

/// A QP's requests that are under way.
pub(crate) struct Requests {
    /// By the identifier that the card knows.
    all: BTreeMap<u64, Request>,
    sends: VecDeque<u64>,
    posted: u64,
    memory: u32,
    room: Room,
}

impl Requests {
    pub fn new(memory: u32) -> Self {
        let (all, sends) = Default::default();
        Self { all, sends, posted: 0, memory, room: Room::new(memory) }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn has_sends(&self) -> bool {
        !self.sends.is_empty()
    }

    pub fn clear(&mut self) {
        *self = Self { posted: self.posted, ..Self::new(self.memory) };
    }

    /// Finds room for a request's data. Returns the request's identifier and its offset.
    pub fn admit(
        &mut self,
        id: &Value,
        is_send: bool,
        length: u32,
        position: Position,
    ) -> Result<(u64, u64)> {
        let Some(offset) = self.room.take(length) else {
            return Err(Stop::invalid(format!(
                "the QP's requests need more than its {} bytes: take their completions, or give qp() more `memory`",
                self.memory
            )));
        };
        self.posted += 1;
        self.all.insert(self.posted, Request { id: id.clone(), is_send, offset, length, position });
        self.sends.extend(is_send.then_some(self.posted));
        Ok((self.posted, offset.into()))
    }

    /// Takes a request that has completed. Unsignaled sends before it have too.
    pub fn retire(&mut self, id: u64) -> Option<Request> {
        let request = self.remove(id)?;
        while request.is_send
            && let Some(&earlier) = self.sends.front().filter(|&&send| send <= id)
        {
            self.sends.pop_front();
            self.remove(earlier);
        }
        Some(request)
    }

    fn remove(&mut self, id: u64) -> Option<Request> {
        self.all.remove(&id).inspect(|request| self.room.give_back(request.offset, request.length))
    }
}
