//! One description of a card model. It feeds PCI space, QUERY_DEV_CAP, PortInfo and the limits
//! that the card enforces.

mod caps;
mod check;
mod file;
mod settings;

pub use caps::Capability;
pub(crate) use caps::MAX_READ_ENTRIES;
pub use file::ProfileError;
use ib_protocol::link::{LinkOffer, Speed, Speeds, Widths};
use ib_protocol::{Guid, Mtu};
pub(crate) use settings::{Features, Identity, Limits};

/// The models that differ from the default, as the files that a user would write.
const BUILT_IN: [(&str, &str); 4] = [
    ("connectx", include_str!("connectx.toml")),
    ("connectx2", include_str!("connectx2.toml")),
    (Profile::DEFAULT_NAME, ""),
    ("connectx3-modern", include_str!("connectx3-modern.toml")),
];

/// A card model: its identity, limits and features. The default is `connectx3`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub(crate) identity: Identity,
    pub(crate) limits: Limits,
    pub(crate) features: Features,
    /// Whether a file has asked for BlueFlame, which is otherwise left out where it is slow.
    pub(crate) names_blueflame: bool,
}

impl Profile {
    /// The name of the default profile.
    pub const DEFAULT_NAME: &str = "connectx3";

    /// The names of the built-in profiles.
    pub fn names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|&(name, _)| name)
    }

    /// A built-in profile.
    pub fn named(name: &str) -> Option<Self> {
        let (_, text) = BUILT_IN.iter().find(|&&(known, _)| known == name)?;
        file::parse(text).ok()
    }

    /// Reads a user's profile, which extends a built-in one.
    pub fn from_toml(bytes: &[u8]) -> Result<Self, ProfileError> {
        file::read(bytes)
    }

    /// The profile as a verbs consumer sees it, under the property names of Windows'
    /// `MSFT_NetAdapter_RdmaAdapterInfo`.
    pub fn capabilities(&self) -> Vec<(&'static str, Capability)> {
        caps::list(self)
    }

    /// How many ports the card has.
    pub fn ports(&self) -> u8 {
        self.limits.ports
    }

    /// How long a link trains once the driver has opened its port.
    pub fn link_training(&self) -> std::time::Duration {
        std::time::Duration::from_millis(self.limits.link_training_ms.into())
    }

    pub(crate) fn link(&self) -> LinkOffer {
        let speed = Speed::from_name(&self.limits.speed).unwrap_or(Speed::Sdr);
        let mtu = Mtu::from_code(log2(self.limits.mtu / 128)).unwrap_or(Mtu::B256);
        LinkOffer::new(Widths::USUAL, Speeds::up_to(speed), mtu, self.limits.vls)
    }
}

/// The GUIDs in a card's flash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guids {
    /// The node GUID.
    pub node: Guid,
    /// The system image GUID; by default the node GUID plus 3.
    pub system: Option<Guid>,
    /// Those of ports 1 and 2.
    pub ports: [Guid; 2],
}

/// The exponent of a limit that is a power of two.
pub(crate) fn log2(value: impl Into<u64>) -> u8 {
    u8::try_from(value.into().max(1).ilog2()).unwrap_or(u8::MAX)
}
