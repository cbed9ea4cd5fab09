//! The active traps, filed by what they wait for and where, so that an occasion meets no other.

use std::collections::BTreeSet;

use fabric_sim::NodeId;

use super::FaultId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Occasion {
    Command,
    Completion,
    Event,
    Interrupt,
    Register,
    Packet,
    SaRequest,
    Smp,
}

/// A trap with no node waits at all.
pub(super) type Post = (Occasion, Option<NodeId>, FaultId);

#[derive(Default)]
pub(super) struct Traps(pub BTreeSet<Post>);

impl Traps {
    fn at(&self, occasion: Occasion, node: Option<NodeId>) -> impl Iterator<Item = FaultId> {
        let posts = (occasion, node, FaultId(0))..=(occasion, node, FaultId(u64::MAX));
        self.0.range(posts).map(|post| post.2)
    }

    /// Those that wait at either node, or at all, oldest first.
    pub fn waiting(
        &self,
        occasion: Occasion,
        nodes: [Option<NodeId>; 2],
    ) -> impl Iterator<Item = FaultId> {
        let [first, second] = nodes;
        let second = second.filter(|_| second != first);
        let mut lists = [Some(None), first.map(Some), second.map(Some)]
            .map(|node| node.map(|node| self.at(occasion, node).peekable()));
        std::iter::from_fn(move || {
            let heads = lists.iter_mut().flatten().filter_map(|list| Some((*list.peek()?, list)));
            heads.min_by_key(|head| head.0)?.1.next()
        })
    }

    /// Whether one waits at this node, or with `None` whether one waits at all.
    pub fn any_at(&self, occasion: Occasion, node: Option<NodeId>) -> bool {
        self.waiting(occasion, [node, None]).next().is_some()
    }

    pub fn any(&self, occasion: Occasion) -> bool {
        self.0.range((occasion, None, FaultId(0))..).next().is_some_and(|post| post.0 == occasion)
    }
}
