//! Passes inputs between the workers and other brokers, and gathers the workers' tallies.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use libafl::events::StdLlmpEventHook;
use libafl::monitors::NopMonitor;
use libafl_bolts::llmp::{Listener, LlmpBroker};
use libafl_bolts::tuples::tuple_list;

use super::scheduler::Candidate;
use super::shared_memory::{Pages, Unlinked};
use super::summary::{Summary, Tally};
use super::{Plan, relay};
use crate::error::{Error, Result};

const PAUSE: Duration = Duration::from_millis(25);
const BETWEEN_STATUSES: Duration = Duration::from_secs(1);

/// A worker sends a line of JSON for each tally. A line with its pages starts it; a byte stops it.
struct Worker {
    line: BufReader<UnixStream>,
    partial: Vec<u8>,
    tally: Tally,
}

pub(super) fn run(
    plan: &Plan,
    for_peers: Option<TcpListener>,
    lines: Vec<UnixStream>,
    show: &mut dyn FnMut(&Summary),
) -> Result<Summary> {
    let hook = StdLlmpEventHook::<Candidate, _>::new(NopMonitor::new())?;
    let mut memory = Unlinked::default();
    let mut broker = LlmpBroker::new(memory.clone(), tuple_list!(hook))?;
    if let Some(address) = plan.campaign.broker {
        let refuse =
            |cause| Error::BadInput(format!("cannot join the broker at {address}: {cause}"));
        let relay = relay::reach(address).map_err(|error| refuse(error.to_string()))?;
        broker.inner_mut().connect_b2b(relay).map_err(|error| refuse(error.to_string()))?;
    }
    let mut workers = Vec::new();
    for mut line in lines {
        let pages = serde_json::to_string(&Pages::register(broker.inner_mut(), &mut memory)?);
        line.write_all((pages.unwrap_or_default() + "\n").as_bytes())?;
        line.set_nonblocking(true)?;
        let (line, partial) = (BufReader::new(line), Vec::new());
        workers.push(Worker { line, partial, tally: Tally::default() });
    }
    // Last, because LibAFL's listener numbers its clients on from those that there are now.
    let address = for_peers.as_ref().map(TcpListener::local_addr).transpose()?;
    if let Some(listener) = for_peers {
        let own = relay::on_loopback()?;
        relay::admit(listener, own.local_addr()?);
        broker.inner_mut().launch_listener(Listener::Tcp(own))?;
    }

    let mut shown: Option<Instant> = None;
    loop {
        // A message that makes no sense, as from a stranger's broker, is dropped.
        if let Err(error) = broker.broker_once() {
            tracing::warn!("the broker dropped a message: {error}");
        }
        for worker in &mut workers {
            worker.listen()?;
            if plan.is_interrupted() {
                let _ = worker.line.get_ref().write(b".");
            }
        }
        let is_done = workers.iter().all(|worker| worker.tally.is_last);
        if is_done || shown.is_none_or(|shown| shown.elapsed() >= BETWEEN_STATUSES) {
            let summary = Summary::of(plan, address, workers.iter().map(|worker| &worker.tally));
            if is_done {
                return Ok(summary);
            }
            show(&summary);
            shown = Some(Instant::now());
        }
        std::thread::sleep(PAUSE);
    }
}

impl Worker {
    fn listen(&mut self) -> Result<()> {
        while !self.tally.is_last {
            match self.line.read_until(b'\n', &mut self.partial) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Ok(1..) => {
                    let line = std::mem::take(&mut self.partial);
                    let news = serde_json::from_slice::<Result<Tally>>(&line);
                    self.tally = news.map_err(|error| Error::System(error.to_string()))??;
                }
                _ => return Err(Error::System("a worker has died; the corpus is kept".into())),
            }
        }
        Ok(())
    }
}
