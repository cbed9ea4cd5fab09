//! Random input to a working card: no panic, no endless work, and a reset mends everything.

use std::collections::BTreeSet;
use std::ops::Range;

use device_model::Region::{Bar0, Bar2, Config};
use device_model::mlx4::abi::context::{
    CqContext, EqContext, Mpt, Mtt, QpMailbox, Rights, SrqContext,
};
use device_model::mlx4::abi::register::{bar0, uar};
use device_model::mlx4::abi::wqe::{
    Bind, DataPointer, FastRegistration, RemoteAddress, SendOpcode,
};
use device_model::mlx4::abi::{PAGE, stored_key};
use ib_protocol::mad::{Attribute, Class, Mad, Method};
use ib_protocol::packet::Reth;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::rig::*;

/// Host 0's card under abuse. Errors are expected all through, and ignored.
struct Abuse {
    rig: Rig,
    rng: ChaCha8Rng,
    /// The first of each is on host 0.
    pairs: Vec<(Endpoint, Endpoint)>,
    srq: Srq,
}

impl Abuse {
    fn new(seed: u64) -> Self {
        let options = Options::default().command_events(false).msix(seed.is_multiple_of(2));
        let mut lab = two_port_lab(2);
        let text = format!("features.in_order_dma = {}", !seed.is_multiple_of(3));
        (lab.profile, lab.seed) = (Profile::from_toml(text.as_bytes()).unwrap(), seed);
        lab.check_send_buffers = seed % 10 == 9;
        let mut rig = Rig::with(&lab, options);
        let xrc = rc().service(Service::Xrc);
        let mut pairs: Vec<_> =
            [rc(), rc(), uc(), ud(), xrc].map(|qp| rig.pair(qp, usual())).into();
        let (a, b) = (rig.endpoint(0, rc()), rig.endpoint(1, rc()));
        let srq = rig.on(a).create_srq(a.pd, SrqSettings::default()).unwrap();
        let a = rig.sibling(a, rc().srq(srq));
        rig.connect(a, b, usual());
        pairs.push((a, b));
        Self { rig, rng: ChaCha8Rng::seed_from_u64(seed), pairs, srq }
    }

    fn pair(&mut self) -> (Endpoint, Endpoint) {
        *self.pairs.choose(&mut self.rng).unwrap()
    }

    /// Changes a few bytes: input that is nearly right gets past the first checks.
    fn spoil(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        for _ in 0..self.rng.random_range(0..4).min(bytes.len()) {
            let (at, any) = (self.rng.random_range(0..bytes.len()), self.rng.random::<u8>());
            let flipped = bytes[at] ^ 1 << (any % 8);
            bytes[at] = *[0, 0xff, any, flipped].choose(&mut self.rng).unwrap();
        }
        bytes
    }

    fn noise(&mut self, most: u32) -> Vec<u8> {
        random_bytes(self.rng.random(), self.rng.random_range(0..=most))
    }

    fn register(&mut self) {
        let (region, base) = *[
            (Config, 8),
            (Config, 0x90),
            (Bar0, bar0::HCR),
            (Bar0, bar0::MSIX_TABLE),
            (Bar0, bar0::CLEAR_INTERRUPT),
            (Bar0, bar0::SIZE - 16),
            (Bar2, uar::EQ_DOORBELL + PAGE * self.rng.random_range(0..10)),
            (Bar2, 128 * PAGE + uar::SEND_DOORBELL),
            (Bar2, (1024 + 128) * PAGE),
            (Bar2, self.rng.random_range(0..uar::BAR_SIZE)),
            (Bar2, u64::MAX - 32),
        ]
        .choose(&mut self.rng)
        .unwrap();
        let mut bytes = random_bytes(
            self.rng.random(),
            *[0, 1, 2, 4, 4, 4, 8, 64].choose(&mut self.rng).unwrap(),
        );
        let at =
            base + (self.rng.random_range(0..32) & *[!0, !3, !3].choose(&mut self.rng).unwrap());
        self.rig.host(0).write_register(region, at, &bytes);
        self.rig.host(0).read_register(region, at, &mut bytes);
    }

