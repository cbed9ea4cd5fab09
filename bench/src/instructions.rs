//! Counts the instructions of [`run_sends`](crate::run_sends) with callgrind.

use std::io;
use std::ops::RangeFrom;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::report::Series;
use crate::sends::{BATCH, MARKER};
use crate::{Effort, Measurement, Row};

/// Why instructions were not counted.
#[derive(Debug, thiserror::Error)]
pub enum CountError {
    /// There is no `valgrind` on the `PATH`.
    #[error("counting instructions needs valgrind; on Debian: apt install valgrind")]
    NoValgrind,
    /// It did not start, or had no folder to write to.
    #[error("cannot run valgrind: {0}")]
    Io(#[from] io::Error),
    /// It failed, or the program under it did.
    #[error("valgrind failed: {0}")]
    Failed(String),
    /// Its files are not as expected.
    #[error("callgrind left no count for part {0} of the run")]
    NoCount(usize),
}

/// Measures those of `rows` that run in [`Place::NoGuest`](crate::Place::NoGuest). `sends` is a
/// program that calls [`run_sends`](crate::run_sends) for the same rows and effort.
pub fn count_instructions(
    sends: &Command,
    rows: &[Row],
    effort: Effort,
) -> Result<Vec<Measurement>, CountError> {
    let folder = tempfile::Builder::new().prefix("hcasim-").tempdir()?;
    run_callgrind(sends, folder.path())?;
    let mut parts = 1..;
    let (alone, with_driver) = read_series(folder.path(), &mut parts, effort)?;
    let mut found = Vec::new();
    if rows.contains(&Row::ManyQps) {
        let (crowded, _) = read_series(folder.path(), &mut parts, effort)?;
        found.push(Measurement::new(Row::ManyQps, crowded, Some(alone.named("with none"))));
    }
    if rows.contains(&Row::Instructions) {
        let details = vec![with_driver];
        found.push(Measurement { row: Row::Instructions, figure: alone, baseline: None, details });
    }
    Ok(found)
}

/// The instructions of a send in each sample: the lab's, and those with the driver's added.
fn read_series(
    folder: &Path,
    parts: &mut RangeFrom<usize>,
    effort: Effort,
) -> Result<(Series, Series), CountError> {
    let mut next_count = || count_in(folder, parts.next().unwrap_or_default());
    let [mut lab, mut both] = ["hcasim", "with the built-in driver's work"].map(Series::new);
    let _set_up = next_count()?;
    for _ in 0..effort.samples() {
        let (mut of_lab, mut of_driver) = (0.0, 0.0);
        for _ in 0..BATCH {
            of_lab += next_count()?;
            of_driver += next_count()?;
        }
        lab.samples.push(of_lab / f64::from(BATCH));
        both.samples.push((of_lab + of_driver) / f64::from(BATCH));
    }
    Ok((lab, both))
}

fn run_callgrind(sends: &Command, folder: &Path) -> Result<(), CountError> {
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--command-line-only=yes", "--tool=callgrind", "--quiet", "--vgdb=no"]);
    valgrind.args([
        "--dump-line=no",
        "--callgrind-out-file=count",
        &format!("--dump-before={MARKER}"),
    ]);
    valgrind.arg(sends.get_program()).args(sends.get_args());
    // Tracing would be counted too.
    valgrind.env_remove("HCASIM_LOG").current_dir(folder).stdin(Stdio::null());
    let output = valgrind.output().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => CountError::NoValgrind,
        _ => error.into(),
    })?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(CountError::Failed(format!("{}\n{said}", output.status).trim_end().to_owned()))
}

fn count_in(folder: &Path, part: usize) -> Result<f64, CountError> {
    let bytes = std::fs::read(folder.join(format!("count.{part}"))).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let total = text.lines().find_map(|line| line.strip_prefix("totals:")?.trim().parse().ok());
    total.ok_or(CountError::NoCount(part))
}
