//! What the card has to tell its surroundings.

use std::collections::VecDeque;

use ib_protocol::Diagnosis;
use ib_protocol::diagnosis::Object;
use ib_protocol::link::LinkOffer;

use crate::aftermath::Aftermath;
use crate::intercept::Activity;

/// One thing for the caller to act on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// An MSI-X vector fired.
    Msix(u16),
    /// The INTA line changed level.
    Intx(bool),
    /// A port changed what it offers its cable. With `None` it is off.
    Offer {
        /// The port's number, from 1.
        port: u8,
        /// What the port can train to.
        offer: Option<LinkOffer>,
    },
    /// Something went wrong, or is worth knowing.
    Diagnosis(Diagnosis),
    /// Something that the card's owner follows.
    Activity(Activity),
}

/// One step can fail many objects at once; past this many outputs, diagnoses are left out.
const MAX_WAITING: usize = 4096;

#[derive(Default)]
pub(crate) struct Outbox {
    waiting: VecDeque<Output>,
    pub aftermath: Aftermath,
}

impl Outbox {
    pub fn push(&mut self, output: Output) {
        self.waiting.push_back(output);
    }

    #[cold]
    pub fn tell(&mut self, activity: Activity) {
        self.push(Output::Activity(activity));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Output> {
        self.waiting.pop_front()
    }

    #[cold]
    #[allow(clippy::boxed_local, reason = "diagnoses travel boxed")]
    pub fn report(&mut self, mut diagnosis: Box<Diagnosis>) {
        self.aftermath.excuse(&mut diagnosis);
        if self.waiting.len() < MAX_WAITING {
            self.push(Output::Diagnosis(*diagnosis));
        }
    }

    /// Reports a diagnosis with `object` as its main subject.
    #[cold]
    pub fn report_on(&mut self, object: Object, mut diagnosis: Box<Diagnosis>) {
        diagnosis.objects.insert(0, object);
        self.report(diagnosis);
    }
}