    fn command(&mut self) -> Result<()> {
        let ((a, _), srq) = (self.pair(), self.srq.number);
        let mut host = self.rig.host(0);
        let (eq, mpt) = (host.completion_eq()?, stored_key(a.region.key) & 0xffff);
        let attributes = usual().mtu(Mtu::B256).alternate_path(Path::to(Lid(1))).pkey_index(0);
        let new = Command::new;
        // An object's own context, for the commands that take one of its kind.
        let (opcodes, number, mailbox): (&[u16], _, Vec<u8>) = match self.rng.random_range(0..8) {
            0 => (
                &[0x16, 0x17, 0x2c],
                a.cq.number,
                host.query::<CqContext>(new(Opcode::QUERY_CQ, a.cq.number))?.0.into(),
            ),
            1 => (
                &[0x12, 0x13, 0x14],
                eq,
                host.query::<EqContext>(new(Opcode::QUERY_EQ, eq))?.0.into(),
            ),
            2 => (&[0x0d, 0x0f], mpt, host.query::<Mpt>(new(Opcode::QUERY_MPT, mpt))?.0.into()),
            3 => (
                &[0x35, 0x36, 0x40],
                srq,
                host.query::<SrqContext>(new(Opcode::QUERY_SRQ, srq))?.0.into(),
            ),
            4 | 5 => {
                let mailbox = host.qp_mailbox(a.qp, QpState::Init, attributes)?;
                let steps = [0x21, 0x19, 0x1a, 0x1b, 0x1c, 0x1f, 0x38, 0x20];
                for opcode in &steps[..self.rng.random_range(0..=steps.len())] {
                    let mailbox = self.spoil(mailbox.0.into());
                    self.rig
                        .host(0)
                        .command(new(Opcode(*opcode), a.qp.number.0).mailbox(&mailbox))?;
                }
                return Ok(());
            }
            _ => (&[], self.rng.random::<u32>() >> self.rng.random_range(0..32), self.noise(512)),
        };
        let any = *[self.rng.random_range(0..0x60), self.rng.random_range(0xff6..=0xfff)]
            .choose(&mut self.rng)
            .unwrap();
        let opcode = Opcode(*opcodes.choose(&mut self.rng).unwrap_or(&any));
        // Closing the card would leave the rest of the run nothing to find.
        if opcode == Opcode::CLOSE_HCA && self.rng.random_ratio(9, 10) {
            return Ok(());
        }
        let (mailbox, number) =
            (self.spoil(mailbox), number.wrapping_add(self.rng.random_range(0..2)));
        let command = new(opcode, number).opmod(self.rng.random_range(0..3)).mailbox(&mailbox);
        self.rig.host(0).query::<Mpt>(command).map(drop)
    }

    fn work(&mut self) -> Result<()> {
        let (a, b) = self.pair();
        let (here, there) =
            (a.region.slice(0, self.rng.random_range(1..9000)), b.region.slice(0, 8));
        let remote = RemoteAddress::default().with_address(there.address).with_rkey(there.key).0;
        let data = DataPointer::default().with_address(here.address).with_lkey(here.key);
        let data = data.with_length(*[8, here.length].choose(&mut self.rng).unwrap()).0;
        let noise = self.noise(96);
        let shapes = [&[&data[..]][..], &[&remote, &data], &[&remote, &[1; 16], &data], &[&noise]];
        let segments = shapes.choose(&mut self.rng).unwrap().concat();
        let mut work = Work::raw(SendOpcode(self.rng.random_range(0..32)), &self.spoil(segments));
        if self.rng.random_ratio(1, 4) {
            work = work.to(Path::to(Lid(self.rng.random_range(0..6))), b.qp.number, DEFAULT_QKEY);
        }
        let noise = self.spoil(vec![0; 16]);
        let work = work.with_control(|mut control| {
            control
                .0
                .iter_mut()
                .zip(&noise)
                .filter(|it| *it.1 != 0)
                .for_each(|(byte, noise)| *byte = *noise);
            control
        });
        self.rig.on(b).post_receive(b.qp, 0, &first(b, BYTES)).ok();
        self.rig.on(a).post_send(a.qp, &work)
    }

