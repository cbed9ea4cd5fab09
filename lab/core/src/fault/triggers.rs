//! The active triggers, filed by what they wait for and where, so that an occasion meets no other.

use std::collections::VecDeque;

use fabric_sim::NodeId;
use rustc_hash::FxHashMap;

use super::FaultId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// A trigger with no node waits at all.
pub(super) type Post = (Occasion, Option<NodeId>);

/// Triggers with one aim and no other between them, oldest first. An occasion that is not yet due for
/// any of them costs one count, however many they are.
struct Run {
    aim: u64,
    /// The occasions that all have let pass.
    passed: u64,
    members: VecDeque<Member>,
}

struct Member {
    id: FaultId,
    /// It is asked once `passed` has reached this.
    due: u64,
    /// No more than the `due` of this member and of each younger one.
    earliest: u64,
}

/// What a trigger is asked about an occasion.
pub(super) enum Question {
    IsAimedAtIt,
    Fires,
}

#[derive(Default)]
pub(super) struct Triggers {
    posts: FxHashMap<Post, VecDeque<Run>>,
    counts: [usize; Occasion::Smp as usize + 1],
    /// The trigger that was set last. Only its run can grow without a change of order.
    latest: Option<FaultId>,
}

impl Run {
    fn first(&self) -> FaultId {
        self.members[0].id
    }

    fn offer(&mut self, ask: &mut impl FnMut(FaultId, Question) -> bool) -> Option<FaultId> {
        if !ask(self.first(), Question::IsAimedAtIt) {
            return None;
        }
        let passed = self.passed;
        let mut candidates = self.members.iter().take_while(|it| it.earliest <= passed);
        let Some(taker) = candidates.position(|it| it.due <= passed && ask(it.id, Question::Fires))
        else {
            self.passed += 1;
            return None;
        };
        // Only the older ones have let this occasion pass.
        for member in self.members.range_mut(..taker) {
            member.due = member.due.saturating_sub(1);
            member.earliest = member.earliest.saturating_sub(1);
        }
        Some(self.members[taker].id)
    }
}

impl Triggers {
    /// Sets a trigger that lets `skip` occasions pass. Those with one `aim` match the same occasions.
    pub fn set(&mut self, post: Post, id: FaultId, aim: u64, skip: u64) {
        let runs = self.posts.entry(post).or_default();
        let latest = self.latest.replace(id).filter(|latest| latest.0 + 1 == id.0);
        let place = runs.partition_point(|run| run.first() < id);
        let joins = |run: &Run| run.aim == aim && run.members.back().map(|it| it.id) == latest;
        if !runs.back().is_some_and(|run| place == runs.len() && joins(run)) {
            runs.insert(place, Run { aim, passed: 0, members: VecDeque::new() });
        }
        let last = runs.len() - 1;
        let run = &mut runs[place.min(last)];
        let due = run.passed.saturating_add(skip);
        let older = run.members.iter_mut().rev().take_while(|it| it.earliest > due);
        older.for_each(|member| member.earliest = due);
        run.members.push_back(Member { id, due, earliest: due });
        self.counts[post.0 as usize] += 1;
    }

    /// Says whether the trigger was set.
    pub fn remove(&mut self, post: Post, id: FaultId) -> bool {
        let Some(runs) = self.posts.get_mut(&post) else { return false };
        let Some(place) = runs.partition_point(|run| run.first() <= id).checked_sub(1) else {
            return false;
        };
        let members = &mut runs[place].members;
        let Ok(member) = members.binary_search_by_key(&id, |it| it.id) else { return false };
        members.remove(member);
        if members.is_empty() {
            runs.remove(place);
        }
        self.counts[post.0 as usize] -= 1;
        true
    }

    /// Offers an occasion to those that wait at either node, or at all, oldest first. Gives the one
    /// that fires.
    pub fn offer(
        &mut self,
        occasion: Occasion,
        [first, second]: [Option<NodeId>; 2],
        mut ask: impl FnMut(FaultId, Question) -> bool,
    ) -> Option<FaultId> {
        let nodes = [Some(None), first.map(Some), second.filter(|_| second != first).map(Some)];
        let (mut places, mut asked) = ([0; 3], None);
        loop {
            let head = |list: usize| {
                let run = self.posts.get(&(occasion, nodes[list]?))?.get(places[list])?;
                Some((run.first(), list))
            };
            let (id, list) = (0..nodes.len()).filter_map(head).min()?;
            let run = &mut self.posts.get_mut(&(occasion, nodes[list]?))?[places[list]];
            places[list] += 1;
            // One that waits at both nodes is in two lists.
            if asked.replace(id) != Some(id)
                && let Some(taker) = run.offer(&mut ask)
            {
                return Some(taker);
            }
        }
    }

    /// Whether one waits at this node, or with `None` whether one waits at all.
    pub fn any_at(&self, occasion: Occasion, node: Option<NodeId>) -> bool {
        let has = |node| self.posts.get(&(occasion, node)).is_some_and(|runs| !runs.is_empty());
        self.any(occasion) && (has(None) || has(node))
    }

    pub fn any(&self, occasion: Occasion) -> bool {
        self.counts[occasion as usize] > 0
    }
}
