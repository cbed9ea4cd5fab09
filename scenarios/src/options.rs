//! How a script is run.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use lab::{Profile, TimingSettings};
use qemu_glue::guest::GuestOptions;
use runtime::Strictness;
use serde_json::Value;

use crate::Verdict;

/// How a script is run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunOptions {
    /// The source of every random choice.
    pub seed: u64,
    /// With `false`, `fault()` injects nothing, and no fault has to fire.
    pub faults: bool,
    /// Which diagnoses fail the run.
    pub strictness: Strictness,
    /// Whether [`Run::diagnoses`](crate::Run::diagnoses) has every note too.
    pub notes: bool,
    /// How long the run may take on the wall clock.
    pub timeout: Duration,
    /// Where to capture packets.
    pub pcap: Option<PathBuf>,
    /// Where to record the lab, for `hcasim replay`.
    pub record: Option<PathBuf>,
    /// Where to write every event, as a line of JSON.
    pub event_log: Option<PathBuf>,
    /// The cards' model, unless the script says.
    pub profile: Profile,
    /// Whether the cards check send buffers, unless the script says.
    pub check_send_buffers: bool,
    /// The slowdown and settings of timed links, for a script that says nothing of its links.
    pub timed_links: Option<(u32, TimingSettings)>,
    /// What guests are like, unless the script says. Its `cancel` ends any run.
    pub guest: GuestOptions,
    /// More arguments for [`Run::repeat`](crate::Run::repeat), such as those that gave the guests' options.
    pub repeat_arguments: Vec<String>,
    /// Told of slow steps, such as building the guest kit.
    pub on_progress: fn(&str),
    /// Told of each file that the script is about to read. An error makes the run invalid.
    pub on_input: fn(&Path) -> Result<(), String>,
    /// What runs the `trial` function.
    pub trials: Option<Arc<dyn Trials>>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            seed: 0,
            faults: true,
            strictness: Strictness::default(),
            notes: false,
            timeout: Duration::from_secs(900),
            pcap: None,
            record: None,
            event_log: None,
            profile: Profile::default(),
            check_send_buffers: false,
            timed_links: None,
            guest: GuestOptions::default(),
            repeat_arguments: Vec::new(),
            on_progress: |_| {},
            on_input: |_| Ok(()),
            trials: None,
        }
    }
}

/// Runs a script's trials. The fuzzer's crate, which depends on this one, supplies it.
pub trait Trials: std::fmt::Debug + Send + Sync {
    /// Gives the outcome, or why the run is to stop.
    fn run(&self, input: &Value, options: &RunOptions) -> Result<Value, (Verdict, String)>;
}
