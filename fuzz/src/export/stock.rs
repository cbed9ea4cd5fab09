//! Writes a scenario that takes a stock kernel through the steps that a finding's trials took.

use std::cmp::Reverse;

use device_model::{Family, Profile};

use super::faults::{Fault, Trigger};
use crate::finding::Finding;
use crate::machine::{Landmark, Made, Outcome, Step, Verbs};
use crate::report::Kind;
use crate::trial::{Change, Trial};

/// A guest runs on the wall clock, and can miss a moment that the fuzzer's kernel always meets.
const ROUNDS_OF_A_RACE: u32 = 3;

struct Script {
    lines: Vec<String>,
    family: Family,
    ports: u8,
}

/// Fails with the reason if a deviation has no fault to stand for it.
pub(super) fn scenario(finding: &Finding, outcomes: &[Outcome]) -> Result<String, String> {
    let (last, title) = (&finding.case.last, &finding.report.title);
    let (family, profile) = (last.family(), &last.profile);
    let ports = Profile::named(profile).unwrap_or_default().ports();
    let mut script = Script { lines: Vec::new(), family, ports };
    for (trial, outcome) in finding.case.trials().zip(outcomes) {
        script.add_trial(trial, outcome)?;
    }

    let all = || outcomes.iter().flat_map(|it| &it.made).map(|made| made.deviation.change);
    // A driver that waits a minute for a command is not hung.
    let is_slow = |it| matches!(it, Change::Lose | Change::DelayUs(_) | Change::AllOnesMs(_));
    let (hung_after, within) = if all().any(is_slow) { (120, 300) } else { (15, 45) };
    let needs = match finding.report.kind {
        Kind::Kasan => "// Only a kernel with CONFIG_KASAN reports it; name one with --kernel.\n",
        Kind::Ubsan => "// Only a kernel with CONFIG_UBSAN reports it; name one with --kernel.\n",
        Kind::Lockdep => {
            "// Only a kernel with CONFIG_PROVE_LOCKING reports it; name one with --kernel.\n"
        }
        Kind::Warning | Kind::Oops | Kind::Hang => "",
    };
    let mut body = script.lines;
    if last.workload.binds() {
        body.insert(0, "a.run(unbind, step);".into());
    }
    if all().any(Change::is_incident) {
        body.extend(["", "a.run(unbind, step);", "a.run(bind, step);"].map(String::from));
        body.push("a.wait_ports();".into());
        body.iter_mut().filter(|line| !line.is_empty()).for_each(|line| line.insert_str(0, "    "));
        body.insert(0, "// It depends on timing, so it gets several chances.".into());
        body.insert(1, format!("for round in 0..{ROUNDS_OF_A_RACE} {{"));
        body.push("}".into());
    }
    let driver = format!("/sys/bus/pci/drivers/{family}_core");
    Ok(format!(
        "// {title}\n//\n\
         // This fails if the guest's kernel reports a bug, or a step does not end.\n{needs}\
         lab(#{{ profile: \"{profile}\", ports: {ports} }});\n\
         let a = linux();\nstart();\n\
         a.run(\"sysctl kernel.hung_task_timeout_secs={hung_after} || true\");\n\
         let card = a.run(\"cd {driver}; printf %s 0000:*\").output;\n\
         let bind = `echo ${{card}} > {driver}/bind || true`;\n\
         let unbind = `echo ${{card}} > {driver}/unbind || true`;\n\
         // A step may fail, but it must end.\n\
         let step = #{{ status: at_least(0), within: \"{within}s\" }};\n\n{}\n",
        body.join("\n")
    ))
}

