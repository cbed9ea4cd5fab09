//! Reaching a running lab from other threads.

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use lab::Lab;

use crate::{Error, Summary};

pub(crate) enum Request {
    Call(Box<dyn FnOnce(&mut Lab) + Send>),
    Stop,
}

/// A way to run code on a lab's thread.
#[derive(Clone, Debug)]
pub struct LabHandle {
    pub(crate) requests: mpsc::Sender<Request>,
    pub(crate) wake: Arc<OwnedFd>,
}

impl LabHandle {
    /// Runs `work` between two turns of the lab, and waits for its result. Every card waits too.
    pub fn call<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Lab) -> R + Send + 'static,
    ) -> Result<R, Error> {
        let (reply, result) = mpsc::sync_channel(1);
        self.send(Request::Call(Box::new(move |lab| _ = reply.send(work(lab)))));
        result.recv().map_err(|_| Error::Stopped)
    }

    fn send(&self, request: Request) {
        if self.requests.send(request).is_ok() {
            // It fails only when the count is full, and then the lab is awake anyway.
            let _ = rustix::io::write(&*self.wake, &1_u64.to_ne_bytes());
        }
    }
}

/// A lab on its own thread. Dropping this stops it.
#[derive(Debug)]
pub struct RunningLab {
    pub(crate) handle: LabHandle,
    pub(crate) thread: Option<JoinHandle<Result<Summary, Error>>>,
}

impl RunningLab {
    /// A way to run code on the lab.
    pub fn handle(&self) -> &LabHandle {
        &self.handle
    }

    /// Stops the lab, closes its front ends and completes its capture.
    pub fn finish(mut self) -> Result<Summary, Error> {
        self.stop()
    }

    fn stop(&mut self) -> Result<Summary, Error> {
        self.handle.send(Request::Stop);
        let thread = self.thread.take().ok_or(Error::Stopped)?;
        thread.join().unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
    }
}

impl Drop for RunningLab {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
