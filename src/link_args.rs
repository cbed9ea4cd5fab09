//! The options that give links a rate.

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum, value_parser};
use fabric_sim::Timing;
use lab::TimingSettings;

#[derive(Args, Clone, Debug)]
pub struct LinkArgs {
    /// Whether links have a rate, credits and queues [default: instant, unless --slowdown or
    /// --timing is given]
    #[arg(long, value_enum)]
    links: Option<Links>,

    /// Run timed links this many times as slowly, so that guests can fill them [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(Timing::MAX_SLOWDOWN)))]
    slowdown: Option<u32>,

    /// Settings of timed links: cable_m, switch_ns, buffer_bytes, latency_ns, fetch_ns,
    /// messages_per_s and pcie_mbps; for Ethernet also pfc, watchdog_us, ecn_min_bytes, ecn_max_bytes
    /// and ecn_percent
    #[arg(long, value_name = "NAME=NUMBER", value_delimiter = ',')]
    timing: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Links {
    Instant,
    Timed,
}

impl LinkArgs {
    /// The slowdown and the settings, if links are timed.
    pub fn timed(&self) -> anyhow::Result<Option<(u32, TimingSettings)>> {
        let has_settings = self.slowdown.is_some() || !self.timing.is_empty();
        ensure!(
            !has_settings || self.links != Some(Links::Instant),
            "--slowdown and --timing are for timed links, not for --links instant"
        );
        let settings = TimingSettings::from_words(&self.timing).context("--timing")?;
        let is_timed = has_settings || self.links == Some(Links::Timed);
        Ok(is_timed.then_some((self.slowdown.unwrap_or(1), settings)))
    }

    /// The arguments that give the same.
    pub fn words(&self) -> impl Iterator<Item = String> {
        let links = (self.links == Some(Links::Timed)).then(|| "--links=timed".to_owned());
        let slowdown = self.slowdown.map(|factor| format!("--slowdown={factor}"));
        links
            .into_iter()
            .chain(slowdown)
            .chain(self.timing.iter().map(|it| format!("--timing={it}")))
    }
}
