//! A testbed whose calls panic on failure, and which fails a test over any unclaimed driver mistake.

use std::sync::{Arc, Mutex};
pub use std::time::Duration;

pub use device_model::codes;
pub use device_model::mlx4::abi::command::{Opcode, Status as Refusal};
use device_model::mlx4::abi::context::{Mtt, QpMailbox};
use ib_protocol::diagnosis::Code;
pub use ib_protocol::packet::{AckKind, NakCode, Operation as Op, Transport};
use ib_protocol::packet::{Bth, Lrh, View, Writer};
pub use ib_protocol::{Diagnosis, Gid, Lid, Mtu, PKey, Packet, Psn, Qpn, Severity, Time};
pub use lab::driver::*;
use lab::fault::FaultId;
pub use lab::{CardId, LabOptions, Profile, Topology};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// The size of each endpoint's region.
pub const BYTES: u32 = 1 << 16;
/// The room for a GRH ahead of each received datagram.
pub const GRH: u32 = 40;
pub const MTUS: [Mtu; 5] = [Mtu::B256, Mtu::B512, Mtu::B1024, Mtu::B2048, Mtu::B4096];

pub fn rc() -> QpSettings {
    QpSettings::default()
}

pub fn uc() -> QpSettings {
    rc().service(Service::Uc)
}

pub fn ud() -> QpSettings {
    rc().service(Service::Ud)
}

pub fn usual() -> QpAttributes {
    QpAttributes::default()
}

/// The first `length` bytes of an endpoint's region, as a list.
pub fn first(end: Endpoint, length: u32) -> [Slice; 1] {
    [end.region.slice(0, length)]
}

pub fn random_bytes(seed: u64, length: u32) -> Vec<u8> {
    let mut bytes = vec![0; length as usize];
    ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

pub fn outcomes(completions: &[Completion]) -> Vec<(u64, Status)> {
    completions.iter().map(|completion| (completion.id, completion.status)).collect()
}

/// The status that a command failed with.
#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: Result<T>) -> Refusal {
    match result {
        Err(Error::Command { status, .. }) => Refusal(status),
        other => panic!("expected a refused command, and got {other:?}"),
    }
}

/// Makes a QP beside `end`'s, and brings it up with no peer.
pub fn try_qp(
    host: &mut Host,
    end: Endpoint,
    settings: QpSettings,
    given: QpAttributes,
) -> Result<()> {
    let qp = host.create_qp(end.pd, end.cq, settings)?;
    host.bring_up(qp, QpState::ReadyToSend, given)
}

/// Hosts with both ports on one switch.
pub fn two_port_lab(hosts: usize) -> LabOptions {
    LabOptions::new(Topology::star(hosts, 2).unwrap(), hosts)
}

/// A packet that left a card.
pub struct Seen {
    pub at: Time,
    packet: Packet,
}

impl Seen {
    pub fn view(&self) -> View<'_> {
        self.packet.parse().unwrap()
    }

    pub fn operation(&self) -> Op {
        self.view().bth.operation()
    }

    pub fn psn(&self) -> u32 {
        self.view().bth.psn().0
    }

    pub fn is_request(&self) -> bool {
        !self.operation().is_response()
    }

    pub fn nak(&self) -> Option<NakCode> {
        let view = self.view();
        (view.aeth.kind() == AckKind::NAK).then(|| NakCode(view.aeth.value()))
    }
}

/// What becomes of a packet on an impaired cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Pass,
    Drop,
    Duplicate,
    Corrupt,
}

pub type Rig = RigOf<false>;

/// Unless a test names others, its cards are ConnectX-5 with `MLX5`, and otherwise ConnectX-3.
pub struct RigOf<const MLX5: bool> {
    pub bed: Testbed,
    wire: Arc<Mutex<Vec<Seen>>>,
    unclaimed: Vec<Diagnosis>,
    fills: u64,
    impairments: Vec<(CardId, FaultId)>,
}

impl<const MLX5: bool> RigOf<MLX5> {
    pub fn new() -> Self {
        Self::of_model(Self::profile(""))
    }

    /// The usual model, with the changes in this file.
    pub fn profile(toml: &str) -> Profile {
        let base = if MLX5 { "connectx5" } else { "connectx3" };
        let extends =
            if toml.contains("extends") { String::new() } else { format!("extends = '{base}'") };
        Profile::from_toml(format!("{extends}\n{toml}").as_bytes()).unwrap()
    }

    /// Two hosts whose profile is this file.
    pub fn with_profile(toml: &str) -> Self {
        Self::of_model(Self::profile(toml))
    }

    pub fn of_model(profile: Profile) -> Self {
        let mut lab = two_port_lab(2);
        lab.profile = profile;
        Self::with(&lab, Options::default())
    }

