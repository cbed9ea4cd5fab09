use crate::mad::Mad;

/// Something that an agent's owner must act on or pass to the driver.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum AgentEvent {
    /// The SM made the port Active, or an Ethernet port has its link.
    PortActive { port: u8 },
    /// The port lost its link.
    PortDown { port: u8, was_active: bool },
    /// The SM changed something that the port's users rely on.
    PortInfoChanged { port: u8, changes: PortChanges },
    /// P_Keys changed in a block of 32; `entries` has a bit for each, the first lowest.
    PKeysChanged { port: u8, block: u16, entries: u32 },
    /// GUIDs changed in a block of 8; `entries` has a bit for each, the first lowest.
    GuidsChanged { port: u8, block: u8, entries: u8 },
    /// [`Agent::offer`](super::Agent::offer) may give something else. Unless that is `None`, a
    /// link that is up stays as it trained.
    OfferChanged { port: u8 },
    /// The SM took the link down: withdraw the port's offer, then make it again.
    Retrain { port: u8 },
    /// A LID-routed trap, to be sent from `port` to that port's SM.
    Trap { port: u8, mad: Box<Mad> },
}

/// What a PortInfo Set changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct PortChanges {
    /// The LID or the LMC.
    pub lid: bool,
    pub sm_lid: bool,
    pub sm_sl: bool,
    pub gid_prefix: bool,
    /// The SM asked the port's users to register with the SA again.
    pub client_reregister: bool,
}
