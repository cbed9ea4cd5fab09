use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use ib_protocol::Time;
use lab::{CardId, Lab, LabOptions};
use runtime::{Error, FrontEnd, RunningLab, Runtime, RuntimeOptions};

const PATIENCE: Duration = Duration::from_secs(30);

/// Tells the time of each turn, and asks for one at `alarm`.
struct Witness {
    turns: Sender<Time>,
    alarm: Option<Time>,
}

impl FrontEnd for Witness {
    fn ready(&mut self, _: u32, _: &mut Lab) {}

    fn after_turn(&mut self, lab: &mut Lab) {
        self.alarm.take_if(|alarm| *alarm <= lab.now());
        let _ = self.turns.send(lab.now());
    }

    fn next_deadline(&self) -> Option<Time> {
        self.alarm
    }
}

fn start(options: RuntimeOptions, after: Option<Duration>) -> (RunningLab, Receiver<Time>, Time) {
    let mut lab = Lab::new(&LabOptions::star(2).unwrap()).unwrap();
    lab.run_for(Duration::from_secs(60));
    let (start, (turns, seen)) = (lab.now(), mpsc::channel());
    let mut runtime = Runtime::new(lab, options).unwrap();
    runtime.add(|_, _| Ok(Witness { turns, alarm: after.map(|wait| start + wait) })).unwrap();
    (runtime.spawn().unwrap(), seen, start)
}

#[test]
fn a_call_runs_on_the_lab_until_it_stops() {
    let (running, ..) = start(RuntimeOptions::default(), None);
    let handle = running.handle().clone();
    assert_eq!(handle.call(|lab| lab.name(CardId(1)).to_owned()).unwrap(), "node2");
    assert_eq!(crate::driver_mistakes(&running.finish().unwrap()), 0);
    assert!(matches!(handle.call(|_| ()), Err(Error::Stopped)));
}

#[test]
fn an_idle_lab_sleeps_until_its_deadline() {
    let wait = Duration::from_millis(200);
    let (_running, seen, start) = start(RuntimeOptions::default(), Some(wait));
    let turns = std::iter::repeat_with(|| seen.recv_timeout(PATIENCE).unwrap());
    assert_eq!(turns.take_while(|&now| now < start + wait).count(), 1);
    assert!(seen.recv_timeout(wait).is_err(), "it woke for nothing");
}

#[test]
fn a_panic_fails_every_caller() {
    let (report, reported) = mpsc::channel();
    let options = RuntimeOptions {
        on_failure: Some(Box::new(move |error| report.send(error.to_string()).unwrap())),
        ..Default::default()
    };
    let (running, ..) = start(options, None);
    assert!(running.handle().call::<()>(|_| panic!("on purpose")).is_err());
    assert!(reported.recv_timeout(PATIENCE).unwrap().ends_with("a bug in hcasim: on purpose"));
    assert!(matches!(running.handle().call(|_| ()), Err(Error::Stopped)));
    assert!(matches!(running.finish(), Err(Error::Panicked(_))));
}
