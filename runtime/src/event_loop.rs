//! The lab's thread.
//!
//! It uses epoll level-triggered: a front end takes one bounded bite at a descriptor and is simply
//! called again, so a flood on one socket starves nothing, and no read is spent to find it empty.

use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use ib_protocol::Time;
use lab::Lab;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};
use rustix::io::Errno;

use crate::alarm::Alarm;
use crate::clock::Instant;
use crate::handle::Request;
use crate::lag::Lag;
use crate::{
    Capture, CaptureFormat, Error, FrontEnd, LabHandle, PacketRing, Printer, Recording, RunningLab,
    Summary, Watched, Watcher,
};

/// Packets moved between two looks at the sockets: tens of microseconds of work.
const STEPS_A_TURN: usize = 128;
/// Turns for which a due timer waits on a busy lab. The answer that would stop it may be queued.
const TIMER_GRACE_TURNS: u32 = 16;
/// On timed links: the same in rounds, and the shortest sleep. What falls due meanwhile is done in its
/// turn afterwards, so only interrupts and completions come late.
const ROUNDS_A_TURN: usize = 256;
const MIN_TIMED_SLEEP: Duration = Duration::from_micros(50);
/// A round can hold thousands of events, and guests and clients wait meanwhile.
const MAX_TIMED_TURN: Duration = Duration::from_millis(1);
const EVENTS_A_TURN: usize = 64;

/// The owner and keys of the loop's own descriptors.
const OWN: u32 = u32::MAX;
const WAKE: u32 = 0;
const ALARM: u32 = 1;

type FailureHook = Box<dyn FnOnce(&Error) + Send>;

/// What a [`Runtime`] does besides running its lab.
#[derive(Default)]
pub struct RuntimeOptions {
    /// Where to capture packets.
    pub pcap: Option<PathBuf>,
    /// Where to keep the latest packets.
    pub packets: Option<PacketRing>,
    /// Where diagnoses go.
    pub printer: Printer,
    /// Called on the lab's thread if it dies, after its front ends have closed.
    pub on_failure: Option<FailureHook>,
}

/// A lab and its front ends, ready to start.
pub struct Runtime {
    lab: Lab,
    front_ends: Vec<Box<dyn FrontEnd>>,
    epoll: Arc<OwnedFd>,
    /// The wall clock's reading when the lab's clock read `started_at`.
    started: Instant,
    started_at: Time,
    lag: Lag,
    /// On timed links: whether the lab has yet to come to the time that it last aimed at.
    is_behind: bool,
    alarm: Alarm,
    overdue_turns: u32,
    wake: Watched<Arc<OwnedFd>>,
    requests: mpsc::Receiver<Request>,
    handle: LabHandle,
    options: RuntimeOptions,
    capture: Option<Capture>,
    capture_failed: bool,
    recording: Option<Recording>,
    recording_failed: bool,
}

impl Runtime {
    /// Puts `lab` on the wall clock, from the time that it shows now.
    pub fn new(lab: Lab, options: RuntimeOptions) -> Result<Self, Error> {
        let epoll = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let watcher = Watcher { epoll: Arc::clone(&epoll), owner: OWN };
        let wake = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (sender, requests) = mpsc::channel();
        Ok(Self {
            started: Instant::now(),
            started_at: lab.now(),
            lab,
            front_ends: Vec::new(),
            epoll,
            lag: Lag::default(),
            is_behind: false,
            alarm: Alarm::new(&watcher, ALARM)?,
            overdue_turns: 0,
            wake: watcher.watch(Arc::clone(&wake), WAKE).map_err(Error::EventLoop)?,
            requests,
            handle: LabHandle { requests: sender, wake },
            options,
            capture: None,
            capture_failed: false,
            recording: None,
            recording_failed: false,
        })
    }

    /// The lab.
    pub fn lab(&mut self) -> &mut Lab {
        &mut self.lab
    }

    /// A way for other threads to reach the lab, once it runs.
    pub fn handle(&self) -> &LabHandle {
        &self.handle
    }

    /// Has the runtime open and finish the recording of its lab.
    pub fn keep(&mut self, recording: Recording) {
        self.recording = Some(recording);
    }

