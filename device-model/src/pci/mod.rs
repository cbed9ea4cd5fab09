//! The card as a PCI function: configuration space and interrupts.

mod config;
mod interrupts;
mod vpd;

pub(crate) use config::{Bars, ConfigSpace};
pub(crate) use interrupts::Interrupts;

/// One of the function's address spaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Region {
    /// PCI Express configuration space.
    Config,
    /// The command register and the other global registers.
    Bar0,
    /// Doorbell pages (UARs), then BlueFlame pages.
    Bar2,
}
