//! Scenarios: scripts that hold a lab, a stimulus and expectations.
//!
//! ```
//! use scenarios::{RunOptions, Script, Verdict};
//!
//! let text = r#"let a = host(); start(); expect(a.port().state, "ACTIVE");"#;
//! let run = scenarios::run(&Script::new("one-host", text), &RunOptions::default());
//! assert_eq!(run.verdict, Verdict::Passed);
//! ```

#![forbid(unsafe_code)]

mod batch;
mod functions;
mod inputs;
mod junit;
mod language;
mod markup;
mod options;
mod record;
mod report;
mod runner;
mod script;
mod stop;
mod value;
mod world;

pub use batch::{Batch, Shard};
pub use functions::diagnosis_codes;
pub use inputs::guest_inputs;
pub use junit::Junit;
pub use options::{RunOptions, Trials};
pub use record::{
    Card, Happening, LabRecord, LinkState, Milestone, Program, Run, TrafficRecord, Verdict,
};
pub use report::Report;
pub use runner::run;
pub use script::{Script, ScriptError, library};
pub use world::replayed::Replayed;