    #[track_caller]
    pub fn with(lab: &LabOptions, options: Options) -> Self {
        let bed = Testbed::with(lab, options).unwrap();
        Self { bed, wire: Arc::default(), unclaimed: Vec::new(), fills: 0, impairments: Vec::new() }
    }

    /// Two hosts, and a connected QP on each.
    #[track_caller]
    pub fn connected(settings: QpSettings, attributes: QpAttributes) -> (Self, Endpoint, Endpoint) {
        let mut rig = Self::new();
        let (a, b) = rig.pair(settings, attributes);
        (rig, a, b)
    }

    pub fn host(&mut self, index: usize) -> Host<'_> {
        self.bed.host(index).unwrap()
    }

    pub fn on(&mut self, end: Endpoint) -> Host<'_> {
        self.host(end.qp.card.index())
    }

    #[track_caller]
    pub fn endpoint(&mut self, host: usize, settings: QpSettings) -> Endpoint {
        self.host(host).create_endpoint(settings, BYTES.into()).unwrap()
    }

    /// An endpoint like `end`, with a new QP in the same domain and on the same CQ.
    #[track_caller]
    pub fn sibling(&mut self, mut end: Endpoint, settings: QpSettings) -> Endpoint {
        end.qp = self.on(end).create_qp(end.pd, end.cq, settings).unwrap();
        end
    }

    #[track_caller]
    pub fn pair(&mut self, settings: QpSettings, attributes: QpAttributes) -> (Endpoint, Endpoint) {
        let (a, b) = (self.endpoint(0, settings), self.endpoint(1, settings));
        self.connect(a, b, attributes);
        (a, b)
    }

    #[track_caller]
    pub fn connect(&mut self, a: Endpoint, b: Endpoint, attributes: QpAttributes) {
        self.bed.connect(a.qp, b.qp, attributes).unwrap();
    }

    /// A QP beside `end`'s with a CQ of its own, connected to itself, for work that sends nothing.
    #[track_caller]
    pub fn helper(&mut self, mut end: Endpoint, settings: QpSettings) -> Endpoint {
        end.cq = self.on(end).create_cq(CqSettings::default()).unwrap();
        let end = self.sibling(end, settings);
        let own = usual().path(Path::to(self.lid(end.qp.card.index(), 1))).remote_qp(end.qp.number);
        self.on(end).bring_up(end.qp, QpState::ReadyToSend, own).unwrap();
        end
    }

    /// Resets both QPs, and connects them again.
    #[track_caller]
    pub fn reconnect(&mut self, a: Endpoint, b: Endpoint, attributes: QpAttributes) {
        self.settle();
        for end in [a, b] {
            self.modify(end, QpState::Reset, usual());
            self.on(end).take_events();
        }
        self.connect(a, b, attributes);
    }

    #[track_caller]
    pub fn modify(&mut self, end: Endpoint, to: QpState, attributes: QpAttributes) {
        self.on(end).modify_qp(end.qp, to, attributes).unwrap();
    }

    #[track_caller]
    pub fn state(&mut self, end: Endpoint) -> QpState {
        self.on(end).query_qp(end.qp).unwrap().0
    }

    #[track_caller]
    pub fn attributes(&mut self, end: Endpoint) -> QpAttributes {
        self.on(end).query_qp(end.qp).unwrap().1
    }

    /// The bus address of a QP's first send WQE.
    pub fn send_ring(&mut self, end: Endpoint) -> u64 {
        let mut host = self.on(end);
        let qp: QpMailbox = host.query(Command::new(Opcode::QUERY_QP, end.qp.number.0)).unwrap();
        let read = Command::new(Opcode::READ_MTT, 1).input(qp.context().mtt_offset());
        host.query::<Mtt>(read).unwrap().address()
    }

    pub fn lid(&mut self, host: usize, port: u8) -> Lid {
        self.host(host).port_info(port).unwrap().lid()
    }

    /// `work`, addressed to a datagram endpoint on port 1.
    pub fn datagram(&mut self, work: Work, to: Endpoint) -> Work {
        work.to(Path::to(self.lid(to.qp.card.index(), 1)), to.qp.number, DEFAULT_QKEY)
    }

    #[track_caller]
    pub fn region(&mut self, end: Endpoint, length: u32, access: Access) -> Region {
        self.on(end).create_region(end.pd, length.into(), access).unwrap()
    }

    #[track_caller]
    pub fn post(&mut self, end: Endpoint, work: Work) {
        self.on(end).post_send(end.qp, &work).unwrap();
    }

    #[track_caller]
    pub fn receive(&mut self, end: Endpoint, id: u64, into: &[Slice]) {
        self.on(end).post_receive(end.qp, id, into).unwrap();
    }

    /// Posts a receive for the whole region.
    #[track_caller]
    pub fn listen(&mut self, end: Endpoint, id: u64) {
        self.receive(end, id, &first(end, BYTES));
    }

    #[track_caller]
    pub fn next(&mut self, end: Endpoint) -> Completion {
        self.bed.wait(end.cq).unwrap()
    }

    #[track_caller]
    pub fn next_ok(&mut self, end: Endpoint) -> Completion {
        let completion = self.next(end);
        assert_eq!(completion.status, Status::Success, "{completion:?}");
        completion
    }

    /// Posts a request, and waits for how it ends.
    #[track_caller]
    pub fn attempt(&mut self, end: Endpoint, work: Work) -> Status {
        self.post(end, work);
        self.next(end).status
    }

    /// Posts a request, and waits for its success.
    #[track_caller]
    pub fn run(&mut self, end: Endpoint, work: Work) -> Completion {
        self.post(end, work);
        self.next_ok(end)
    }

    #[track_caller]
    pub fn settle(&mut self) {
        self.bed.settle().unwrap();
    }

    #[track_caller]
    pub fn pass(&mut self, duration: Duration) {
        self.bed.run_for(duration).unwrap();
    }

    pub fn now(&mut self) -> Time {
        self.bed.lab().now()
    }

    /// Every completion that is there once the traffic ends.
    #[track_caller]
    pub fn drain(&mut self, end: Endpoint) -> Vec<Completion> {
        self.settle();
        let mut host = self.on(end);
        std::iter::from_fn(|| host.poll(end.cq).unwrap()).collect()
    }

    /// Every event that has come once the traffic ends.
    #[track_caller]
    pub fn events(&mut self, end: Endpoint) -> Vec<Event> {
        self.settle();
        self.on(end).take_events()
    }

    #[track_caller]
    pub fn store(&mut self, end: Endpoint, offset: u32, bytes: &[u8]) {
        self.on(end).write(end.region, offset.into(), bytes).unwrap();
    }

    /// Puts fresh random bytes at the start of an endpoint's region, and returns them.
    #[track_caller]
    pub fn fill(&mut self, end: Endpoint, length: u32) -> Vec<u8> {
        self.fills += 1;
        let bytes = random_bytes(self.fills, length);
        self.store(end, 0, &bytes);
        bytes
    }

    #[track_caller]
    pub fn bytes(&mut self, end: Endpoint, offset: u32, length: u32) -> Vec<u8> {
        self.on(end).read(end.region, offset.into(), length as usize).unwrap()
    }

    #[track_caller]
    pub fn word(&mut self, end: Endpoint, offset: u32) -> u64 {
        u64::from_le_bytes(self.bytes(end, offset, 8).try_into().unwrap())
    }

    /// Checks that a send, a write and a read each move their bytes from `a` to `b` or back.
    #[track_caller]
    pub fn exchange(&mut self, a: Endpoint, b: Endpoint, length: u32) {
        let sent = self.fill(a, length);
        self.listen(b, 1);
        assert_eq!(self.run(a, Work::send(&first(a, length))).operation, Some(Operation::Send));
        assert_eq!(self.next_ok(b).length, length);
        assert!(self.bytes(b, 0, length) == sent, "a send of {length} bytes");

        let (sent, remote) = (self.fill(a, length), b.region.slice(0, length));
        let done = self.run(a, Work::write(&first(a, length), remote));
        assert_eq!(done.operation, Some(Operation::Write));
        assert!(self.bytes(b, 0, length) == sent, "a write of {length} bytes");

        let held = self.fill(b, length);
        let done = self.run(a, Work::read(&first(a, length), remote));
        assert_eq!((done.operation, done.length), (Some(Operation::Read), length));
        assert!(self.bytes(a, 0, length) == held, "a read of {length} bytes");
    }

    /// Starts to record the packets that are not MADs.
    pub fn watch(&mut self) {
        let wire = Arc::clone(&self.wire);
        self.bed.lab().set_tap(move |at, layer, bytes| {
            let packet = match layer {
                lab::LinkLayer::InfiniBand => Packet::from_wire(bytes),
                lab::LinkLayer::Ethernet => Packet::from_frame(&bytes[..bytes.len() - 4]),
            };
            let seen = Seen { at, packet: packet.unwrap() };
            if seen.view().bth.dest_qp() > Qpn::GSI {
                wire.lock().unwrap().push(seen);
            }
        });
    }

    /// The packets recorded since the last call, once the traffic ends.
    pub fn wire(&mut self) -> Vec<Seen> {
        self.settle();
        std::mem::take(&mut self.wire.lock().unwrap())
    }

    /// Lets `judge` decide the fate of each packet but MADs on the first cable of `end`'s card.
    pub fn impair(&mut self, end: Endpoint, judge: impl FnMut(&View) -> Fate + Send + 'static) {
        self.mend(end);
        let (card, shared) = (end.qp.card, Arc::new(Mutex::new((judge, Fate::Pass))));
        for fate in [Fate::Drop, Fate::Duplicate, Fate::Corrupt] {
            let fault = format!("packet-{fate:?} {} 1 packet=data", self.bed.lab().name(card));
            let shared = Arc::clone(&shared);
            let id = self.bed.lab().inject_where(fault.parse().unwrap(), move |view| {
                let (judge, verdict) = &mut *shared.lock().unwrap();
                // The oldest fault is asked first, and the others go by what it was told.
                if fate == Fate::Drop {
                    *verdict = judge(view);
                }
                *verdict == fate
            });
            self.impairments.push((card, id.unwrap()));
        }
    }

    /// Drops, duplicates and corrupts this share each of all packets on `node1`'s first cable.
    pub fn damage(&mut self, share: f64) {
        for fault in ["drop", "duplicate", "corrupt"] {
            self.control(&format!("inject packet-{fault} node1 1 rate={share}"));
        }
    }

    #[track_caller]
    pub fn control(&mut self, line: &str) {
        self.bed.lab().execute(line.parse().unwrap()).unwrap();
    }

    pub fn pull_cable(&mut self, card: CardId, port: u8) {
        self.control(&format!("inject link-down node{} {port}", card.0 + 1));
    }

    pub fn plug_cable(&mut self, card: CardId, port: u8) {
        self.control(&format!("clear node=node{} port={port}", card.0 + 1));
    }

    /// Gives the first packet that `is_it` picks a fate.
    pub fn impair_once(&mut self, end: Endpoint, fate: Fate, is_it: fn(&View) -> bool) {
        let mut fate = Some(fate);
        self.impair(end, move |view| fate.take_if(|_| is_it(view)).unwrap_or(Fate::Pass));
    }

    pub fn mend(&mut self, end: Endpoint) {
        for (_, id) in self.impairments.extract_if(.., |(card, _)| *card == end.qp.card) {
            self.bed.lab().clear(id).unwrap();
        }
    }

    /// Hands `to`'s card a packet as if from `from`: RC, unless `edit` says otherwise.
    pub fn forge(
        &mut self,
        (from, to): (Endpoint, Endpoint),
        edit: impl FnOnce(Bth) -> Bth,
        rest: &[&[u8]],
    ) {
        let (slid, dlid) = (self.lid(from.qp.card.index(), 1), self.lid(to.qp.card.index(), 1));
        let bth = Bth::default().with_pkey(PKey::DEFAULT).with_dest_qp(to.qp.number);
        let bth = edit(bth.with_migrated(true).with_ack_request(true));
        let mut writer: Writer =
            Packet::begin(Lrh::default().with_slid(slid).with_dlid(dlid), None, bth);
        writer.put(&rest.concat());
        self.bed.lab().give(lab::Input::Packet(to.qp.card, 1, &writer.finish()));
    }

    /// Claims every diagnosis with this code so far, and returns the first one's text.
    #[track_caller]
    pub fn diagnosed(&mut self, code: Code) -> String {
        self.gather();
        let found: Vec<_> = self.unclaimed.extract_if(.., |found| found.code == code).collect();
        found.first().unwrap_or_else(|| panic!("no diagnosis {}", code.name)).to_string()
    }

    /// Claims the first diagnosis so far whose text has these words.
    #[track_caller]
    pub fn explained(&mut self, words: &str) -> Diagnosis {
        self.gather();
        let place = self.unclaimed.iter().position(|found| found.to_string().contains(words));
        self.unclaimed.remove(place.unwrap_or_else(|| panic!("no diagnosis says {words:?}")))
    }

    /// Claims every diagnosis so far.
    pub fn diagnoses(&mut self) -> Vec<Diagnosis> {
        self.gather();
        std::mem::take(&mut self.unclaimed)
    }

    /// Claims every diagnosis with this code so far, and returns their texts.
    pub fn texts(&mut self, code: Code) -> Vec<String> {
        self.gather();
        let found = self.unclaimed.extract_if(.., |found| found.code == code);
        found.map(|found| found.to_string()).collect()
    }

    fn gather(&mut self) {
        while let Some(logged) = self.bed.lab().poll_diagnosis() {
            self.unclaimed.push(logged.diagnosis);
        }
    }
}

impl<const MLX5: bool> Drop for RigOf<MLX5> {
    fn drop(&mut self) {
        let left = self.diagnoses();
        if std::thread::panicking() {
            left.iter().rev().take(20).rev().for_each(|diagnosis| eprintln!("{diagnosis}"));
        } else if let Some(found) = left.iter().find(|d| d.code.severity == Severity::DriverMistake)
        {
            panic!("{found}");
        }
    }
}
