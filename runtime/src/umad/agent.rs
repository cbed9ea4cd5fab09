//! A registered agent: its sends that wait for something, and the transfers that it is receiving.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use ib_protocol::Time;
use ib_protocol::mad::sa::{RmppType, SaMad};
use ib_protocol::mad::{Address, Class, Mad};
use rustix::io::Errno;

use super::abi::{Header, Native, Registration};
use super::protocol::MAX_MESSAGE;
use super::rmpp::{self, Receiver, Sender, status};

/// OpenSM has 1,000 open.
const MAX_SENDS: usize = 65_536;
/// Past this many transfers, a new one pushes an old one out.
const MAX_RECEPTIONS: usize = 256;
/// The longest wait for an RMPP acknowledgement, and for a transfer's next segment, as in Linux.
const ACK_WAIT: Duration = Duration::from_secs(2);
const SEGMENT_WAIT: Duration = Duration::from_secs(40);
/// A send that is handed back has only its common header.
const COMMON_HEADER_LEN: usize = 24;
const BASEBOARD_CLASS: Class = Class(0x05);

/// The time of a call to an agent, and what the agent wants done afterwards.
pub struct Context {
    pub now: Time,
    pub packets: Vec<(Mad, Address)>,
    /// For the program to read.
    pub messages: Vec<(Header, Vec<u8>)>,
}

impl Context {
    /// Gives a send back to the program, with the cause of its failure.
    pub fn hand_back(&mut self, header: Header, mad: &Mad, errno: Errno) {
        let status = Native(errno.raw_os_error().unsigned_abs());
        self.messages.push((header.with_status(status), mad.0[..COMMON_HEADER_LEN].to_vec()));
    }
}

/// Why a send is handed back at once.
pub struct Refusal(pub Errno, pub String);

pub fn is_answer(mad: &Mad) -> bool {
    mad.method().is_response() || (mad.class() == BASEBOARD_CLASS && mad.modifier() & 1 != 0)
}

/// Tells one transaction from another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    tid: u64,
    class: u8,
    /// The LID and QP that chose the transaction ID, unless this agent did.
    requester: Option<(u16, u32)>,
}

impl Key {
    fn sent(mad: &Mad, to: &Address) -> Self {
        let requester = is_answer(mad).then_some((to.dlid.0, to.dest_qp.0));
        Self { tid: mad.tid(), class: mad.class().0, requester }
    }

    fn received(mad: &Mad, from: &Address) -> Self {
        let requester = (!is_answer(mad)).then_some((from.slid.0, from.source_qp.0));
        Self { tid: mad.tid(), class: mad.class().0, requester }
    }
}

/// A send that waits for an answer, or for its segments to be acknowledged.
struct Pending {
    header: Header,
    mad: Mad,
    to: Address,
    transfer: Option<Sender>,
    retries_left: u32,
    deadline: Time,
}

impl Pending {
    fn timeout(&self) -> Duration {
        Duration::from_millis(self.header.timeout_ms().0.into())
    }

    /// How long it waits before its next step.
    fn wait(&self) -> Duration {
        let timeout = self.timeout();
        match &self.transfer {
            Some(transfer) if transfer.can_send() => Duration::ZERO,
            Some(_) if timeout.is_zero() => ACK_WAIT,
            Some(_) => timeout.min(ACK_WAIT),
            // Programs wait just as long in `poll`, and their clock starts before the lab's. They
            // try again only if the send is back by then.
            None if self.retries_left == 0 => timeout - (timeout / 16).min(ACK_WAIT / 32),
            None => timeout,
        }
    }

    fn transmit(&mut self, cx: &mut Context) {
        match &mut self.transfer {
            Some(transfer) => {
                cx.packets.extend(transfer.take_segments().map(|mad| (mad, self.to)));
            }
            None => cx.packets.push((self.mad, self.to)),
        }
    }
}

struct Reception {
    key: Key,
    receiver: Receiver,
    forgotten_at: Time,
}

pub struct Agent {
    pub registration: Registration,
    /// The upper half of its requests' transaction IDs, by which their answers find it.
    pub tid_half: u32,
    sends: BTreeMap<Key, Pending>,
    deadlines: BTreeSet<(Time, Key)>,
    /// The data in `sends`.
    bytes_to_send: usize,
    /// Oldest first. One that is done stays, in case its last acknowledgement was lost.
    receptions: VecDeque<Reception>,
}