impl Script {
    fn add(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    fn add_trial(&mut self, trial: &Trial, outcome: &Outcome) -> Result<(), String> {
        self.add(format!("// {}.", trial.workload.in_words()));
        self.add("forget();");
        self.add_triggers(trial, &outcome.made)?;
        if let Some(fault) = trial.workload.opening().and_then(Fault::incident) {
            self.add(format!("{};", fault.call()));
        }
        let mut resets_seen = 0;
        for (index, &step) in outcome.steps.iter().enumerate() {
            let is_here = |it: &&Made| it.step == index && it.deviation.change.is_incident();
            let incidents: Vec<_> = outcome.made.iter().filter(is_here).collect();
            self.add_step(step, &incidents, &mut resets_seen)?;
        }
        Ok(())
    }

    fn add_triggers(&mut self, trial: &Trial, all: &[Made]) -> Result<(), String> {
        let mut triggers: Vec<(Trigger, String, &Made)> = Vec::new();
        for made in all {
            let (trigger, start) = match (made.deviation.change.is_incident(), made.after) {
                (true, Landmark::Command(opcode, nth)) => {
                    (Trigger::hold(opcode, nth), format!("let {} = ", hold_name(made.after)))
                }
                (true, _) => continue,
                (false, _) => {
                    let trigger = Trigger::of(made, trial.workload, self.family);
                    (trigger.ok_or_else(|| self.refusal(made))?, String::new())
                }
            };
            let is_rival = |it: &Trigger| (&it.counts, it.nth) == (&trigger.counts, trigger.nth);
            match triggers.iter().find(|(other, ..)| is_rival(other)) {
                None => triggers.push((trigger, start, made)),
                Some((_, other, _)) if !start.is_empty() && *other == start => {}
                Some(_) => return Err("two faults cannot strike the same occasion".into()),
            }
        }
        // The oldest trigger is asked first, and one that fires hides that occasion from the rest.
        triggers.sort_by_key(|(trigger, ..)| Reverse(trigger.nth));
        for (trigger, start, made) in triggers {
            if start.is_empty() {
                self.add(format!("// {}.", made.deviation.in_words(self.family)));
            }
            self.add(format!("{start}{};", trigger.fault.call()));
        }
        Ok(())
    }

    fn add_step(
        &mut self,
        step: Step,
        incidents: &[&Made],
        resets_seen: &mut u32,
    ) -> Result<(), String> {
        let (before, during): (Vec<&Made>, Vec<&Made>) =
            incidents.iter().partition(|made| made.after == Landmark::Step);
        before.iter().try_for_each(|made| self.add_incident(made))?;
        let command = self.command(step);
        if during.is_empty() {
            self.add(format!("a.run({command}, step);"));
        } else {
            self.add(format!("let running = a.launch({command});"));
            for together in during.chunk_by(|one, other| one.after == other.after) {
                let after = together[0].after;
                if let Landmark::Reset(nth) = after {
                    for _ in std::mem::replace(resets_seen, nth)..nth {
                        self.add("wait_event(\"reset\", #{ node: a });");
                    }
                } else {
                    self.add(format!("wait_fired({});", hold_name(after)));
                }
                together.iter().try_for_each(|made| self.add_incident(made))?;
                if let Landmark::Command(..) = after {
                    self.add(format!("clear_fault({});", hold_name(after)));
                }
            }
        }
        if incidents.iter().any(|made| made.deviation.change == Change::Unbind) {
            self.add("unbinding.wait_exit(step);");
        }
        if !during.is_empty() {
            self.add("running.wait_exit(step);");
        }
        Ok(())
    }

    fn add_incident(&mut self, made: &Made) -> Result<(), String> {
        self.add(format!("// {}.", made.deviation.in_words(self.family)));
        let line = match made.deviation.change {
            Change::Unbind => "let unbinding = a.launch(unbind)".to_owned(),
            change => Fault::incident(change).ok_or_else(|| self.refusal(made))?.call(),
        };
        self.add(line + ";");
        Ok(())
    }

    fn refusal(&self, made: &Made) -> String {
        format!("no fault of a lab does this: {}", made.deviation.in_words(self.family))
    }

    /// What a guest's programs do in place of the agent's step, as a script's expression.
    fn command(&self, step: Step) -> String {
        let ports = self.ports;
        let set_links =
            |state| format!("ls /sys/class/net | grep ^ib | xargs -I@ ip link set @ {state}");
        let command = match step {
            Step::Bind => return "bind".into(),
            Step::Unbind => return "unbind".into(),
            Step::Open(_) => format!("{}; wait-for-ports {ports} 20", set_links("up")),
            Step::Close => set_links("down"),
            Step::Sleep(ms) => format!("sleep {}", f64::from(ms) / 1000.0),
            Step::Query => "ibv_devinfo -v; perfquery".into(),
            Step::Verbs(verbs) => {
                let program = match verbs {
                    Verbs::Reliable => "timeout 20 ibv_rc_pingpong -n 2",
                    Verbs::SharedReceives => "timeout 20 ibv_srq_pingpong -q 1 -n 2",
                    Verbs::Unreliable => "timeout 20 ibv_uc_pingpong -n 2",
                    Verbs::Datagrams => "timeout 20 ibv_ud_pingpong -n 2",
                };
                format!("{program} & sleep 2; {program} -i {ports} localhost; wait")
            }
            Step::Ping(bytes) => format!("ping -c 2 -w 3 -s {bytes} ff02::1%ib0"),
            Step::Continue | Step::ReportHang => "true".into(),
        };
        format!("\"{command}\"")
    }
}

fn hold_name(landmark: Landmark) -> String {
    match landmark {
        Landmark::Command(opcode, nth) => format!("at_{opcode}_{nth}").to_lowercase(),
        Landmark::Step | Landmark::Reset(_) => String::new(),
    }
}
