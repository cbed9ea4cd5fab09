//! The settings of timed links, as the command line and scripts give them.

use device_model::CardTiming;
use fabric_sim::{HostTiming, Links};
use serde_json::{Map, Value};

use crate::LabOptions;
use crate::args::error::{refuse, shown};
use crate::args::{Argument, ControlError, FromArgument};

/// What differs from the defaults of the fabric and of the cards' profiles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimingSettings {
    cable_m: Option<u32>,
    switch_ns: Option<u32>,
    buffer_bytes: Option<u32>,
    latency_ns: Option<u32>,
    fetch_ns: Option<u32>,
    messages_per_s: Option<u32>,
    pcie_mbps: Option<u32>,
    pfc: Option<u8>,
    watchdog_us: Option<u32>,
    ecn_min_bytes: Option<u32>,
    ecn_max_bytes: Option<u32>,
    ecn_percent: Option<u32>,
}

impl TimingSettings {
    /// The name of each.
    pub const NAMES: &[&str] = &[
        "cable_m",
        "switch_ns",
        "buffer_bytes",
        "latency_ns",
        "fetch_ns",
        "messages_per_s",
        "pcie_mbps",
        "pfc",
        "watchdog_us",
        "ecn_min_bytes",
        "ecn_max_bytes",
        "ecn_percent",
    ];

    /// Reads words such as `cable_m=30`.
    pub fn from_words(words: &[String]) -> Result<Self, ControlError> {
        let mut fields = Map::new();
        for word in words {
            let Some((name, text)) = word.split_once('=') else {
                refuse!("write `{}` as NAME=NUMBER", shown(word));
            };
            let value = ib_protocol::text::number(text).map_or(text.into(), Value::from);
            if fields.insert(name.replace('-', "_"), value).is_some() {
                refuse!("`{}` is given twice", shown(name));
            }
        }
        Argument { name: "timing", value: &fields.into() }.get()
    }

    fn change(&self, card: &mut CardTiming) {
        card.latency_ns = self.latency_ns.unwrap_or(card.latency_ns);
        card.fetch_ns = self.fetch_ns.unwrap_or(card.fetch_ns);
        card.messages_per_s = self.messages_per_s.unwrap_or(card.messages_per_s);
        card.pcie_mbps = self.pcie_mbps.unwrap_or(card.pcie_mbps);
    }
}

impl FromArgument for TimingSettings {
    fn read(argument: Argument<'_>) -> Result<Self, ControlError> {
        let given = argument.options(Self::NAMES)?;
        Ok(Self {
            cable_m: given.at("cable_m").between(0, 1_000_000)?,
            switch_ns: given.at("switch_ns").between(0, 1_000_000)?,
            buffer_bytes: given.at("buffer_bytes").between(4224, 131_072)?,
            latency_ns: given.at("latency_ns").between(0, 1_000_000)?,
            fetch_ns: given.at("fetch_ns").between(0, 1_000_000)?,
            messages_per_s: match given.at("messages_per_s") {
                rate if rate.value.as_u64() == Some(0) => Some(0),
                rate => rate.between(CardTiming::MIN_MESSAGES_PER_S, 1_000_000_000)?,
            },
            pcie_mbps: given.at("pcie_mbps").between(0, 10_000_000)?,
            pfc: given.at("pfc").between(0, u8::MAX)?,
            watchdog_us: given.at("watchdog_us").between(0, 60_000_000)?,
            ecn_min_bytes: given.at("ecn_min_bytes").between(0, 1 << 30)?,
            ecn_max_bytes: given.at("ecn_max_bytes").between(0, 1 << 30)?,
            ecn_percent: given.at("ecn_percent").between(0, 100)?,
        })
    }
}

pub(super) fn host_timing(card: &CardTiming) -> HostTiming {
    HostTiming {
        latency_nanos: card.latency_ns,
        message_rate: card.messages_per_s,
        pcie_mbps: card.pcie_mbps,
    }
}

impl LabOptions {
    /// Gives the lab timed links, which run `slowdown` times as slowly as real ones. The settings go
    /// into the profiles, so choose those first.
    ///
    /// A CA with no card gets the latency of the lab's profile. It may be of any model, so only
    /// `settings` limit its rates.
    pub fn time_links(&mut self, slowdown: u32, settings: &TimingSettings) {
        let own = self.cards.iter_mut().filter_map(|card| card.profile.as_mut());
        own.chain([&mut self.profile]).for_each(|profile| settings.change(&mut profile.timing));
        let mut light = CardTiming { messages_per_s: 0, pcie_mbps: 0, ..self.profile.timing };
        settings.change(&mut light);
        self.fabric.links = Links::Timed;
        let timing = &mut self.fabric.timing;
        (timing.slowdown, timing.host) = (slowdown, host_timing(&light));
        timing.cable_metres = settings.cable_m.unwrap_or(timing.cable_metres);
        timing.switch_nanos = settings.switch_ns.unwrap_or(timing.switch_nanos);
        timing.buffer_bytes = settings.buffer_bytes.unwrap_or(timing.buffer_bytes);
        timing.pfc = settings.pfc.unwrap_or(timing.pfc);
        timing.watchdog_micros = settings.watchdog_us.unwrap_or(timing.watchdog_micros);
        timing.ecn.min_bytes = settings.ecn_min_bytes.unwrap_or(timing.ecn.min_bytes);
        timing.ecn.max_bytes = settings.ecn_max_bytes.unwrap_or(timing.ecn.max_bytes);
        timing.ecn.percent = settings.ecn_percent.unwrap_or(timing.ecn.percent);
    }
}