    fn packet(&mut self) -> Result<()> {
        let (a, b) = self.pair();
        let into =
            [a.region.slice(self.rng.random_range(0..70_000), self.rng.random_range(0..3000))];
        self.rig.on(a).post_receive(a.qp, 0, &into).ok();
        self.rig.on(a).post_shared_receive(self.srq, 0, &into).ok();
        let now = self.rig.on(a).query_qp(a.qp)?.1;
        let near =
            [now.receive_psn, now.send_psn].choose(&mut self.rng).unwrap().unwrap_or_default();
        let psn = near.plus(*[0, 0, 0, 1, 0xff_ffff, 0xff_fffe].choose(&mut self.rng).unwrap());
        let transport = Transport(*[0, 0, 0, 1, 2, 3, 5].choose(&mut self.rng).unwrap());
        let operation = Op(self.rng.random_range(0..32));
        let length = *[0, 8, 256, 2048, 4096].choose(&mut self.rng).unwrap();
        let reth = Reth::default().with_address(a.region.buffer.address()).with_rkey(a.region.key);
        let header = if self.rng.random() {
            self.spoil(reth.with_length(length).0.into())
        } else {
            self.noise(44)
        };
        let qp = *[a.qp.number, a.qp.number, a.qp.number, Qpn::SMI, Qpn::GSI]
            .choose(&mut self.rng)
            .unwrap();
        self.rig.on(a).port_info(1)?;
        let edit = |bth: ib_protocol::packet::Bth| {
            bth.with_transport(transport).with_operation(operation).with_psn(psn).with_dest_qp(qp)
        };
        self.rig.forge((b, a), edit, &[&header, &random_bytes(0, length)]);
        Ok(())
    }

    /// Nearly right requests on keys and large sends, which noise alone would never reach.
    fn special_work(&mut self) -> Result<()> {
        let (a, b) = self.pair();
        let mut host = self.rig.on(a);
        let type_2 = self.rng.random();
        let (window, fast) =
            (host.create_window(a.pd, type_2)?.key, host.create_fast_key(a.pd, 4)?);
        let start = a.region.buffer.address();
        let bind =
            Bind::default().with_type_2(type_2).with_access(Rights::all()).with_new_key(window);
        let bind = bind.with_region_key(a.region.key).with_start(start).with_length(4096);
        let register = FastRegistration::default().with_access(Rights::all()).with_key(fast);
        let register = register.with_page_list(a.region.buffer.bus_address(0));
        let register = register.with_start(start).with_length(8192).with_log_page_bytes(12);
        let (key, work) = match self.rng.random_range(0..3) {
            0 => (window, Work::raw(SendOpcode::BIND, &self.spoil(bind.0.into()))),
            1 => (fast, Work::raw(SendOpcode::FAST_REGISTER, &self.spoil(register.0.into()))),
            _ => {
                let mut headers = [0; 44];
                (headers[0], headers[4], headers[13]) = (0x08, 0x45, 6);
                let segment = self.rng.random::<u16>() >> self.rng.random_range(0..12);
                let work = Work::large_send(&self.spoil(headers.into()), segment, &first(a, 5000));
                let path = Path::to(self.rig.lid(1, 1));
                (a.region.key, work.with_checksums().to(path, b.qp.number, DEFAULT_QKEY))
            }
        };
        self.rig.on(b).post_receive(b.qp, 0, &first(b, BYTES)).ok();
        self.rig.on(a).post_send(a.qp, &work)?;
        self.rig.bed.run_for(Duration::from_micros(2))?;
        let there = Slice::new(start, 0, key);
        self.rig.on(b).post_send(b.qp, &Work::write(&first(b, 3000), there))?;
        self.rig.on(a).post_send(a.qp, &Work::local_invalidate(key))
    }

    /// Changes memory that the card has been given, while it works on it.
    fn scribble(&mut self) -> Result<()> {
        let (a, b) = self.pair();
        let (mut host, there) = (self.rig.on(a), b.region.slice(0, 0));
        let list = [Work::read(&first(a, 9000), there), Work::write(&first(a, 9000), there)];
        host.post_sends(a.qp, &list)?;
        let qp = host.query::<QpMailbox>(Command::new(Opcode::QUERY_QP, a.qp.number.0))?.context();
        let cq: CqContext = host.query(Command::new(Opcode::QUERY_CQ, a.cq.number))?;
        let ring: Mtt = host.query(Command::new(Opcode::READ_MTT, 1).input(qp.mtt_offset()))?;
        let mpt = host.key_entry_address(a.region.key)?;
        let places = [
            (ring.address(), 512),
            (mpt, 64),
            (qp.doorbell_record(), 4),
            (cq.doorbell_record(), 8),
        ];
        let &(at, length) = places.choose(&mut self.rng).unwrap();
        self.rig.bed.run_for(Duration::from_nanos(self.rng.random_range(0..1000)))?;
        let mut bytes = vec![0; length];
        self.rig.on(a).read_ram(at, &mut bytes);
        let bytes = self.spoil(bytes);
        self.rig.on(a).write_ram(at, &bytes);
        self.rig.on(a).command(Command::new(Opcode::SYNC_TPT, 0)).map(drop)
    }

