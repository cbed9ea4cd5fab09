//! The kinds of message in random traffic. The soak uses them too.

use lab::driver::{Slice, Work};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Send,
    Write,
    WriteImmediate,
    Read,
    Add,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Send, Self::Write, Self::WriteImmediate, Self::Read, Self::Add];

    pub fn takes_receive(self) -> bool {
        matches!(self, Self::Send | Self::WriteImmediate)
    }

    /// The request, with `index` as its identifier and any immediate data. Adds go to `counter`.
    pub fn work(self, index: u32, here: Slice, there: Slice, counter: Slice) -> Work {
        let work = match self {
            Self::Send => Work::send(&[here]).immediate(index),
            Self::Write => Work::write(&[here], there),
            Self::WriteImmediate => Work::write(&[here], there).immediate(index),
            Self::Read => Work::read(&[here], there),
            Self::Add => Work::fetch_add(Slice::new(here.address, 8, here.key), counter, 1),
        };
        work.id(index.into())
    }
}
