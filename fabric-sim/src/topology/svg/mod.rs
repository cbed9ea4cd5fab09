//! Draws a topology: a column for each level, with the hosts on the right.

mod captions;
mod draw;
mod fold;
mod layout;
mod load;

use ib_protocol::link::Link;

use self::fold::Mark;
pub(crate) use self::load::CableLoad;
use super::{Cable, NodeId, Topology};

impl Topology {
    /// A picture, as an SVG document. Hosts, and then switches, share boxes when there are many.
    pub fn to_svg(&self, title: &str) -> String {
        self.draw(title, &[])
    }

    /// A picture of the running subnet. `links` has what each cable has trained to, in the
    /// cables' order, and `names` replaces the descriptions of some nodes.
    pub fn to_live_svg(
        &self,
        title: &str,
        links: &[Option<Link>],
        names: &[(NodeId, &str)],
    ) -> String {
        let mut live = self.clone();
        for (cable, link) in live.cables.iter_mut().zip(links) {
            if let Some(link) = link {
                (cable.width, cable.speed) = (Some(link.width), Some(link.speed));
            }
        }
        for &(node, name) in names {
            name.clone_into(&mut live.nodes[node.index()].description);
        }
        let mark = |link: &Option<Link>| if link.is_some() { Mark::Plain } else { Mark::Down };
        live.draw(title, &Vec::from_iter(links.iter().map(mark)))
    }

    /// A picture of these cables, coloured by their loads. One with none is down.
    pub(crate) fn to_load_svg(
        &self,
        cables: impl Iterator<Item = (Cable, Option<CableLoad>)>,
        labels: &[String],
    ) -> String {
        let (cables, marks): (Vec<_>, Vec<_>) =
            cables.map(|(cable, load)| (cable, load.map_or(Mark::Down, Mark::Loaded))).unzip();
        let mut nodes = self.nodes.clone();
        // A card, or a node that a map has renamed, goes by that name in the rest of the report.
        for (node, label) in nodes.iter_mut().zip(labels) {
            if !label.starts_with(node.description.trim()) && *label != node.name {
                label.clone_into(&mut node.description);
            }
        }
        Self { nodes, cables }.draw("Load, as a multiple of a host's link", &marks)
    }

    /// `marks` go with the cables, from the first on.
    fn draw(&self, title: &str, marks: &[Mark]) -> String {
        let levels = self.levels();
        let diagram = fold::Diagram::new(self, &levels, marks);
        let layout = layout::Layout::new(&diagram);
        draw::Picture { topology: self, levels: &levels, diagram: &diagram, layout: &layout, title }
            .to_string()
    }
}
