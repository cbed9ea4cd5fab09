//! How a cable's load is shown.

/// The routes in a cable's busier direction, and their load as a multiple of a host link's.
#[derive(Clone, Copy)]
pub(crate) struct CableLoad {
    pub routes: u64,
    pub load: f64,
}

pub struct Band {
    /// The highest load in it.
    limit: f64,
    pub name: &'static str,
    pub color: &'static str,
}

/// Blue up to a host link's load and then ever darker reds, which the colour-blind can follow too.
pub const BANDS: [Band; 6] = [
    Band { limit: 0.0, name: "idle", color: "#b0b6bd" },
    Band { limit: 0.5, name: "to 0.5", color: "#7cc0e8" },
    Band { limit: 1.0, name: "to 1", color: "#0072b2" },
    Band { limit: 1.25, name: "to 1.25", color: "#f0a818" },
    Band { limit: 2.0, name: "to 2", color: "#e0520a" },
    Band { limit: f64::INFINITY, name: "over 2", color: "#7a0a1e" },
];
/// The first band of links that carry more than a host's.
pub const OVERSUBSCRIBED: usize = 3;

impl CableLoad {
    pub(super) fn band(self) -> usize {
        let fits = |band: &Band| self.load <= band.limit && (self.routes == 0 || band.limit > 0.0);
        BANDS.iter().position(fits).unwrap_or(BANDS.len() - 1)
    }
}