    /// Adds the front end that `build` makes.
    pub fn add<F: FrontEnd + 'static>(
        &mut self,
        build: impl FnOnce(Watcher, &mut Lab) -> Result<F, Error>,
    ) -> Result<(), Error> {
        let owner = u32::try_from(self.front_ends.len()).map_err(|_| Errno::NOSPC)?;
        let front_end = build(Watcher { epoll: Arc::clone(&self.epoll), owner }, &mut self.lab)?;
        self.front_ends.push(Box::new(front_end));
        Ok(())
    }

    /// Starts the lab's thread. Only now are the capture and the recording made, so that a lab that
    /// could not get its sockets spoils no other lab's.
    pub fn spawn(mut self) -> Result<RunningLab, Error> {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let start = since_1970.saturating_sub(self.started_at - Time::ZERO);
        let start = start.saturating_sub(self.started.elapsed());
        self.recording.iter_mut().try_for_each(|recording| recording.open(start))?;
        if let Some(path) = &self.options.pcap {
            let capture = Capture::create(path, CaptureFormat::of(&self.lab), start)?;
            capture.tap(&mut self.lab);
            self.capture = Some(capture);
        }
        if let Some(ring) = self.options.packets.clone() {
            ring.set_up(CaptureFormat::of(&self.lab), start);
            // A lab has one tap.
            let capture = self.capture.clone();
            self.lab.set_tap(move |now, layer, packet| {
                ring.record(now, layer, packet);
                capture.iter().for_each(|capture| capture.record(now, layer, packet));
            });
        }
        let (handle, on_failure) = (self.handle.clone(), self.options.on_failure.take());
        let thread = std::thread::Builder::new().name("lab".into()).spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| self.run()))
                .unwrap_or_else(|panic| Err(Error::from_panic(&*panic)));
            let captured = self.capture.as_ref().map_or(Ok(()), Capture::finish);
            let recorded = self.recording.as_mut().map_or(Ok(()), Recording::finish);
            drop(self);
            if let (Err(error), Some(on_failure)) = (&outcome, on_failure) {
                on_failure(error);
            }
            outcome.and_then(|summary| captured.and(recorded).map(|()| summary))
        });
        Ok(RunningLab { handle, thread: Some(thread.map_err(Error::EventLoop)?) })
    }

    /// Takes one turn on the caller's thread, with no wait, and says whether any input was ready.
    pub fn step(&mut self) -> Result<bool, Error> {
        let at_once = Timespec::default();
        let mut loop_itself = [PollFd::new(&*self.epoll, PollFlags::IN)];
        let is_ready = rustix::io::retry_on_intr(|| poll(&mut loop_itself, Some(&at_once)))? > 0;
        let _ = self.handle_events(Some(at_once))?;
        self.take_turn();
        Ok(is_ready)
    }

    fn run(&mut self) -> Result<Summary, Error> {
        loop {
            self.take_turn();
            let timeout = self.prepare_to_wait()?;
            if self.handle_events(timeout)?.is_break() {
                self.front_ends.iter_mut().for_each(|front_end| front_end.stopping(&mut self.lab));
                self.options.printer.catch_up(&mut self.lab);
                return Ok(Summary::of(&self.lab));
            }
        }
    }

    fn wall_time(&self) -> Time {
        self.started_at + self.started.elapsed()
    }

    /// Runs timed links towards the wall clock.
    fn catch_up(&mut self, slowdown: u32) {
        let begun = self.wall_time();
        let (target, mut wall) = (self.lag.target(begun), begun);
        for _ in 0..ROUNDS_A_TURN {
            self.is_behind = !self.lab.catch_up(target, 1);
            wall = self.wall_time();
            if !self.is_behind || wall - begun >= MAX_TIMED_TURN {
                break;
            }
        }
        let lost =
            if self.is_behind { self.lag.give_up(wall, self.lab.now()) } else { Duration::ZERO };
        // An SM's long sweep also holds the clock up, and misleads nobody.
        if !lost.is_zero()
            && (self.lab.carries_packets() || self.lab.fabric().unfinished_flows() > 0)
            && let Some(diagnosis) = self.lag.report(wall, lost, slowdown)
        {
            self.lab.diagnose(None, diagnosis);
        }
    }

    fn slowdown(&self) -> Option<u32> {
        self.lab.fabric().timing().map(|timing| timing.slowdown)
    }

    /// On instant links, the cards wait for a front end that is full.
    fn held_until(&self) -> Option<Time> {
        let until = self.front_ends.iter().filter_map(|front_end| front_end.holds_up_until()).max();
        until.filter(|&until| until > self.lab.now() && !self.lab.is_timed())
    }

    fn move_packets(&mut self) {
        if self.held_until().is_some() {
            return;
        }
        self.lab.step(STEPS_A_TURN);
        if self.lab.next_deadline().is_some_and(|deadline| deadline <= self.lab.now()) {
            self.overdue_turns += 1;
            if !self.lab.is_busy() || self.overdue_turns > TIMER_GRACE_TURNS {
                self.overdue_turns = 0;
                self.lab.handle_timeout();
            }
        }
    }

    fn take_turn(&mut self) {
        match self.slowdown() {
            Some(slowdown) => self.catch_up(slowdown),
            None => self.move_packets(),
        }
        while let Some(card) = self.lab.poll_interrupted_card() {
            for front_end in &mut self.front_ends {
                front_end.interrupted(card, &mut self.lab);
            }
        }
        for front_end in &mut self.front_ends {
            front_end.after_turn(&mut self.lab);
        }
        let is_held = self.held_until().is_some();
        for front_end in &mut self.front_ends {
            front_end.before_wait(&mut self.lab, is_held);
        }
        self.options.printer.catch_up(&mut self.lab);
    }

    /// Returns the time-out for epoll: zero while there is work, else none, with the alarm set.
    fn prepare_to_wait(&mut self) -> Result<Option<Timespec>, Error> {
        if self.lab.is_frozen() {
            return Ok(None);
        } else if let Some(until) = self.held_until() {
            self.alarm.ring_by(until, || self.started_at + self.started.elapsed())?;
            return Ok(None);
        } else if self.lab.is_busy() || self.lab.has_interrupted_card() || self.is_behind {
            return Ok(Some(Timespec::default()));
        }
        self.flush_capture();
        self.check_recording();
        let deadlines = self.front_ends.iter().map(|front_end| front_end.next_deadline());
        if let Some(deadline) = deadlines.fold(self.lab.next_deadline(), Time::earliest) {
            let soonest = self.slowdown().map_or(Time::ZERO, |_| self.lab.now() + MIN_TIMED_SLEEP);
            let now = || self.lag.target(self.started_at + self.started.elapsed());
            self.alarm.ring_by(deadline.max(soonest), now)?;
        }
        Ok(None)
    }

    /// A capture that fails takes no guest's card away. It fails the lab at the end.
    fn flush_capture(&mut self) {
        if !self.capture_failed
            && let Some(Err(error)) = self.capture.as_ref().map(Capture::flush)
        {
            self.capture_failed = true;
            self.options.printer.line(format_args!("{error}; the lab runs on without it"));
        }
    }

    /// Nor does a recording.
    fn check_recording(&mut self) {
        if !self.recording_failed
            && let Some(Err(error)) = self.recording.as_ref().map(Recording::check)
        {
            self.recording_failed = true;
            self.options.printer.line(format_args!("{error}; the lab runs on without it"));
        }
    }

    fn handle_events(&mut self, timeout: Option<Timespec>) -> Result<ControlFlow<()>, Error> {
        let mut space = [MaybeUninit::uninit(); EVENTS_A_TURN];
        let events = match epoll::wait(&*self.epoll, &mut space, timeout.as_ref()) {
            Ok((events, _)) => events,
            Err(Errno::INTR) => &mut [],
            Err(errno) => return Err(errno.into()),
        };
        match self.slowdown() {
            Some(slowdown) => self.catch_up(slowdown),
            None => self.lab.set_time(self.wall_time()),
        }
        let mut flow = ControlFlow::Continue(());
        for event in events {
            match Watcher::decode(event.data) {
                (OWN, WAKE) => flow = self.handle_requests(),
                (OWN, _) => self.alarm.silence(),
                (owner, key) => self.front_ends[owner as usize].ready(key, &mut self.lab),
            }
        }
        Ok(flow)
    }

    fn handle_requests(&mut self) -> ControlFlow<()> {
        let _ = rustix::io::read(&**self.wake, &mut [0; 8]);
        // Callers wait for their results, so this ends; what comes meanwhile wakes us again.
        for request in self.requests.try_iter().collect::<Vec<_>>() {
            match request {
                Request::Call(work) => work(&mut self.lab),
                Request::Stop => return ControlFlow::Break(()),
            }
        }
        ControlFlow::Continue(())
    }
}
