//! The tags that a program expects, each with its buffer.

use ib_protocol::diagnosis::Result;
use ib_protocol::{bail, ensure};
use transport::Sge;

use super::abi::tags::{Change, ListChange, XrqContext};

pub(super) struct Tag {
    pub index: u16,
    value: u64,
    mask: u64,
    pub buffer: Option<Sge>,
    /// A message that the program has yet to see may be for this tag. Until it has seen them all,
    /// a later one must not match.
    waits: bool,
}

impl Tag {
    fn fits(&self, value: u64) -> bool {
        (self.value ^ value) & self.mask == 0
    }
}

pub(crate) struct TagList {
    /// With the counts and the next index as they are now.
    pub(super) context: XrqContext,
    tags: Vec<Tag>,
}

impl TagList {
    pub(super) fn new(context: XrqContext) -> Self {
        Self { context: context.with_next_tag(0).with_seen(0).with_unexpected(0), tags: Vec::new() }
    }

    /// Returns false for a tag that could not be removed, because it has matched.
    pub(super) fn change(&mut self, change: &ListChange, buffer: Option<Sge>) -> Result<bool> {
        let (index, size) = (change.index(), 1 << self.context.log_tags());
        let place_of = |index| self.tags.iter().position(|tag| tag.index == index);
        let mut has_succeeded = true;
        match change.change() {
            Change::APPEND => {
                let own = self.context.next_tag();
                ensure!(
                    index < size,
                    BAD_TAG_OPERATION,
                    "the list has {size} entries, and the next is to be {index}"
                );
                ensure!(
                    place_of(own).is_none(),
                    BAD_TAG_OPERATION,
                    "entry {own} is still in the list"
                );
                self.context.set_next_tag(index);
                self.tags.push(Tag {
                    index: own,
                    value: change.tag(),
                    mask: change.mask(),
                    buffer,
                    waits: true,
                });
            }
            Change::REMOVE => {
                has_succeeded = place_of(index).map(|at| self.tags.remove(at)).is_some()
            }
            Change::SYNC => {}
            other => bail!(BAD_TAG_OPERATION, "{other} is no change of a tag list"),
        }
        if change.has_count() {
            self.context.set_seen(change.seen());
        }
        if self.context.seen() == self.context.unexpected() {
            self.tags.iter_mut().for_each(|tag| tag.waits = false);
        }
        Ok(has_succeeded)
    }

    /// Takes out the oldest tag that matches.
    pub(super) fn take(&mut self, value: u64) -> Option<Tag> {
        let matches = |tag: &Tag| !tag.waits && tag.fits(value);
        Some(self.tags.remove(self.tags.iter().position(matches)?))
    }

    /// A tag that fits was appended while the message was arriving.
    pub(super) fn count_unexpected(&mut self, value: u64) {
        self.tags.iter_mut().for_each(|tag| tag.waits |= tag.fits(value));
        self.context.set_unexpected(self.context.unexpected().wrapping_add(1));
    }
}
