//! What waits for one output: a queue for each input, served in turn.

use std::collections::VecDeque;

use super::pool::{NONE, Pool};

/// A chain of packets in a [`Pool`].
#[derive(Clone, Copy)]
struct Chain {
    input: u32,
    first: u32,
    last: u32,
}

/// Only the inputs that have a packet take room, and the one whose turn it is comes first.
#[derive(Default)]
pub(crate) struct InputQueues(VecDeque<Chain>);

impl InputQueues {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// With `NONE` as its input, a packet takes a turn of its own.
    #[inline(always)]
    pub fn push<T: Copy>(&mut self, pool: &mut Pool<T>, input: u32, id: u32) {
        pool.link(id, NONE);
        if input != NONE
            && let Some(chain) = self.0.iter_mut().find(|chain| chain.input == input)
        {
            pool.link(std::mem::replace(&mut chain.last, id), id);
        } else {
            self.0.push_back(Chain { input, first: id, last: id });
        }
    }

    #[inline(always)]
    pub fn head(&self) -> Option<u32> {
        self.0.front().map(|chain| chain.first)
    }

    #[inline(always)]
    pub fn pop<T: Copy>(&mut self, pool: &Pool<T>) -> Option<u32> {
        let chain = self.0.pop_front()?;
        if chain.first != chain.last {
            self.0.push_back(Chain { first: pool.next(chain.first), ..chain });
        }
        Some(chain.first)
    }

    /// Takes packets off the front of each input's queue for as long as they are `unwanted`.
    pub fn remove<T: Copy>(&mut self, pool: &Pool<T>, unwanted: impl Fn(u32) -> bool) -> Vec<u32> {
        let mut removed = Vec::new();
        self.0.retain_mut(|chain| {
            while chain.first != NONE && unwanted(chain.first) {
                removed.push(chain.first);
                chain.first = pool.next(chain.first);
            }
            chain.first != NONE
        });
        removed
    }

    /// Each input's first packet.
    pub fn heads(&self) -> impl ExactSizeIterator<Item = u32> {
        self.0.iter().map(|chain| chain.first)
    }

    /// The packets of one input.
    pub fn of_input<T: Copy>(&self, pool: &Pool<T>, input: u32) -> impl Iterator<Item = u32> {
        let first = self.0.iter().find(|chain| chain.input == input).map(|chain| chain.first);
        std::iter::successors(first, |&id| Some(pool.next(id)).filter(|&next| next != NONE))
    }
}