impl Agent {
    pub fn new(registration: Registration, tid_half: u32) -> Self {
        let (sends, deadlines, receptions) = Default::default();
        Self { registration, tid_half, sends, deadlines, bytes_to_send: 0, receptions }
    }

    /// Sends `bytes`, of which `mad` is the start.
    pub fn send(
        &mut self,
        header: Header,
        (mut mad, bytes): (Mad, &[u8]),
        to: Address,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let offset = rmpp::offset_if_active(&mad).filter(|_| self.registration.has_rmpp);
        if offset.is_none() && bytes.len() > Mad::LEN {
            let cause = format!("it has {} bytes, and no RMPP", bytes.len());
            return Err(Refusal(Errno::INVAL, cause));
        }
        if !is_answer(&mad) {
            mad.set_tid(u64::from(self.tid_half) << 32 | mad.tid() & u64::from(u32::MAX));
        }
        let key = Key::sent(&mad, &to);
        if key.requester.is_none() {
            self.receptions.retain(|reception| reception.key != key);
        }
        if offset.is_none() && header.timeout_ms() == Native(0) {
            cx.packets.push((mad, to));
            return Ok(());
        }
        match self.sends.get(&key) {
            // A server answers a request that came again, while its first answer is on the way.
            Some(earlier) if key.requester.is_some() && earlier.transfer.is_some() => return Ok(()),
            Some(_) if key.requester.is_none() && !self.registration.does_own_rmpp => {
                let cause = "a request with its transaction ID is still open".to_owned();
                return Err(Refusal(Errno::INVAL, cause));
            }
            _ => drop(self.remove(key)),
        }
        if self.sends.len() == MAX_SENDS || self.bytes_to_send + bytes.len() > MAX_MESSAGE {
            let (count, size) = (self.sends.len(), self.bytes_to_send);
            let cause = format!("{count} sends with {size} bytes of data are still open");
            return Err(Refusal(Errno::NOMEM, cause));
        }
        let data = |offset: usize| bytes.get(offset..).unwrap_or_default().to_vec();
        let transfer = offset.map(|offset| Sender::new(&mad, offset, data(offset)));
        let retries_left = header.retries().0;
        let mut pending = Pending { header, mad, to, transfer, retries_left, deadline: cx.now };
        pending.transmit(cx);
        self.wait(key, pending, cx.now);
        Ok(())
    }

    fn wait(&mut self, key: Key, mut pending: Pending, now: Time) {
        pending.deadline = now + pending.wait();
        self.insert(key, pending);
    }

    fn insert(&mut self, key: Key, pending: Pending) {
        self.bytes_to_send += pending.transfer.as_ref().map_or(0, Sender::len);
        self.deadlines.insert((pending.deadline, key));
        self.sends.insert(key, pending);
    }

