//! A script's QP, with the memory that its requests use.

use std::collections::BTreeMap;

use lab::CardId;
use lab::driver::{Cq, Qp, Region, Service};
use serde_json::Value;

use crate::stop::{Result, Stop};

const ALIGNMENT: u32 = 8;

pub(crate) struct QueuePair {
    pub qp: Qp,
    pub cq: Cq,
    /// The memory that the peer reads and writes.
    pub shared: Region,
    /// Holds the data of the requests that are under way.
    pub buffers: Region,
    pub memory: u32,
    pub service: Service,
    pub port: u8,
    pub qkey: u32,
    pub pkey_index: u8,
    /// The peer's card and memory, once connected.
    pub peer: Option<(CardId, Region)>,
    /// By the identifier that the card knows.
    pub requests: BTreeMap<u64, Request>,
    pub posted: u64,
}

pub(crate) struct Request {
    /// The identifier that the script gave.
    pub id: Value,
    pub is_send: bool,
    pub offset: u32,
    pub length: u32,
}

impl QueuePair {
    /// Finds room for a request's data. Returns the request's identifier and its offset.
    pub fn admit(&mut self, id: Value, is_send: bool, length: u32) -> Result<(u64, u64)> {
        let mut taken: Vec<_> = self.requests.values().map(|r| (r.offset, r.length)).collect();
        taken.sort_unstable();
        let mut offset = 0_u32;
        for (start, size) in taken {
            if start >= offset.saturating_add(length) {
                break;
            }
            offset = offset.max((start + size).next_multiple_of(ALIGNMENT));
        }
        if offset.saturating_add(length) > self.memory {
            return Err(Stop::invalid(format!(
                "the QP's requests need more than its {} bytes: take their completions, or give qp() more `memory`",
                self.memory
            )));
        }
        self.posted += 1;
        self.requests.insert(self.posted, Request { id, is_send, offset, length });
        Ok((self.posted, offset.into()))
    }

    /// Takes a request that has completed. Unsignaled sends before it have too.
    pub fn retire(&mut self, id: u64) -> Option<Request> {
        let request = self.requests.remove(&id)?;
        if request.is_send {
            self.requests.retain(|&other, earlier| other > id || !earlier.is_send);
        }
        Some(request)
    }
}
