//! What a replay prints and writes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error};
use ib_protocol::text::shell_quoted;
use lab::Lab;
use lab::journal::Replay;
use runtime::{Capture, Printer};
use scenarios::{Replayed, Report};

use super::ReplayArgs;
use crate::files::claims::Output;

pub struct Outputs {
    printer: Printer,
    capture: Option<Arc<Capture>>,
    events: Replayed,
    report: Option<Report>,
}

impl Outputs {
    pub fn claim(args: &ReplayArgs) -> anyhow::Result<()> {
        args.pcap.iter().chain(&args.events).try_for_each(|path| Output::file(path).claim())?;
        args.report.iter().try_for_each(|folder| Output::folder(folder, Report::has_name).claim())
    }

    pub fn begin(args: &ReplayArgs, replay: &mut Replay) -> anyhow::Result<Self> {
        let report = args.report.as_ref().map(|folder| {
            Report::create(folder, None)
                .with_context(|| format!("cannot write {}", folder.display()))
        });
        let report = report.transpose()?;
        let start = replay.reader().header().start();
        let format = runtime::CaptureFormat::of(replay.lab());
        let capture =
            args.pcap.as_ref().map(|path| Capture::create(path, format, start).map(Arc::new));
        let capture = capture.transpose()?;
        if let Some(capture) = capture.clone() {
            replay.set_tap(move |now, layer, packet| capture.record(now, layer, packet));
        }
        let events = Replayed::new(args.events.as_deref()).map_err(Error::msg)?;
        let printer = Printer::new(crate::output::Stderr, tracing::enabled!(tracing::Level::INFO));
        Ok(Self { printer, capture, events, report })
    }

    pub fn catch_up(&mut self, lab: &mut Lab) {
        self.printer.catch_up(lab);
        self.events.catch_up(lab);
    }

    /// Completes each file that it can. `failure` is why the replay could not go on.
    pub fn finish(
        mut self,
        args: &ReplayArgs,
        replay: &mut Replay,
        failure: Option<String>,
        taken: Duration,
    ) -> anyhow::Result<()> {
        if failure.is_none() {
            self.printer.catch_up(replay.lab());
        }
        let captured = self.capture.iter().try_for_each(|capture| capture.finish());
        let logged = self.events.flush().map_err(Error::msg);
        if let Some((mut report, folder)) = self.report.zip(args.report.as_ref()) {
            let mut run = self.events.into_run(replay.lab(), failure);
            run.repeat =
                format!("hcasim replay {}", shell_quoted(&args.recording.to_string_lossy()));
            (run.name, run.seed, run.duration) =
                (args.name(), replay.reader().header().lab.seed, taken);
            let index = report.add(0, &run, None).and_then(|()| report.finish());
            let index = index.with_context(|| format!("cannot write {}", folder.display()))?;
            eprintln!("hcasim: the report is {}", index.display());
        }
        captured?;
        logged
    }
}
