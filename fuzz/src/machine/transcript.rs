//! All that a lab has been told during a boot. A new lab that is told the same ends up the same,
//! and so suits a copy of that kernel.

use std::cell::Cell;
use std::sync::{Arc, mpsc};

use lab::{BusAddr, Dma, DmaError};

/// What an access to the kernel's memory gave. A write gives no bytes.
type Answer = Result<Box<[u8]>, DmaError>;

pub(super) struct Transcript {
    /// The kernel's news and the orders, in turn.
    messages: Vec<Box<[u8]>>,
    answers: Arc<[Answer]>,
    state: State,
}

enum State {
    Writing(mpsc::Sender<Answer>, mpsc::Receiver<Answer>),
    /// With the place of the next message, which may be the end.
    Reading(usize),
}

impl Transcript {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        let state = State::Writing(sender, receiver);
        Self { messages: Vec::new(), answers: Arc::default(), state }
    }

    /// Until the first [`Self::rewind`], the card must have its memory through this.
    pub fn listen_to(&self, host: Box<dyn Dma>) -> Box<dyn Dma> {
        let State::Writing(answers, _) = &self.state else { return host };
        Box::new(Noted { host, answers: answers.clone() })
    }

    /// Takes note of a message in either direction, until the first [`Self::rewind`].
    pub fn note(&mut self, message: &[u8]) {
        if let State::Writing(..) = self.state {
            self.messages.push(message.into());
        }
    }

    /// Gives the memory that a new lab's card must have while the messages are repeated.
    pub fn rewind(&mut self) -> Box<dyn Dma> {
        if let State::Writing(_, answers) = std::mem::replace(&mut self.state, State::Reading(0)) {
            self.answers = answers.try_iter().collect();
        }
        Box::new(Repeated { answers: Arc::clone(&self.answers), next: Cell::new(0) })
    }

    /// The next message, for as long as they are being repeated.
    pub fn repeat(&mut self) -> Option<&[u8]> {
        let State::Reading(next) = &mut self.state else { return None };
        let message = self.messages.get(*next)?;
        *next += 1;
        Some(message)
    }
}

struct Noted {
    host: Box<dyn Dma>,
    answers: mpsc::Sender<Answer>,
}

impl Dma for Noted {
    fn read(&self, at: BusAddr, into: &mut [u8]) -> Result<(), DmaError> {
        let outcome = self.host.read(at, into);
        let _ = self.answers.send(outcome.map(|()| into[..].into()));
        outcome
    }

    fn write(&mut self, at: BusAddr, from: &[u8]) -> Result<(), DmaError> {
        let outcome = self.host.write(at, from);
        let _ = self.answers.send(outcome.map(|()| Box::default()));
        outcome
    }
}

struct Repeated {
    answers: Arc<[Answer]>,
    next: Cell<usize>,
}

impl Dma for Repeated {
    fn read(&self, _: BusAddr, into: &mut [u8]) -> Result<(), DmaError> {
        match self.answers.get(self.next.replace(self.next.get() + 1)) {
            Some(Ok(bytes)) if bytes.len() == into.len() => into.copy_from_slice(bytes),
            Some(Err(error)) => return Err(*error),
            _ => return Err(DmaError::NotShared),
        }
        Ok(())
    }

    fn write(&mut self, at: BusAddr, _: &[u8]) -> Result<(), DmaError> {
        self.read(at, &mut [])
    }
}
