//! Messages over one connection, and the checks on what became of them.

use ib_protocol::{Mtu, Psn};
use lab::driver::*;
use rand::{Rng, RngExt};
use rand_chacha::ChaCha8Rng;

use crate::message::Kind;
use crate::storm::pick;

pub const MESSAGES: u32 = 12;
/// Each message has a slot of this size at both ends. After the slots comes a counter.
const SLOT: u32 = 2048;
const COUNTER: u32 = MESSAGES * SLOT;
pub const REGION: u64 = COUNTER as u64 + 8;
const GRH: u32 = 40;

/// What the faults that have fired excuse.
#[derive(Clone, Copy, Default)]
pub struct Excuses {
    pub errors: bool,
    /// Only on the unreliable services.
    pub doubles: bool,
    /// Likewise.
    pub losses: u64,
    /// The receiver's card has died, and with it completions that it owed.
    pub dead_receiver: bool,
}

pub struct Stream {
    pub from: Endpoint,
    pub to: Endpoint,
    service: Service,
    path: Path,
    messages: Vec<(Kind, u32)>,
    posted: u32,
    /// Both regions' bytes beforehand.
    ours: Vec<u8>,
    theirs: Vec<u8>,
}

fn slot(bytes: &[u8], index: u32, length: u32) -> &[u8] {
    &bytes[(index * SLOT) as usize..][..length as usize]
}

fn brief(queue: &[Completion]) -> String {
    let brief = queue.iter().map(|done| (done.is_send, done.id, done.status));
    format!("{:?}", brief.collect::<Vec<_>>())
}

impl Stream {
    /// Resets the QPs, connects them afresh, and plans messages.
    pub fn new(
        bed: &mut Testbed,
        rng: &mut ChaCha8Rng,
        ends: [Endpoint; 2],
        service: Service,
    ) -> Self {
        let [from, to] = ends;
        let [ours, theirs] = ends.map(|end| {
            let mut bytes = vec![0; COUNTER as usize + 8];
            rng.fill_bytes(&mut bytes[..COUNTER as usize]);
            let mut host = bed.host_of(end.qp.card).unwrap();
            host.modify_qp(end.qp, QpState::Reset, QpAttributes::default()).unwrap();
            host.write(end.region, 0, &bytes).unwrap();
            bytes
        });
        let depth = 1 << rng.random_range(0..5);
        let mtu = pick(rng, &[Mtu::B256, Mtu::B512, Mtu::B2048]);
        let near_wrap = 0xff_ffff - rng.random_range(0..40);
        // A slowdown stretches the round trip over long cables, and not the time-out.
        let is_slow = bed.lab().fabric().timing().is_some_and(|timing| timing.slowdown > 1);
        let attributes = QpAttributes::default()
            .mtu(if service == Service::Ud { Mtu::B2048 } else { mtu })
            .send_psn(Psn(if rng.random() { near_wrap } else { rng.random_range(0..1 << 24) }))
            .requester_reads(depth)
            .responder_reads(depth)
            .rnr_timer(14)
            .ack_timeout(rng.random_range(6..15).max(if is_slow { 9 } else { 0 }))
            .retries(pick(rng, &[1, 3, 7, 7]));
        bed.connect(from.qp, to.qp, attributes).unwrap();
        let kinds: &[_] = match service {
            Service::Rc => &Kind::ALL,
            _ => &[Kind::Send],
        };
        let message = |_| {
            let any = rng.random_range(1..=SLOT - GRH);
            (pick(rng, kinds), pick(rng, &[0, 256, 1024, any, any]))
        };
        let messages = (0..MESSAGES).map(message).collect();
        let path = bed.path_to(to.qp.card, Path::default()).unwrap();
        Self { from, to, service, path, messages, posted: 0, ours, theirs }
    }

    pub fn is_reliable(&self) -> bool {
        self.service == Service::Rc
    }

    fn takes_receive(&self, index: u32) -> bool {
        self.messages[index as usize].0.takes_receive()
    }

    /// One more than needed, which a doubled message would take.
    pub fn post_receives(&self, bed: &mut Testbed) {
        let mut host = bed.host_of(self.to.qp.card).unwrap();
        for index in (0..MESSAGES).filter(|&index| self.takes_receive(index)) {
            let into = self.to.region.slice((index * SLOT).into(), SLOT);
            host.post_receive(self.to.qp, index.into(), &[into]).unwrap();
        }
        if self.is_reliable() {
            host.post_receive(self.to.qp, MESSAGES.into(), &[]).unwrap();
        }
    }

