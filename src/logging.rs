//! Tracing to standard error, chosen by `-v` or `HCASIM_LOG`.

use anyhow::Context;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

pub fn start(verbosity: u8) -> anyhow::Result<()> {
    let mut targets = match std::env::var("HCASIM_LOG") {
        Ok(text) if !text.is_empty() => text
            .parse::<Targets>()
            .with_context(|| format!("HCASIM_LOG={text} is not a list of LEVEL or PART=LEVEL"))?,
        _ => Targets::new().with_default(LevelFilter::WARN),
    };
    targets = match verbosity {
        0 => targets,
        1 => targets.with_default(LevelFilter::INFO),
        2 => targets.with_default(LevelFilter::DEBUG),
        _ => targets.with_default(LevelFilter::TRACE),
    };
    let lines = fmt::layer().with_writer(|| crate::output::Stderr).with_timer(fmt::time::uptime());
    // It would panic as it told standard error that standard error has failed.
    let lines = lines.log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(targets).init();
    Ok(())
}
