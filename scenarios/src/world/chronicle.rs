//! What a report tells besides the lab's events: programs, changes of master, and whose LID was whose.

use ib_protocol::mad::Capabilities;
use ib_protocol::{Lid, Time};
use lab::{Event, EventKind, Lab, NodeId, PortId};

use super::World;
use super::job::Job;
use crate::stop::Result;
use crate::{Happening, Milestone, Program};

/// A script that makes more, in a loop, has the rest left out of its report.
const MAX_MILESTONES: usize = 2000;
const MAX_LID_TABLES: usize = 256;
const MAX_TEXT: usize = 2000;

#[derive(Default)]
pub(crate) struct Chronicle {
    pub milestones: Vec<Milestone>,
    pub programs: Vec<Program>,
    pub lids: Vec<(u64, Vec<(Lid, NodeId)>)>,
    /// The latest event's sequence number.
    latest: u64,
    /// There are several while a subnet is split, or during a handover.
    masters: Vec<PortId>,
    /// The last node that configured a port, as only a master should.
    claimant: Option<(String, NodeId)>,
}

impl Chronicle {
    pub fn add(&mut self, time: Time, node: String, what: Happening) {
        if self.milestones.len() < MAX_MILESTONES {
            self.milestones.push(Milestone { time, after: self.latest, node, what });
        }
    }

    pub fn note(&mut self, lab: &Lab, event: &Event) {
        self.latest = event.sequence;
        match &event.kind {
            EventKind::Packet(mad)
                if mad.opcode == "SET"
                    && mad.attribute.as_deref() == Some("PORT_INFO")
                    && self.claimant.as_ref().is_none_or(|(name, _)| *name != mad.source) =>
            {
                let node = lab.find_node(&mad.source).ok();
                self.claimant = node.map(|node| (mad.source.clone(), node));
            }
            EventKind::Diagnosis { .. } => self.note_lids(lab),
            _ => {}
        }
    }

    /// Diagnoses name ports by their LIDs, which may be another's by the end of the run.
    fn note_lids(&mut self, lab: &Lab) {
        let ports = lab.cards().flat_map(|card| ports_of(lab, lab.node(card)));
        let lids = ports.filter_map(|at| Some((lab.port(at)?.lid(), at.node)));
        let mut lids = Vec::from_iter(lids.filter(|(lid, _)| lid.is_unicast()));
        if self.lids.len() >= MAX_LID_TABLES {
            lids.clear();
        }
        if self.lids.last().is_none_or(|(_, known)| *known != lids) {
            self.lids.push((self.latest, lids));
        }
    }

    /// A master is a port that runs an SM and names itself as its SM, whichever program that is.
    pub fn follow_masters(&mut self, lab: &Lab) {
        let is_master = |at: &PortId| {
            let port = lab.port(*at);
            port.is_some_and(|it| it.info().can(Capabilities::IS_SM) && it.owns(it.sm_lid()))
        };
        for gone in Vec::from_iter(self.masters.extract_if(.., |at| !is_master(at))) {
            self.claimant.take_if(|(_, node)| *node == gone.node);
            self.add(lab.now(), lab.node_name(gone.node), Happening::NoLongerMaster);
        }
        let built_in = lab.fabric().sm_port();
        let claimed = self.claimant.as_ref().map(|&(_, node)| node);
        for at in built_in.into_iter().chain(claimed.into_iter().flat_map(|it| ports_of(lab, it))) {
            if !self.masters.contains(&at) && is_master(&at) {
                self.masters.push(at);
                let what = Happening::Master { is_built_in: built_in == Some(at) };
                self.add(lab.now(), lab.node_name(at.node), what);
            }
        }
    }
}

/// The ports of a node that have a LID of their own.
fn ports_of(lab: &Lab, node: NodeId) -> impl Iterator<Item = PortId> + use<> {
    let model = lab.topology().node(node);
    (if model.is_switch() { 0..=0 } else { 1..=model.ports }).map(move |port| node.port(port))
}

/// As much of a command or a line as a report keeps.
pub(crate) fn excerpt(text: &str) -> String {
    text.trim().chars().take(MAX_TEXT).collect()
}

impl World {
    /// Notes that something happens now.
    pub fn mark(&mut self, node: &str, what: Happening) -> Result<()> {
        let now = self.now()?;
        let mut journal = self.bench()?.journal();
        if matches!(what, Happening::Signalled { .. }) {
            journal.keep_around_first_cause();
        }
        journal.chronicle.add(now, node.to_owned(), what);
        Ok(())
    }

    /// `node` is what events call the place where the job runs.
    pub fn mark_start(&mut self, job: &mut Job, node: String) -> Result<()> {
        let program = {
            let programs = &mut self.bench()?.journal().chronicle.programs;
            if programs.len() >= MAX_MILESTONES {
                return Ok(());
            }
            let command = excerpt(&job.command);
            programs.push(Program { node: node.clone(), command, status: None });
            programs.len() - 1
        };
        job.program = Some((program, node.clone()));
        self.mark(&node, Happening::Started { program })
    }

    /// Notes what a job does, if it is in the chronicle.
    pub fn mark_job(&mut self, job: &Job, what: impl FnOnce(usize) -> Happening) -> Result<()> {
        job.program.as_ref().map_or(Ok(()), |(program, node)| self.mark(node, what(*program)))
    }

    /// Notes a job's end, once, and its status when that is known.
    pub fn mark_end(&mut self, job: &mut Job) -> Result<()> {
        if let (Some((program, _)), Some(status)) = (&job.program, job.known_status()) {
            self.bench()?.journal().chronicle.programs[*program].status = Some(status);
        }
        if !job.is_end_marked && job.has_ended() {
            job.is_end_marked = true;
            self.mark_job(job, |program| Happening::Ended { program })?;
        }
        Ok(())
    }

    /// The same for each launched job that the script is not looking at.
    pub(super) fn mark_ends(&mut self) -> Result<()> {
        let mut jobs = std::mem::take(&mut self.jobs);
        let mut running = jobs.iter_mut().flatten().filter(|job| !job.is_end_marked);
        let marked = running.try_for_each(|job| self.mark_end(job));
        self.jobs = jobs;
        marked
    }

    /// At the script's end, when nothing more depends on a job's errors.
    pub(super) fn mark_statuses(&mut self) {
        for mut job in std::mem::take(&mut self.jobs).into_iter().flatten() {
            let _ = job.status();
            // The lab may have died, which is told elsewhere.
            let _ = self.mark_end(&mut job);
            self.jobs.push(Some(job));
        }
    }
}
