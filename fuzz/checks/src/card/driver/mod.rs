//! Registers, commands and WQEs from a faulty driver, whose QPs are connected to a correct host's.

mod mlx4;
mod mlx5;
mod offloads;
mod tamper;
mod work;

use std::time::Duration;

use ib_protocol::{Lid, Packet, Qpn};
use lab::Family;
use lab::driver::{
    Access, CqSettings, DEFAULT_QKEY, Endpoint, Host, Migration, Paging, Path, QpAttributes,
    QpSettings, QpState, Result, Service, Slice, Srq, SrqSettings, Window, Work,
};
use tamper::Tamper;
use work::REGION_BYTES;

use super::hosts::{CLIENT, Hosts, SERVER};
use super::server::{GROUP, SERVICES, Server, connection, for_service};
use crate::choices::{Choices, steps};
use crate::packets::{agent_change, agent_get};
use crate::{Reached, diagnosed};

/// The QP that takes its receives from an SRQ.
const WITH_SRQ: usize = 2;
/// A restart costs as much as dozens of other steps.
const MAX_RESTARTS: u8 = 3;

pub(crate) fn run(input: &[u8]) -> Reached {
    let (mut scene, steps) = steps(input);
    let mut driver = Faulty::new(Hosts::new(&mut scene)).expect("the hosts connect");
    for mut choose in steps {
        let (index, pause) = (choose.index(SERVICES.len()), choose.any());
        // The driver is told of its own mistakes, and goes on.
        let _ = driver.step(&mut choose, index);
        if driver.lost_step {
            driver.hosts.bed.lab().run_for(Duration::from_micros(5));
        } else {
            let _ = driver.hosts.pause(pause);
        }
        driver.tamper.disarm();
        driver.server.poll(&mut driver.hosts).expect("the correct host's CQ works");
    }
    let Faulty { mut hosts, server, touched_registers, .. } = driver;
    let mut reached = diagnosed(hosts.bed.lab());
    // Their retries would otherwise reach the new QPs that take the old ones' numbers.
    for &qp in &server.qps {
        let reset = hosts.on(SERVER).modify_qp(qp, QpState::Reset, QpAttributes::default());
        reset.expect("the correct host resets its QPs");
    }
    reached.extend((server.retire() > 0).then_some("granted"));
    // The driver's own reset cannot help where the reset semaphore has been taken.
    if touched_registers || scene.any() {
        hosts.bed.lab().reset(CLIENT);
    }
    hosts.check_reset(CLIENT);
    reached
}

/// What the faulty driver has made.
struct Objects {
    ends: Vec<Endpoint>,
    srq: Srq,
    windows: Vec<Window>,
    fast_key: u32,
}

impl Objects {
    fn new(host: &mut Host<'_>) -> Result<Self> {
        let small = QpSettings::default().send_depth(8).receive_depth(8).inline_bytes(128);
        let first = host.create_endpoint(small, REGION_BYTES.into())?;
        let srq = host.create_srq(first.pd, SrqSettings::default().depth(7))?;
        let mut ends = vec![first; SERVICES.len()];
        for (index, end) in ends.iter_mut().enumerate().skip(1) {
            let mut settings = small.service(SERVICES[index]).privileged(index != 1);
            settings.srq = (index == WITH_SRQ).then_some(srq);
            if index % 2 == 1 {
                end.cq = host.create_cq(CqSettings::default().entries(16))?;
            }
            end.qp = host.create_qp(end.pd, end.cq, settings)?;
        }
        // Not every model has windows.
        let windows = [false, true].map(|type_2| host.create_window(first.pd, type_2));
        let windows = windows.into_iter().flatten().collect();
        Ok(Self { ends, srq, windows, fast_key: host.create_fast_key(first.pd, 8)? })
    }
}

struct Faulty {
    hosts: Hosts,
    server: Server,
    tamper: Tamper,
    objects: Objects,
    /// The bytes behind the key that was last bound or registered.
    offered: Slice,
    touched_registers: bool,
    /// Whether a stray write has confused the driver about the command register. It would then
    /// wait a minute for each command, so it gives none until it restarts.
    lost_step: bool,
    restarts: u8,
}

impl Faulty {
    fn new(mut hosts: Hosts) -> Result<Self> {
        let objects = Objects::new(&mut hosts.on(CLIENT))?;
        let server = Server::new(&mut hosts, std::array::from_fn(|at| objects.ends[at].qp.number))?;
        let (tamper, grants) = (Tamper::new(hosts.on(CLIENT).ram()), server.grants.clone());
        hosts.bed.lab().set_memory(CLIENT, Box::new(tamper.clone()));
        hosts.bed.lab().set_tap(move |_, _, bytes| {
            let packet = Packet::from_wire(bytes).expect("a card sends whole packets");
            packet.parse().iter().for_each(|view| grants.model().observe(view));
        });
        let offered = objects.ends[0].region.slice(0, REGION_BYTES);
        let mut driver = Self {
            hosts,
            server,
            tamper,
            objects,
            offered,
            touched_registers: false,
            lost_step: false,
            restarts: 0,
        };
        (0..SERVICES.len()).try_for_each(|index| driver.bring_up(index))?;
        Ok(driver)
    }

