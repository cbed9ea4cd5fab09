//! Draws a topology: a column for each level, with the hosts on the right.

mod captions;
mod draw;
mod fold;
mod layout;

use ib_protocol::link::Link;

use super::{NodeId, Topology};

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
        live.draw(title, &Vec::from_iter(links.iter().map(Option::is_none)))
    }

    /// `down` marks cables, from the first on.
    fn draw(&self, title: &str, down: &[bool]) -> String {
        let levels = self.levels();
        let diagram = fold::Diagram::new(self, &levels, down);
        let layout = layout::Layout::new(&diagram);
        draw::Picture { topology: self, levels: &levels, diagram: &diagram, layout: &layout, title }
            .to_string()
    }
}
