//! Draws a topology: a column for each level, with the hosts on the right.

mod captions;
mod draw;
mod fold;
mod layout;

use super::Topology;

impl Topology {
    /// A picture, as an SVG document. Hosts, and then switches, share boxes when there are many.
    pub fn to_svg(&self, title: &str) -> String {
        let levels = self.levels();
        let diagram = fold::Diagram::new(self, &levels);
        let layout = layout::Layout::new(&diagram);
        draw::Picture { topology: self, levels: &levels, diagram: &diagram, layout: &layout, title }
            .to_string()
    }
}
