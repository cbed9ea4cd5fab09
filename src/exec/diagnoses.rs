//! Shows a joined lab's diagnoses while a command runs, as `exec` shows those of its own lab.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use runtime::Printer;
use runtime::control::{Client, Followed};
use serde_json::Value;

use crate::output::Stderr;

pub struct Diagnoses {
    directory: PathBuf,
    shown: Arc<Mutex<Shown>>,
}

struct Shown {
    printer: Printer,
    /// That of the last event which has been dealt with.
    sequence: u64,
}

impl Diagnoses {
    /// Shows those from now on as they come, as they may say why a command hangs.
    pub fn follow(directory: &Path) -> anyhow::Result<Self> {
        let mut client = Client::connect(directory)?;
        let latest = client.execute(&"events count=1".parse()?)?;
        let sequence = latest[0]["sequence"].as_u64().unwrap_or(0);
        let mut follower = client.follow(&after(sequence).parse()?)?;
        let printer = Printer::new(Stderr, tracing::enabled!(tracing::Level::INFO));
        let shown = Arc::new(Mutex::new(Shown { printer, sequence }));
        let shared = Arc::clone(&shown);
        std::thread::spawn(move || {
            while let Ok(news) = follower.wait() {
                if let Followed::Events(events) = news {
                    shared.lock().unwrap_or_else(PoisonError::into_inner).show(&events);
                }
            }
        });
        Ok(Self { directory: directory.to_owned(), shown })
    }

    /// Shows those that are still on their way, and no later ones.
    pub fn finish(self) -> anyhow::Result<()> {
        let mut shown = self.shown.lock().unwrap_or_else(PoisonError::into_inner);
        let rest = after(shown.sequence).parse()?;
        // The command's own ending tells of a lab that has gone.
        let rest = Client::connect(&self.directory).and_then(|mut lab| lab.execute(&rest));
        if let Ok(Value::Array(events)) = rest {
            shown.show(&events);
        }
        shown.sequence = u64::MAX;
        Ok(())
    }
}

impl Shown {
    fn show(&mut self, events: &[Value]) {
        for event in events {
            if let Some(sequence) = event["sequence"].as_u64().filter(|&it| it > self.sequence) {
                self.sequence = sequence;
                self.printer.print_event(event);
            }
        }
    }
}

fn after(sequence: u64) -> String {
    format!("events kinds=diagnosis since={sequence} count={}", u16::MAX)
}
