//! Management datagrams (IBA chapters 13 to 16).

mod address;
pub mod cm;
pub mod congestion;
mod header;
mod notice;
mod performance;
pub mod sa;
mod subnet;

pub use address::{Address, GSI_QKEY};
pub use header::{Attribute, Class, ClassPortInfo, Mad, Method, Status};
pub use notice::{Notice, TrapNumber};
pub use performance::{Counter, CounterSelect, SamplesControl};
pub use subnet::{
    Capabilities, ExtendedPortInfo, NodeDescription, NodeInfo, NodeType, PhysicalState, PortInfo,
    PortInfoExtended, PortState, SmInfo, SmState, SwitchInfo, table_block,
};