    /// A request to the card's agents, with noise for data.
    fn mad(&mut self) -> Result<()> {
        let rng = &mut self.rng;
        let class =
            *[Class::SUBNET, Class::SUBNET_DIRECTED, Class::PERFORMANCE].choose(rng).unwrap();
        let method = *[Method::GET, Method::SET, Method::TRAP_REPRESS].choose(rng).unwrap();
        let attribute = *[rng.random_range(0..0x32), 0xff90].choose(rng).unwrap();
        let modifier = rng.random::<u32>() >> rng.random_range(0..32);
        let data = random_bytes(rng.random(), 64).try_into().unwrap();
        let request =
            Mad::request(class, method, Attribute(attribute), modifier).with_smp_data(data);
        let request = Mad(self.spoil(request.0.into()).try_into().unwrap());
        self.rig.host(0).ask_firmware(self.rng.random_range(1..=2), &request).map(drop)
    }

    /// Mends a connection, so that later input still meets a live QP.
    fn reconnect(&mut self) -> Result<()> {
        let (a, b) = self.pair();
        self.rig.on(b).modify_qp(b.qp, QpState::Reset, usual())?;
        self.rig.on(a).modify_qp(a.qp, QpState::Reset, usual())?;
        self.rig.bed.connect(a.qp, b.qp, usual().rnr_retries(1).mtu(Mtu::B256))
    }

    fn step(&mut self, with_registers: bool) -> Result<()> {
        match self.rng.random_range(0..17) {
            0 if with_registers => self.register(),
            9 | 10 => self.special_work()?,
            11 => self.scribble()?,
            12 => self.mad()?,
            1 | 2 => self.command()?,
            3..=5 => self.work()?,
            6..=8 => self.packet()?,
            _ => self.reconnect()?,
        }
        // The clock jumps, since a card that was given endless work would take long to live it.
        let later =
            self.rig.now() + Duration::from_millis(*[0, 0, 100].choose(&mut self.rng).unwrap());
        self.rig.bed.lab().set_time(later);
        self.rig.bed.run_for(Duration::from_micros(*[1, 20].choose(&mut self.rng).unwrap()))
    }
}

#[test]
fn a_card_survives_garbage_and_works_again_after_a_reset() {
    let reached = abuse_with(0..200);
    // Garbage that the first check throws out would prove little.
    // These take endless retries, a connection manager, and a program that rewrites its buffer.
    let apart = [codes::RECEIVE_MISSING, codes::CONNECTION_REJECTED, codes::SEND_BUFFER_CHANGED];
    let of_ethernet =
        [codes::WRONG_GID, codes::ROCE_VERSION, codes::MTU_MISMATCH, codes::NO_NEIGHBOR];
    // The fuzz target `driver` sets these up.
    let of_offloads = [
        codes::FOREIGN_OBJECT,
        codes::DEVX_REFUSED,
        codes::PAGE_FAULT_FAILED,
        codes::PAGE_NOT_PRESENT,
        codes::BAD_TAG_OPERATION,
        codes::SIGNATURE_ERROR,
        codes::RENDEZVOUS_INCOMPLETE,
    ];
    let others = [&apart[..], &of_ethernet, &of_offloads].concat();
    let all = codes::all().filter(|code| !others.contains(code));
    let missed: Vec<_> = all.clone().filter(|code| !reached.contains(code.name)).collect();
    assert!(missed.len() <= all.count() / 4, "{missed:?}");
}

#[test]
#[ignore = "takes a minute"]
fn a_card_survives_much_more_garbage() {
    abuse_with(200..5000);
}

/// Returns the names of the diagnoses that the garbage drew.
fn abuse_with(seeds: Range<u64>) -> BTreeSet<&'static str> {
    let mut reached = BTreeSet::new();
    for seed in seeds {
        println!("seed {seed}");
        let mut abuse = Abuse::new(seed);
        // Garbage in the command register puts the driver out of step, so it comes last.
        for step in 0..400 {
            abuse.step(step >= 300).ok();
        }
        (0..200).for_each(|_| abuse.register());

        let Abuse { mut rig, .. } = abuse;
        let lab = rig.bed.lab();
        let deadline = lab.now() + Duration::from_millis(100);
        assert!(lab.run_until(|lab| !lab.is_busy(), deadline), "the card never rests");
        lab.reset(CardId(0));
        reached.extend(lab.diagnoses().iter().map(|logged| logged.diagnosis.code.name));
        rig.diagnoses();
        rig.host(0).probe().unwrap();
        rig.bed.wait_for_ports().unwrap();
        let (a, b) = rig.pair(rc(), usual());
        rig.exchange(a, b, 5000);
    }
    reached
}