    pub fn post_sends(&mut self, bed: &mut Testbed, count: u32) {
        for index in (self.posted..MESSAGES).take(count as usize) {
            let (at, (kind, length)) = ((index * SLOT).into(), self.messages[index as usize]);
            let (here, there) = (self.from.region.slice(at, length), self.to.region.slice(at, 0));
            let mut work = kind.work(index, here, there, self.to.region.slice(COUNTER.into(), 8));
            if self.service == Service::Ud {
                work = work.to(self.path, self.to.qp.number, DEFAULT_QKEY);
            }
            let mut host = bed.host_of(self.from.qp.card).unwrap();
            host.post_send(self.from.qp, &work).unwrap();
            self.posted += 1;
        }
    }

    /// Checks both ends' completions and memory, and returns how many requests succeeded.
    pub fn check(&self, bed: &mut Testbed, sends: &[Completion], excuses: Excuses) -> u32 {
        let [ours, theirs] = [self.from, self.to].map(|end| {
            bed.host_of(end.qp.card).unwrap().read(end.region, 0, COUNTER as usize + 8).unwrap()
        });
        let mut host = bed.host_of(self.to.qp.card).unwrap();
        let receives: Vec<_> = std::iter::from_fn(|| host.poll(self.to.cq).unwrap()).collect();

        assert!(sends.iter().map(|done| done.id).eq(0..sends.len() as u64), "{}", brief(sends));
        let is_good = |done: &&Completion| done.status == Status::Success;
        for queue in [sends, &receives] {
            let mut after_error = queue.iter().skip_while(is_good).skip(1);
            assert!(after_error.all(|done| done.status == Status::Flushed), "{}", brief(queue));
            assert!(excuses.errors || queue.iter().all(|done| is_good(&done)), "{}", brief(queue));
        }
        let succeeded = u32::try_from(sends.iter().take_while(is_good).count()).unwrap();
        let delivered: Vec<_> = receives.iter().take_while(is_good).collect();
        if self.is_reliable() {
            let receiver_was_told = excuses.dead_receiver || delivered.len() < receives.len();
            self.check_deliveries(succeeded, &delivered, receiver_was_told);
            self.check_memory(succeeded, &ours, &theirs);
        } else {
            let mut indexes: Vec<_> = delivered.iter().map(|got| got.immediate).collect();
            indexes.sort_unstable();
            indexes.dedup();
            assert!(excuses.doubles || indexes.len() == delivered.len(), "doubled: {delivered:?}");
            assert!(
                excuses.errors || indexes.len() as u64 + excuses.losses >= MESSAGES.into(),
                "lost: {delivered:?}"
            );
        }
        let header = if self.service == Service::Ud { GRH } else { 0 };
        for got in delivered {
            let index = got.immediate.unwrap();
            let length = self.messages[index as usize].1;
            let arrived = &slot(&theirs, got.id.try_into().unwrap(), got.length)[header as usize..];
            assert!(arrived == slot(&self.ours, index, length), "message {index} is altered");
        }
        succeeded
    }

    fn check_deliveries(&self, succeeded: u32, delivered: &[&Completion], receiver_was_told: bool) {
        let expected = (0..MESSAGES).filter(|&index| self.takes_receive(index));
        let got = delivered.iter().map(|got| got.immediate.unwrap());
        assert!(got.eq(expected.clone().take(delivered.len())), "doubled or lost: {delivered:?}");
        let owed = expected.filter(|&index| index < succeeded).count();
        assert!(receiver_was_told || delivered.len() >= owed, "lost: {delivered:?}");
    }

    fn check_memory(&self, succeeded: u32, ours: &[u8], theirs: &[u8]) {
        let word =
            |bytes: &[u8], index| u64::from_le_bytes(slot(bytes, index, 8).try_into().unwrap());
        let mut adds = 0;
        for (index, &(kind, length)) in (0..).zip(&self.messages) {
            let (now, before, source) = match kind {
                Kind::Add if index < succeeded => {
                    assert_eq!(word(ours, index), adds, "message {index}");
                    adds += 1;
                    continue;
                }
                Kind::Add => continue,
                Kind::Read => (ours, &self.ours, &self.theirs),
                _ => (theirs, &self.theirs, &self.ours),
            };
            let [now, before, source] = [now, before, source].map(|bytes| slot(bytes, index, SLOT));
            let length = length as usize;
            // A message that failed may have come in part.
            let is_right = now[..length] == source[..length]
                || index >= succeeded
                    && (0..length).all(|at| [before[at], source[at]].contains(&now[at]));
            assert!(is_right && now[length..] == before[length..], "{kind:?} {index} is altered");
        }
        let most = self.messages.iter().filter(|(kind, _)| *kind == Kind::Add).count() as u64;
        assert!((adds..=most).contains(&word(theirs, MESSAGES)), "an atomic is lost or doubled");
    }
}
