//! One description of a card model. It feeds PCI space, the firmware's answers, PortInfo and the limits
//! that the card enforces.

mod caps;
mod check;
mod file;
mod settings;

pub use caps::Capability;
pub(crate) use caps::MAX_READ_ENTRIES;
pub use file::ProfileError;
use ib_protocol::ethernet::RoceVersion;
use ib_protocol::link::{LinkLayer, LinkOffer, Speed, Speeds, Width, Widths};
use ib_protocol::{Guid, Mtu, Time};
pub use settings::CardTiming;
pub(crate) use settings::{Features, Identity, Limits};

/// The models that differ from the default, as the files that a user would write.
const BUILT_IN: [(&str, Family, &str); 8] = [
    ("connectx", Family::Mlx4, include_str!("connectx.toml")),
    ("connectx2", Family::Mlx4, include_str!("connectx2.toml")),
    (Profile::DEFAULT_NAME, Family::Mlx4, ""),
    ("connectx3-modern", Family::Mlx4, include_str!("connectx3-modern.toml")),
    ("connectx3-pro", Family::Mlx4, include_str!("connectx3-pro.toml")),
    ("connectx5", Family::Mlx5, include_str!("connectx5.toml")),
    ("connectx6", Family::Mlx5, include_str!("connectx6.toml")),
    (VIRTUAL_FUNCTION, Family::Mlx5, include_str!("connectx6-vf.toml")),
];
/// Its PCI device ID.
pub(crate) const CONNECTX_6: u16 = 0x101b;
const ETHERNET_CLASS: u32 = 0x02_0000;
/// The entries of an mlx5 card's GID table on Ethernet.
const ROCE_GIDS: u8 = 128;
const VIRTUAL_FUNCTION: &str = "connectx6-vf";

/// The cards that share a programming interface, by the name of their Linux driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Family {
    /// ConnectX to ConnectX-3.
    #[default]
    Mlx4,
    /// ConnectX-5 and ConnectX-6.
    Mlx5,
}

/// A card model: its identity, limits and features. The default is `connectx3`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    family: Family,
    /// Whether it is an SR-IOV virtual function.
    pub(crate) is_vf: bool,
    pub(crate) identity: Identity,
    pub(crate) limits: Limits,
    pub(crate) features: Features,
    /// How fast the card is on timed links.
    pub timing: CardTiming,
    /// Whether a file has asked for BlueFlame, which is otherwise left out where it is slow.
    pub(crate) names_blueflame: bool,
    /// Likewise.
    pub(crate) names_device_memory: bool,
    /// What each port runs. It is the lab's choice, and no file's.
    link_layers: [LinkLayer; 2],
    /// The priorities for which an Ethernet port starts with PFC, as if it had asked its switch.
    pub(crate) lossless: u8,
}

impl Profile {
    /// The name of the default profile.
    pub const DEFAULT_NAME: &str = "connectx3";

    /// The names of the built-in profiles.
    pub fn names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|&(name, ..)| name)
    }

    /// A built-in profile.
    pub fn named(name: &str) -> Option<Self> {
        let &(_, family, text) = BUILT_IN.iter().find(|&&(known, ..)| known == name)?;
        let profile = file::parse(text, Self { family, ..Self::default() }).ok()?;
        Some(Self { is_vf: name == VIRTUAL_FUNCTION, names_device_memory: false, ..profile })
    }

    /// The family of a built-in profile.
    pub fn family_of(name: &str) -> Option<Family> {
        BUILT_IN.iter().find(|it| it.0 == name).map(|it| it.1)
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

    /// Which driver the card takes.
    pub fn family(&self) -> Family {
        self.family
    }

    /// The best that its links train to.
    pub fn speed(&self) -> Speed {
        Speed::from_name(&self.limits.speed).unwrap_or(Speed::Sdr)
    }

    /// Its PCI device ID, which NodeInfo gives too.
    pub fn device_id(&self) -> u16 {
        self.identity.device_id
    }

    /// How many ports the card has.
    pub fn ports(&self) -> u8 {
        self.limits.ports
    }

    /// The same card, with these link layers on its ports and PFC on these priorities.
    #[must_use]
    pub fn with_link_layers(mut self, link_layers: [LinkLayer; 2], lossless: u8) -> Self {
        (self.link_layers, self.lossless) = (link_layers, lossless);
        if self.ethernet_ports().count() == self.ports().into() {
            self.identity.class_code = ETHERNET_CLASS;
        }
        if self.family == Family::Mlx5 && self.has_ethernet() {
            (self.features.dc, self.features.path_migration) = (false, false);
            (self.features.tag_matching, self.limits.gids) = (false, ROCE_GIDS);
        }
        self
    }

    /// What a port runs. Ports count from 1.
    pub fn link_layer(&self, port: u8) -> LinkLayer {
        self.link_layers[usize::from(port == 2)]
    }

    pub(crate) fn ethernet_ports(&self) -> impl Iterator<Item = u8> {
        (1..=self.ports()).filter(|&port| self.link_layer(port) == LinkLayer::Ethernet)
    }

    pub(crate) fn has_ethernet(&self) -> bool {
        self.ethernet_ports().next().is_some()
    }

    /// Whether keys can list pieces of one size, as implicit regions and UCX need.
    pub(crate) fn has_fixed_pieces(&self) -> bool {
        self.features.memory_windows && (self.features.on_demand_paging || self.features.devx)
    }

    /// The latest version of RoCE that the card has.
    pub fn roce_version(&self) -> RoceVersion {
        if self.features.roce_v2 { RoceVersion::V2 } else { RoceVersion::V1 }
    }

    /// How long a link trains once the driver has opened its port.
    pub fn link_training(&self) -> std::time::Duration {
        std::time::Duration::from_millis(self.limits.link_training_ms.into())
    }

    pub(crate) fn link(&self) -> LinkOffer {
        let widths =
            if self.features.split_links { Widths::up_to(Width::X4) } else { Widths::USUAL };
        let mtu = Mtu::from_code(log2(self.limits.mtu / 128)).unwrap_or(Mtu::B256);
        LinkOffer::new(widths, Speeds::up_to(self.speed()), mtu, self.limits.vls)
    }

    /// The name that the firmware starts with.
    pub(crate) fn description(&self) -> String {
        let (part, chip) =
            (self.identity.device_id, if self.identity.device_id < CONNECTX_6 { 5 } else { 6 });
        match self.family {
            Family::Mlx4 => "MT25408 ConnectX Mellanox Technologies".into(),
            Family::Mlx5 => format!("MT{part} ConnectX{chip}   Mellanox Technologies"),
        }
    }

    pub(crate) fn clock_khz(&self) -> u32 {
        u32::from(self.identity.clock_mhz) * 1000 + u32::from(self.identity.extra_clock_khz)
    }

    /// What the core clock reads at a time. It wraps after 58 years at the least.
    #[inline]
    pub(crate) fn clock_at(&self, now: Time) -> u64 {
        let (millis, rest, khz) =
            (now.as_nanos() / 1_000_000, now.as_nanos() % 1_000_000, u64::from(self.clock_khz()));
        millis.wrapping_mul(khz).wrapping_add(rest * khz / 1_000_000)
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
