//! The options that tune the built-in subnet manager.

use anyhow::ensure;
use clap::{Args, value_parser};
use fabric_sim::FabricOptions;

#[derive(Args, Clone, Debug, Default, PartialEq)]
pub struct SmArgs {
    /// Its priority against other subnet managers [default: 0]
    #[arg(long, value_name = "0-15", value_parser = value_parser!(u8).range(0..=15))]
    sm_priority: Option<u8>,

    /// The LMC that it gives to every CA port [default: each port's own]
    #[arg(long, value_name = "0-7", value_parser = value_parser!(u8).range(0..=7))]
    lmc: Option<u8>,

    /// The M_Key that it protects ports with
    #[arg(long, value_name = "KEY", value_parser = decimal_or_hexadecimal)]
    m_key: Option<u64>,

    /// Make it leave McastPkeyTrapSuppressionEnabled off
    #[arg(long)]
    no_trap_suppression: bool,

    /// Make it turn congestion control on, and Ethernet switches mark for DCQCN. This acts on timed
    /// links
    #[arg(long)]
    congestion_control: bool,
}

impl SmArgs {
    pub fn apply(&self, options: &mut FabricOptions) -> anyhow::Result<()> {
        ensure!(
            options.sm || *self == Self::default(),
            "--sm-priority, --lmc, --m-key, --no-trap-suppression and --congestion-control are for the built-in subnet manager, which --sm none turns off"
        );
        options.sm_priority = self.sm_priority.unwrap_or(options.sm_priority);
        options.lmc = self.lmc;
        options.m_key = self.m_key.unwrap_or(options.m_key);
        options.suppress_multicast_traps = !self.no_trap_suppression;
        options.congestion_control = self.congestion_control;
        Ok(())
    }
}

fn decimal_or_hexadecimal(text: &str) -> Result<u64, &'static str> {
    ib_protocol::text::number(text).ok_or("it must be a number of up to 64 bits")
}
