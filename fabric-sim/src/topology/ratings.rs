//! What each node could run at. A file gives only what each link does run at, so this is inferred.

use std::collections::BTreeMap;

use ib_protocol::link::{Speed, Width};

use super::{Cable, Node, Topology};

/// So many slow nodes, if they are also a tenth of their model, were sold that way.
const MIN_OF_A_VARIANT: usize = 8;
/// A switch with more ports than this has split its sockets into two ports of two lanes.
const MAX_WHOLE_PORTS: u8 = 65;

/// The best that a node supports.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rating {
    /// 2x or 4x. Only a port with a wider cable is wider.
    width: Width,
    pub speed: Speed,
    /// Whether any of its cables is 2x.
    pub has_2x: bool,
    is_split: bool,
}

impl Rating {
    /// The widest that a port could run, given the width of its cable.
    pub fn width_on(self, cable: Width) -> Width {
        if self.is_split && cable == Width::X2 { cable } else { self.width.max(cable) }
    }
}

impl From<(Width, Speed)> for Rating {
    fn from((width, speed): (Width, Speed)) -> Self {
        Self { width: Width::X4, speed, has_2x: width == Width::X2, is_split: false }
    }
}

impl Topology {
    /// By node: its best link, raised to what others of its model reach.
    pub(crate) fn ratings(&self) -> Vec<Rating> {
        let mut best = vec![None::<(Width, Speed)>; self.nodes.len()];
        let mut has_2x = vec![false; self.nodes.len()];
        for cable in &self.cables {
            let (width, speed) = cable.rate();
            let whole = if width == Width::X2 { width } else { Width::X4 };
            for end in cable.ends.map(|end| end.node.index()) {
                let best = best[end].get_or_insert((whole, speed));
                *best = (best.0.max(whole), best.1.max(speed));
                has_2x[end] |= width == Width::X2;
            }
        }
        let mut models = BTreeMap::<_, (Census<Width>, Census<Speed>)>::new();
        for (node, best) in self.nodes.iter().zip(&best) {
            let (widths, speeds) = models.entry((node.kind, node.device_id)).or_default();
            if let Some((width, speed)) = *best {
                *widths.entry(width).or_default() += 1;
                *speeds.entry(speed).or_default() += 1;
            }
        }
        let rate = |(id, node): (super::NodeId, &Node)| {
            let (widths, speeds) = &models[&(node.kind, node.device_id)];
            let (width, speed) = match best[id.index()] {
                Some((width, speed)) => (raise(widths, width), raise(speeds, speed)),
                None => (Cable::DEFAULT_WIDTH, Cable::DEFAULT_SPEED),
            };
            let (has_2x, is_split) = (has_2x[id.index()], node.ports > MAX_WHOLE_PORTS);
            Rating { width, speed: speed.max(slowest_sold(node)), has_2x, is_split }
        };
        self.iter().map(rate).collect()
    }
}

/// How many nodes of one model reach each width, or each speed.
type Census<T> = BTreeMap<T, usize>;

/// What half of the nodes reach, unless `own` is better or is a variant's.
fn raise<T: Copy + Ord>(census: &Census<T>, own: T) -> T {
    let (total, alike) = (census.values().sum::<usize>(), census[&own]);
    if alike >= MIN_OF_A_VARIANT && 10 * alike >= total {
        return own;
    }
    let mut reaching = 0;
    let usual = census.iter().rev().find(|&(_, count)| {
        reaching += count;
        2 * reaching >= total
    });
    usual.map_or(own, |(&usual, _)| usual.max(own))
}

/// A speed that every product with this chip has.
fn slowest_sold(node: &Node) -> Speed {
    match node.device_id {
        // ConnectX at DDR; InfiniScale IV.
        Some(0x634a | 0x6732 | 0xbd36) => Speed::Ddr,
        // ConnectX at QDR; ConnectX-3 and its Pro; SwitchX.
        Some(0x673c | 0x1003 | 0x1007 | 0xc738) => Speed::Qdr,
        // Connect-IB; ConnectX-4.
        Some(0x1011 | 0x1013) => Speed::Fdr,
        // ConnectX-5, its Ex, and ConnectX-6; Switch-IB and Switch-IB 2.
        Some(0x1017 | 0x1019 | 0x101b | 0xcb20 | 0xcf08) => Speed::Edr,
        // ConnectX-7; Quantum.
        Some(0x1021 | 0xd2f0) => Speed::Hdr,
        // Quantum-2.
        Some(0xd2f2) => Speed::Ndr,
        _ => Speed::Sdr,
    }
}
