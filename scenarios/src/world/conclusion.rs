//! The checks at a script's end, and what is kept of its run.

use lab::Lab;
use lab::fault::FaultStatus;
use qemu_glue::guest::Guest;
use runtime::Summary;

use super::hosts::Host;
use super::job::Job;
use super::{MAX_PRINTED, PATIENCE, World};
use crate::stop::{Result, Stop};
use crate::{Card, LabRecord, LinkState, Run, TrafficRecord};

/// How many flows of each pattern it keeps, and how many in all.
const FLOWS_OF_EACH: usize = 32;
const RECORDED_FLOWS: usize = 256;
const CONSOLE_LINES: usize = 10;
/// A shell's statuses for a program that it cannot execute, or cannot find.
const NOT_STARTED: [i32; 2] = [126, 127];

/// Titled lists of lines that may explain a failure.
type Evidence = Vec<(String, Vec<String>)>;

impl World {
    /// Makes the last checks, ends the programs, the guests and the lab, and records them in `run`.
    pub fn conclude(&mut self, outcome: Result<()>, run: &mut Run) -> (Result<()>, Evidence) {
        let outcome = outcome.and_then(|()| {
            let have_started =
                |world: &mut Self| !world.jobs.iter_mut().flatten().any(Job::is_starting);
            if !have_started(self) {
                self.wait(PATIENCE, |world| Ok(have_started(world).then_some(())))?;
            }
            self.check_polled()
        });
        let faults: Vec<_> = self.ask(|lab| lab.faults().cloned().collect()).unwrap_or_default();
        let summary = self.ask(Summary::of);
        let mut outcome = outcome.and_then(|()| self.last_checks(&faults, summary.as_ref()));
        for job in self.failed_jobs(faults.iter().any(|fault| fault.fired > 0)) {
            add_failure(&mut outcome, job);
        }
        let notices = self.plan.iter().flat_map(|plan| plan.notices.iter().cloned());
        let diagnoses = summary.iter().flat_map(|summary| summary.lines(self.options.notes));
        run.diagnoses = notices.chain(diagnoses).collect();
        self.mark_statuses();
        run.lab = self.ask(record);
        let failure = outcome.as_ref().err().map(|failure| &failure.message);
        let evidence = failure.map(|told| self.evidence(&faults, told)).unwrap_or_default();
        if let (Some(record), Some(bench)) = (&mut run.lab, &self.bench) {
            bench.journal().complete(record);
            record.is_repeatable = bench.is_virtual();
        }
        self.jobs.clear();
        self.hosts.clear();
        if let Some(Err(stop)) = self.bench.take().map(|mut bench| bench.finish()) {
            // A lab that died explains whatever the script saw after that.
            add_failure(&mut outcome, stop);
        }
        if self.printed.len() > MAX_PRINTED {
            let rest = if outcome.is_ok() { "" } else { ", and the rest is not kept" };
            let excess = format!("the script has printed over {} MiB{rest}", MAX_PRINTED >> 20);
            add_failure(&mut outcome, Stop::failed(excess));
        }
        (run.output, run.checks) = (std::mem::take(&mut self.printed), self.expectations);
        run.skipped_lines = std::mem::take(&mut self.skipped_lines);
        (outcome, evidence)
    }

