//! The card as a PCI function: configuration space, interrupts and the two BARs.

mod aftermath;
mod bars;
mod config;
mod interrupts;
mod vpd;

pub(crate) use aftermath::Aftermath;
pub(crate) use bars::Registers;
pub(crate) use config::ConfigSpace;
pub(crate) use interrupts::Interrupts;

/// One of the function's address spaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Region {
    /// PCI Express configuration space.
    Config,
    /// The command register and the other global registers.
    Bar0,
    /// Doorbell pages (UARs), then BlueFlame pages.
    Bar2,
}