    fn host(&mut self) -> Host<'_> {
        self.hosts.on(CLIENT)
    }

    fn step(&mut self, choose: &mut Choices, index: usize) -> Result<()> {
        let kind = choose.below(64);
        if kind == 63 && self.restarts < MAX_RESTARTS && (self.lost_step || choose.one_in(3)) {
            return self.restart(choose);
        } else if kind >= 60 || self.lost_step {
            match self.host().family() {
                Family::Mlx4 => self.write_mlx4_register(choose, index),
                Family::Mlx5 => self.write_mlx5_register(choose, index),
            }
            return Ok(());
        }
        let qp = self.objects.ends[index].qp;
        let state = self.host().query_qp(qp).map(|(state, _)| state);
        let peer = self.server.qps[index];
        let is_broken = matches!(state, Ok(QpState::Error | QpState::Reset))
            || self.hosts.on(SERVER).query_qp(peer)?.0 == QpState::Error;
        if is_broken && !choose.one_in(8) {
            self.reconnect(index)?;
        }
        if choose.one_in(if kind < 30 { 3 } else { 2 }) {
            self.tamper.arm(choose);
        }
        match kind {
            0..=17 => self.send(choose, index),
            18..=23 => self.receive(choose, index),
            24..=29 => self.change_key(choose, index),
            30..=35 => self.move_qp(choose, index),
            36..=47 => self.use_verb(choose, index),
            48..=50 => self.ask_agent(choose),
            51 | 52 => self.reconnect(index),
            _ if self.host().family() == Family::Mlx4 => self.mlx4_command(choose, index),
            53 | 54 => self.use_mlx5_verb(choose, index),
            _ => self.mlx5_command(choose, index),
        }
    }

    fn bring_up(&mut self, index: usize) -> Result<()> {
        let attributes = connection(&mut self.hosts, SERVER, self.server.qps[index].number);
        let (qp, attributes) =
            (self.objects.ends[index].qp, for_service(SERVICES[index], attributes));
        self.host().bring_up(qp, QpState::ReadyToSend, attributes)
    }

    fn reconnect(&mut self, index: usize) -> Result<()> {
        let qp = self.objects.ends[index].qp;
        self.host().modify_qp(qp, QpState::Reset, QpAttributes::default())?;
        self.server.peers[index] = qp.number;
        self.server.reconnect(&mut self.hosts, index)?;
        self.bring_up(index)
    }

    /// Unloads or probes again, with a mistake somewhere on the way.
    fn restart(&mut self, choose: &mut Choices) -> Result<()> {
        self.restarts += 1;
        if choose.any() && !self.lost_step {
            self.tamper.arm(choose);
            let _ = self.host().unload();
        }
        self.hosts.bed.lab().reset(CLIENT);
        self.lost_step = false;
        self.tamper.arm(choose);
        self.host().probe()?;
        self.objects = Objects::new(&mut self.host())?;
        self.hosts.run(Duration::from_secs(2), 500)
    }

    fn send(&mut self, choose: &mut Choices, index: usize) -> Result<()> {
        let (end, peer) = (self.objects.ends[index], self.server.qps[index].number);
        let mut work = match SERVICES[index] {
            Service::Ud if !choose.one_in(8) => work::datagram(choose, end),
            _ => work::transfer(choose, end, &self.server),
        };
        if SERVICES[index] == Service::Ud {
            let (far, own) = (self.hosts.lid(SERVER, 1), self.hosts.lid(CLIENT, 1));
            let (path, qp) = choose.pick(&[
                (Path::to(far), peer),
                (Path::to(own), end.qp.number),
                (Path::to(Lid::FIRST_MULTICAST).dgid(GROUP), Qpn::MULTICAST),
                (Path::to(far).dgid(GROUP).port(2), Qpn::GSI),
            ]);
            work = work.to(path, qp, DEFAULT_QKEY);
            let _ = self.host().post_receive(end.qp, 0, &[end.region.slice(0, 4200)]);
        } else if SERVICES[index] == Service::Xrc {
            work = work.to_srq(self.server.xrc_srq.number);
        }
        let work = work::flagged(choose, work);
        if !choose.one_in(8) {
            let _ = self.server.post_receive(&mut self.hosts, choose, index);
        }
        (0..choose.pick(&[1, 1, 1, 2, 8])).try_for_each(|_| self.host().post_send(end.qp, &work))
    }

    /// Posts a receive, and has the peer send, write or read.
    fn receive(&mut self, choose: &mut Choices, index: usize) -> Result<()> {
        let (end, srq, length) = (self.objects.ends[index], self.objects.srq, work::length(choose));
        let into = [work::local(choose, end, length), work::local(choose, end, 1024)];
        match index {
            WITH_SRQ => self.host().post_shared_receive(srq, 0, &into)?,
            _ => self.host().post_receive(end.qp, 0, &into)?,
        }
        if matches!(SERVICES[index], Service::Rc | Service::Uc) {
            let there = choose.pick(&[end.region.slice(0, 0), self.offered]);
            self.server.post_request(&mut self.hosts, choose, index, there)?;
        }
        Ok(())
    }

    fn change_key(&mut self, choose: &mut Choices, index: usize) -> Result<()> {
        let (end, mut host) = (self.objects.ends[index], self.hosts.on(CLIENT));
        if choose.one_in(3) {
            let key = choose.mostly(self.offered.key, |_| end.region.key);
            return host.post_send(end.qp, &Work::local_invalidate(key));
        }
        let keys = (&mut self.objects.windows[..], self.objects.fast_key);
        let (work, offered) = work::key_change(choose, &mut host, end, keys)?;
        host.post_send(end.qp, &work)?;
        self.offered = offered;
        self.server.post_request(&mut self.hosts, choose, index, offered).map(drop)
    }

    fn move_qp(&mut self, choose: &mut Choices, index: usize) -> Result<()> {
        let (qp, none) = (self.objects.ends[index].qp, QpAttributes::default());
        let all = connection(&mut self.hosts, SERVER, self.server.qps[index].number);
        let own = connection(&mut self.hosts, CLIENT, qp.number);
        let reads = 1 << choose.below(8);
        let attributes = choose.pick(&[
            none,
            all,
            own,
            none.migration(Migration::Migrated),
            none.access(Access::NONE).qkey(1).pkey_index(1),
            all.requester_reads(reads).responder_reads(reads).rnr_retries(7).ack_timeout(1),
        ]);
        let states = [QpState::Drained, QpState::ReadyToSend, QpState::Error, QpState::Init];
        if choose.one_in(3) {
            self.host().modify_qp(qp, QpState::Reset, none)?;
            let to = choose.pick(&[QpState::ReadyToSend, QpState::ReadyToReceive, QpState::Init]);
            return self.host().bring_up(qp, to, attributes);
        }
        self.host().modify_qp(qp, choose.pick(&states), attributes)
    }

    fn use_verb(&mut self, choose: &mut Choices, index: usize) -> Result<()> {
        let (end, srq) = (&mut self.objects.ends[index], self.objects.srq);
        let (mut host, mut group) = (self.hosts.on(CLIENT), GROUP);
        group.0[15] += choose.below(3);
        match choose.below(16) {
            0..=2 => (0..32).try_for_each(|_| host.poll(end.cq).map(drop)),
            3 => host.arm(end.cq, choose.any()),
            4 => host.moderate_cq(end.cq, choose.short(), choose.short()),
            5 => host.resize_cq(end.cq, 1 << choose.below(9)),
            6 => host.arm_srq(srq, choose.below(9).into()),
            7 | 8 => host.attach(end.qp, group, choose.any()),
            9 => host.detach(end.qp, group),
            10 => {
                let paging = Paging::default().log_page(choose.pick(&[12, 9, 16, 3, 30]));
                let buffer = host.allocate(REGION_BYTES.into(), paging.offset(4))?;
                let access = choose.pick(&[Access::ALL, Access::LOCAL_WRITE, Access::NONE]);
                end.region = match choose.any() {
                    true => host.reregister(end.region, end.pd, buffer, access)?,
                    false => host.register_buffer(end.pd, buffer, access)?,
                };
                Ok(())
            }
            11 => host.revoke(choose.pick(&[self.offered.key, self.objects.fast_key])),
            12 => {
                let settings = SrqSettings::default().depth(choose.below(9).into());
                self.objects.srq = host.create_srq(end.pd, settings)?;
                if choose.one_in(3) { host.destroy_srq(srq) } else { Ok(()) }
            }
            13 => {
                let settings = CqSettings::default().entries(1 << choose.below(6));
                let new = host.create_cq(settings.timestamps(choose.any()))?;
                let old = std::mem::replace(&mut end.cq, new);
                if choose.one_in(3) { host.destroy_cq(old) } else { Ok(()) }
            }
            _ => {
                let other = choose.pick(&[Service::Management, Service::Rd, Service::Ud]);
                let settings =
                    QpSettings::default().service(choose.mostly(SERVICES[index], |_| other));
                let mut settings = settings.send_depth(1 << choose.below(5)).receive_depth(4);
                settings.srq = (index == WITH_SRQ).then_some(srq);
                let new =
                    host.create_qp(end.pd, end.cq, settings.send_slices(choose.below(9).into()))?;
                let old = std::mem::replace(&mut end.qp, new);
                if choose.any() { host.destroy_qp(old) } else { Ok(()) }
            }
        }
    }

    /// Puts a MAD to the card's own agents, or sends one through a special QP.
    fn ask_agent(&mut self, choose: &mut Choices) -> Result<()> {
        let (port, get) = (choose.pick(&[2, 1]), agent_get(choose).with_m_key(0));
        if choose.any() {
            let to = self.hosts.lid(choose.pick(&[SERVER, CLIENT]), port);
            return self.host().send_mad(Path::to(to).port(port), &get);
        }
        let answer = self.host().ask_firmware(port, &get).ok();
        self.host().ask_firmware(port, &agent_change(choose, get, answer)).map(drop)
    }
}