    /// Gives `None` if the lab was never built, or has died.
    fn ask<R: Send + 'static>(&mut self, question: fn(&Lab) -> R) -> Option<R> {
        self.bench.as_mut()?.with(move |lab, _| Ok(question(lab))).ok()
    }

    fn last_checks(&self, faults: &[FaultStatus], lab: Option<&Summary>) -> Result<()> {
        self.hosts.iter().try_for_each(Host::check_kernel)?;
        for injected in self.faults.iter().filter(|injected| injected.must_fire) {
            let status = faults.iter().find(|status| Some(status.id) == injected.id);
            if let Some(FaultStatus { injection, fired: 0, .. }) = status {
                let stop = Stop::failed(format!("this fault never fired: {injection}"));
                return Err(stop.at(injected.position));
            }
        }
        if self.expectations == 0 {
            return Err(Stop::invalid("the script expects nothing, and waits for nothing"));
        }
        let objections = lab.map(|lab| self.options.strictness.objections(lab)).unwrap_or_default();
        if !objections.is_empty() {
            return Err(Stop::failed(objections.join("\n")));
        }
        Ok(())
    }

    /// The launched commands that have failed unseen. A fault excuses any that could be started.
    fn failed_jobs(&mut self, has_fault_fired: bool) -> Vec<Stop> {
        let failure = |job: &mut Job| {
            let (position, status) = (job.unattended?, job.status().ok()??);
            if status == 0 || has_fault_fired && !NOT_STARTED.contains(&status) {
                return None;
            }
            let (title, output) = (job.title(), job.all_output().unwrap_or_default());
            let message =
                format!("{title} failed, and nobody waited for it\nstatus {status}, with {output}");
            Some(Stop::failed(message).at(position))
        };
        self.jobs.iter_mut().flatten().filter_map(failure).collect()
    }

    /// `told` is what the failure says already.
    fn evidence(&mut self, faults: &[FaultStatus], told: &str) -> Evidence {
        let fault = |status: &FaultStatus| match status.fired {
            0 => format!("{}: never fired", status.injection),
            1 => format!("{}: fired once", status.injection),
            count => format!("{}: fired {count} times", status.injection),
        };
        let events = self.bench.iter().flat_map(|bench| bench.journal().explanation());
        let mut evidence = vec![
            ("faults".to_owned(), faults.iter().rev().take(16).rev().map(fault).collect()),
            ("last events".to_owned(), events.map(|event| event.to_string()).collect()),
        ];
        for host in &mut self.hosts {
            host.follow_log();
            for report in host.guest().map(Guest::kernel_reports).unwrap_or_default() {
                if !report.lines.iter().all(|line| told.contains(line)) {
                    let title = format!("{}'s kernel reported `{}`", host.name, report.title);
                    evidence.push((title, report.lines));
                }
            }
            let lines = host.log.since(host.log.end().saturating_sub(CONSOLE_LINES));
            let lines = lines.filter_map(|(_, line)| line.as_str().map(str::to_owned));
            evidence.push((format!("end of {}'s console", host.name), lines.collect()));
        }
        evidence.retain(|(_, lines): &(_, Vec<_>)| !lines.is_empty());
        evidence
    }
}

/// The first failure stands, and later ones are added to its message.
fn add_failure(outcome: &mut Result<()>, stop: Stop) {
    match outcome {
        Ok(()) => *outcome = Err(stop),
        Err(first) => first.message += &format!("\n{}", stop.message),
    }
}

pub(super) fn record(lab: &Lab) -> LabRecord {
    let card = |card| Card { name: lab.name(card).to_owned(), node: lab.node(card) };
    let links = lab.topology().cables().iter().map(|cable| {
        let ports = cable.ends.map(|end| lab.port(end));
        let is_active = ports.iter().all(|port| port.is_some_and(|port| port.is_active()));
        let link = ports[0].and_then(|port| port.link()).and(ports[1].and_then(|port| port.link()));
        LinkState { ends: cable.ends, link, is_active }
    });
    LabRecord {
        topology: lab.topology().clone(),
        labels: lab.topology().iter().map(|(node, _)| lab.node_name(node)).collect(),
        links: links.collect(),
        cards: lab.cards().map(card).collect(),
        end: lab.now(),
        is_repeatable: false,
        events: Vec::new(),
        events_left_out: 0,
        faults: lab.faults().cloned().collect(),
        programs: Vec::new(),
        milestones: Vec::new(),
        lids: Vec::new(),
        traffic: traffic(lab),
    }
}

fn traffic(lab: &Lab) -> Option<TrafficRecord> {
    let (fabric, patterns) = (lab.fabric(), Vec::from_iter(lab.traffic_reports()));
    let slowdown = fabric.timing()?.slowdown;
    let firsts = patterns
        .iter()
        .flat_map(|it| lab.flows_of(Some(it.id)))
        .flat_map(|it| it.take(FLOWS_OF_EACH));
    let report = |id| Some((id, lab.flow_report(&fabric.flow(id)?)));
    let flows = firsts.take(RECORDED_FLOWS).filter_map(report).collect();
    let all = lab.flows_of(None).ok()?.filter_map(|id| fabric.flow(id));
    let times =
        all.filter(|it| it.delivered == it.bytes).filter_map(|it| Some(it.ended? - it.started?));
    let mut completion_seconds = Vec::from_iter(times.map(|time| lab.modelled_seconds(time)));
    completion_seconds.sort_by(f64::total_cmp);
    Some(TrafficRecord {
        slowdown,
        patterns,
        flows,
        completion_seconds,
        samples: fabric.samples().to_vec(),
    })
}
