//! A small driver for the card, and hosts that run it on virtual time with no QEMU.
//!
//! The driver reaches its card only through registers and DMA, as a real one does. A [`Testbed`]
//! is a lab with a driver on each card; its [`Host`]s offer the verbs.
//!
//! ```
//! use builtin_driver::{QpAttributes, QpSettings, Status, Testbed, Work};
//!
//! let mut bed = Testbed::new(2)?;
//! let client = bed.host(0)?.create_endpoint(QpSettings::default(), 4096)?;
//! let server = bed.host(1)?.create_endpoint(QpSettings::default(), 4096)?;
//! bed.connect(client.qp, server.qp, QpAttributes::default())?;
//!
//! bed.host(1)?.post_receive(server.qp, 7, &[server.region.slice(0, 4096)])?;
//! bed.host(0)?.post_send(client.qp, &Work::send(&[]).inline(b"hello"))?;
//!
//! let received = bed.wait(server.cq)?;
//! assert_eq!((received.id, received.status, received.length), (7, Status::Success, 5));
//! assert_eq!(bed.host(1)?.read(server.region, 0, 5)?, b"hello");
//! # Ok::<(), builtin_driver::Error>(())
//! ```

#![forbid(unsafe_code)]

mod attributes;
mod buffer;
mod bus;
mod command;
mod completion;
mod cq;
mod endpoint;
mod error;
mod event;

mod key;
mod mad;
mod mlx4;
mod mlx5;
mod pci;
mod pool;
mod post;
mod probe;
mod qp;
mod qp_context;
mod ram;
mod requests;
mod ring;
mod roce;
mod settings;
mod srq;
mod testbed;
mod transition;
mod work;
mod wqe;

use std::collections::BTreeMap;

pub use attributes::{Migration, Path, QpAttributes, QpState};
pub use buffer::{Buffer, Paging};
pub use command::Command;
pub use completion::{Completion, Operation, Status};
pub use cq::{Cq, CqSettings};
use device_model::Family;
pub use endpoint::Endpoint;
pub use error::{Error, Result};
pub use event::Event;
use ib_protocol::Qpn;
pub use key::{Access, Pd, Region, Slice, Window};
use lab_core::{CardId, Lab};
pub use mad::ReceivedMad;
pub use mlx5::paging::PageFault;
use pool::Pool;
pub use qp::{Qp, QpSettings, Service};
pub use srq::{Srq, SrqSettings, XrcDomain};
pub use testbed::Testbed;
pub use transition::DEFAULT_QKEY;
pub use work::Work;

/// `by_family!(host, module::function(arguments))` calls that function of `mlx4` or of `mlx5`, with
/// the host first.
macro_rules! by_family {
    ($host:ident, $module:ident::$function:ident($($argument:expr),*)) => {
        match $host.driver.family {
            device_model::Family::Mlx4 => $crate::mlx4::$module::$function($host, $($argument),*),
            device_model::Family::Mlx5 => $crate::mlx5::$module::$function($host, $($argument),*),
        }
    };
}
pub(crate) use by_family;

settings::settings! {
    /// How a driver uses its card.
    pub struct Options {
        /// Whether interrupts come by MSI-X, or else by INTx.
        msix: bool = true,
        /// Whether commands end in an event, or else are polled.
        command_events: bool = true,
        /// Whether an mlx4 card's CQEs and EQEs have 64 bytes where it offers that, or else 32.
        large_entries: bool = true,
        /// How far into a page each ring starts: a multiple of 64.
        ring_offset: u64 = 0,
    }
}

/// The RAM and the driver of one host. A [`Testbed`] keeps these; whoever runs a lab another way
/// keeps them instead, and calls [`Host::service`] when the card interrupts.
pub struct Driver {
    card: CardId,
    family: Family,
    options: Options,
    ram: ram::Ram,
    owns_card: bool,
    state: State,
}

/// A driver at its card: the verbs. No call here waits for the fabric.
pub struct Host<'a> {
    driver: &'a mut Driver,
    lab: &'a mut Lab,
}

/// All that a reset of the card makes void.
#[derive(Default)]
struct State {
    ram: Pool,
    buffers: BTreeMap<u64, Buffer>,
    records: Pool,
    mlx4: mlx4::State,
    mlx5: mlx5::State,
    /// Whether commands now end in an event.
    command_events: bool,
    limits: probe::Limits,
    events: event::Events,

    /// By table index.
    keys: BTreeMap<u32, key::KeyState>,
    cqs: BTreeMap<u32, cq::CqState>,
    srqs: BTreeMap<u32, srq::SrqState>,
    qps: BTreeMap<Qpn, qp::QueuePair>,

    management: mad::Management,

    last_tag: u8,
}

impl State {
    fn new() -> Self {
        let ram = Pool::new("the host's RAM", ram::FIRST_FREE..ram::ADDRESSES.end);
        Self { ram, ..Self::default() }
    }

    /// A table index under a new tag, so that an old key or QP number does not come straight back.
    fn tagged(&mut self, index: u32, shift: u8) -> u32 {
        self.last_tag = self.last_tag.wrapping_add(1);
        u32::from(self.last_tag) << shift | index
    }
}

impl Driver {
    /// Gives a card a host with empty RAM. [`Host::probe`] then starts the card.
    pub fn new(lab: &mut Lab, card: CardId, options: Options) -> Result<Self> {
        if !lab.cards().any(|known| known == card) {
            return Err(Error::NoSuch("card"));
        }
        if !options.ring_offset.is_multiple_of(64) {
            return Err(Error::Invalid("a ring's offset is a multiple of 64"));
        }
        let ram = ram::Ram::default();
        lab.set_memory(card, Box::new(ram.clone()));
        let family = lab.card(card).profile().family();
        Ok(Self { card, family, options, ram, owns_card: false, state: State::new() })
    }

    /// The verbs, on the lab that holds the card.
    pub fn on<'a>(&'a mut self, lab: &'a mut Lab) -> Host<'a> {
        Host { driver: self, lab }
    }
}
