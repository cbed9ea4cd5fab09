//! A lab with the driver on every card, and the loop that runs them on virtual time.

use std::time::Duration;

use ib_protocol::mad::PortState;
use lab_core::{CardId, Lab, LabOptions, Profile};

use crate::{
    Completion, Cq, Driver, Error, Host, Options, Path, Qp, QpAttributes, QpState, Result,
};

/// How much virtual time a wait takes before it gives up.
const PATIENCE: Duration = Duration::from_secs(60);
/// How often the ports are looked at while the SM brings them up.
const PORT_POLL: Duration = Duration::from_millis(1);

/// Hosts with the built-in driver, cabled to a fabric. Time passes only in the calls made here.
pub struct Testbed {
    lab: Lab,
    drivers: Vec<Driver>,
}

impl Testbed {
    /// `hosts` hosts with ConnectX-3 cards on one switch, each with port 1 active.
    pub fn new(hosts: usize) -> Result<Self> {
        Self::of(Profile::default(), hosts)
    }

    /// As [`Self::new`], with cards of any model.
    pub fn of(profile: Profile, hosts: usize) -> Result<Self> {
        let mut lab = LabOptions::star(hosts)?;
        lab.profile = profile;
        Self::with(&lab, Options::default())
    }

    /// Any lab. Every card is probed, and a built-in SM is given time to bring the ports up.
    pub fn with(lab: &LabOptions, options: Options) -> Result<Self> {
        Self::on(Lab::new(lab)?, lab.fabric.sm, options)
    }

    /// As [`Self::with`], on a lab that has just been built, such as one that is being recorded.
    pub fn on(mut lab: Lab, has_sm: bool, options: Options) -> Result<Self> {
        let drivers = lab.cards().map(|card| Driver::new(&mut lab, card, options));
        let mut bed = Self { drivers: drivers.collect::<Result<_>>()?, lab };
        bed.drivers.iter_mut().try_for_each(|driver| driver.on(&mut bed.lab).probe())?;
        if has_sm { bed.wait_for_ports() } else { bed.wait_for_training() }?;
        // The ports' coming up is no news to the caller.
        bed.drivers.iter_mut().for_each(|driver| drop(driver.on(&mut bed.lab).take_events()));
        Ok(bed)
    }

    /// The lab: its diagnoses, cables, fabric and clock.
    pub fn lab(&mut self) -> &mut Lab {
        &mut self.lab
    }

    /// A host, counted from 0.
    pub fn host(&mut self, index: usize) -> Result<Host<'_>> {
        let driver =
            self.drivers.get_mut(index).ok_or(Error::Invalid("the lab has no such host"))?;
        Ok(driver.on(&mut self.lab))
    }

    /// The host of a card.
    pub fn host_of(&mut self, card: CardId) -> Result<Host<'_>> {
        self.host(card.index())
    }

    /// Runs the lab and the drivers until `done` has an answer, or for `timeout`.
    pub fn run_until<T>(
        &mut self,
        timeout: Duration,
        mut done: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let deadline = self.lab.now() + timeout;
        loop {
            for _ in 0..self.drivers.len() {
                let Some(card) = self.lab.poll_interrupted_card() else { break };
                self.host_of(card)?.service()?;
            }
            let answer = done(self)?;
            if answer.is_some() || self.lab.now() >= deadline {
                return Ok(answer);
            }
            self.lab.advance(deadline);
        }
    }

    /// Runs the lab and the drivers for a while.
    pub fn run_for(&mut self, duration: Duration) -> Result<()> {
        self.run_until(duration, |_| Ok(None::<()>)).map(drop)
    }

    /// Runs until no packet or interrupt is left, only timers.
    pub fn settle(&mut self) -> Result<()> {
        self.patiently("the traffic to end", |bed| Ok(bed.lab.is_quiet().then_some(())))
    }

    /// Runs until a CQ has a completion, for a minute of virtual time at most.
    pub fn wait(&mut self, cq: Cq) -> Result<Completion> {
        self.patiently("a completion", |bed| bed.host_of(cq.card)?.poll(cq))
    }

    /// Runs until links have trained, and every port that has one is active. Hosts whose driver is
    /// unloaded are left out.
    pub fn wait_for_ports(&mut self) -> Result<()> {
        self.wait_for_training()?;
        let deadline = self.lab.now() + PATIENCE;
        for index in 0..self.drivers.len() {
            for port in 1..=self.drivers[index].state.limits.ports {
                while !self.host(index)?.is_ethernet(port)
                    && let PortState::INIT | PortState::ARMED =
                        self.host(index)?.port_info(port)?.state()
                {
                    if self.lab.now() >= deadline {
                        return Err(Error::TimedOut("the SM to make the ports active"));
                    }
                    self.run_for(PORT_POLL)?;
                }
            }
        }
        self.settle()
    }

    /// Brings two QPs from reset to ready, each with the other as its peer, as [`Host::bring_up`]
    /// does. Both ends get `attributes`, with their paths' LIDs and any GIDs filled in, and expect
    /// its `send_psn`.
    pub fn connect(&mut self, a: Qp, b: Qp, attributes: QpAttributes) -> Result<()> {
        for (qp, peer) in [(a, b), (b, a)] {
            let mut own = attributes.remote_qp(peer.number);
            own.receive_psn = attributes.send_psn;
            own.path = Some(self.path_to(peer.card, attributes.path.unwrap_or_default())?);
            own.alternate_path =
                attributes.alternate_path.map(|path| self.path_to(peer.card, path)).transpose()?;
            self.host_of(qp.card)?.bring_up(qp, QpState::ReadyToSend, own)?;
        }
        Ok(())
    }

    /// `path`, led to the port of the same number on `card`. A `dgid` becomes that port's.
    pub fn path_to(&mut self, card: CardId, mut path: Path) -> Result<Path> {
        let mut peer = self.host_of(card)?;
        if peer.is_ethernet(path.port) {
            return path
                .leading_to(self.lab.card(card).port(path.port).ok_or(Error::NoSuch("port"))?);
        }
        path.dlid = peer.port_info(path.port)?.lid();
        path.dgid = path.dgid.map(|_| peer.gid(path.port)).transpose()?;
        Ok(path)
    }

    fn wait_for_training(&mut self) -> Result<()> {
        let trained_at = self.lab.cards().filter_map(|card| self.lab.trained_at(card)).max();
        self.run_for(trained_at.unwrap_or_default() - self.lab.now())?;
        // Training that takes no time is due now, and no round has run to notice.
        self.lab.handle_timeout();
        self.settle()
    }

    fn patiently<T>(
        &mut self,
        what: &'static str,
        done: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        self.run_until(PATIENCE, done)?.ok_or(Error::TimedOut(what))
    }
}