    fn remove(&mut self, key: Key) -> Option<Pending> {
        let pending = self.sends.remove(&key)?;
        self.bytes_to_send -= pending.transfer.as_ref().map_or(0, Sender::len);
        self.deadlines.remove(&(pending.deadline, key));
        Some(pending)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// Acts once on each send whose deadline is `due` or earlier.
    pub fn handle_timeout(&mut self, due: Time, cx: &mut Context) {
        let overdue = self.deadlines.iter().take_while(|(deadline, _)| *deadline <= due);
        for (_, key) in overdue.copied().collect::<Vec<_>>() {
            let Some(mut pending) = self.remove(key) else { continue };
            if !pending.transfer.as_ref().is_some_and(Sender::can_send) {
                let Some(left) = pending.retries_left.checked_sub(1) else {
                    cx.hand_back(pending.header, &pending.mad, Errno::TIMEDOUT);
                    continue;
                };
                pending.retries_left = left;
                pending.transfer.iter_mut().for_each(Sender::rewind);
            }
            // To ask again would restart an answer that has begun to arrive.
            if key.requester.is_some() || self.receptions.iter().all(|other| other.key != key) {
                pending.transmit(cx);
            }
            self.wait(key, pending, cx.now);
        }
    }

    /// Takes a MAD from the wire. `header` describes where it came `from`.
    pub fn receive(&mut self, mad: &Mad, header: Header, from: Address, cx: &mut Context) {
        let (key, offset) = (Key::received(mad, &from), rmpp::offset_if_active(mad));
        let whole = match offset.filter(|_| self.registration.has_rmpp) {
            None => Some(mad.0.to_vec()),
            Some(offset) => {
                let back = from.reversed();
                let outcome = self.take_rmpp(key, (SaMad(mad.0), offset), back, cx);
                outcome.unwrap_or_else(|status| {
                    cx.packets.push((rmpp::refusal(mad, status), back));
                    self.abandon(key, cx.now);
                    None
                })
            }
        };
        let Some(whole) = whole else { return };
        let is_own_segment = offset.is_some() && self.registration.does_own_rmpp;
        if key.requester.is_some() || self.remove(key).is_some() || is_own_segment {
            cx.messages.push((header, whole));
        }
    }

    /// Returns the whole MAD once it is there, or why the transfer must end.
    fn take_rmpp(
        &mut self,
        key: Key,
        (packet, offset): (SaMad, usize),
        back: Address,
        cx: &mut Context,
    ) -> Result<Option<Vec<u8>>, u8> {
        match packet.rmpp_type() {
            RmppType::STOP | RmppType::ABORT => self.abandon(key, cx.now),
            _ if packet.rmpp_version() != rmpp::VERSION => return Err(status::UNSUPPORTED_VERSION),
            RmppType::ACK => self.take_ack(key, &packet, cx)?,
            RmppType::DATA => {
                let progress = self.reception(key, &packet, offset, cx.now)?.take(&packet);
                cx.packets.extend(progress.acknowledgement.map(|ack| (ack, back)));
                // However long an answer is, it is not late while it keeps coming.
                if progress.has_moved
                    && key.requester.is_none()
                    && let Some(request) = self.remove(key)
                {
                    self.wait(key, Pending { transfer: None, ..request }, cx.now);
                }
                return Ok(progress.whole);
            }
            _ => return Err(status::BAD_TYPE),
        }
        Ok(None)
    }

    fn take_ack(&mut self, key: Key, ack: &SaMad, cx: &mut Context) -> Result<(), u8> {
        let transfer = self.sends.get_mut(&key).and_then(|pending| pending.transfer.as_mut());
        let Some(transfer) = transfer else { return Ok(()) };
        let has_moved = transfer.take_acknowledgement(ack)?;
        let (is_done, is_news) = (transfer.is_done(), has_moved || transfer.can_send());
        let Some(mut pending) = is_news.then(|| self.remove(key)).flatten() else { return Ok(()) };
        if !is_done {
            if has_moved {
                pending.retries_left = pending.header.retries().0;
            }
            pending.transmit(cx);
            self.wait(key, pending, cx.now);
        } else if !pending.timeout().is_zero() {
            // This turns the transfer round, for the answer.
            cx.packets.push((rmpp::acknowledgement(&ack.mad(), 0, 1), pending.to));
            self.wait(key, Pending { transfer: None, retries_left: 0, ..pending }, cx.now);
        }
        Ok(())
    }

    /// The transfer that a data segment belongs to, which a first one starts.
    fn reception(
        &mut self,
        key: Key,
        segment: &SaMad,
        offset: usize,
        now: Time,
    ) -> Result<&mut Receiver, u8> {
        if segment.rmpp_first() != (segment.segment() == 1) || segment.segment() == 0 {
            return Err(status::BAD_SEGMENT);
        }
        self.receptions.retain(|reception| reception.forgotten_at > now);
        if self.receptions.iter().map(|one| one.receiver.len()).sum::<usize>() > MAX_MESSAGE {
            return Err(status::RESOURCES_EXHAUSTED);
        }
        let index = match self.receptions.iter().rposition(|reception| reception.key == key) {
            Some(index) => index,
            None if !segment.rmpp_first() => return Err(status::BAD_SEGMENT),
            None => {
                if self.receptions.len() == MAX_RECEPTIONS {
                    let done = self.receptions.iter().position(|one| one.receiver.is_done);
                    self.receptions.remove(done.unwrap_or(0));
                }
                let receiver = Receiver::new(offset);
                self.receptions.push_back(Reception { key, receiver, forgotten_at: now });
                self.receptions.len() - 1
            }
        };
        let reception = &mut self.receptions[index];
        reception.forgotten_at = now + SEGMENT_WAIT;
        Ok(&mut reception.receiver)
    }

    /// Ends a transaction's transfers. A request still comes back when its time is up.
    fn abandon(&mut self, key: Key, now: Time) {
        self.receptions.retain(|reception| reception.key != key);
        match self.remove(key) {
            Some(plain @ Pending { transfer: None, .. }) => self.insert(key, plain),
            Some(pending) if !pending.timeout().is_zero() => {
                self.wait(key, Pending { transfer: None, retries_left: 0, ..pending }, now);
            }
            _ => {}
        }
    }
}
