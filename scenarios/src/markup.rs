//! Users' and guests' text in HTML and XML.

use ib_protocol::text::printable;
use maud::Render;

/// Neither can hold most control characters in any form, so those are written out.
pub(crate) struct Text<'a>(pub &'a str);

impl Render for Text<'_> {
    fn render_to(&self, output: &mut String) {
        for piece in self.0.split_inclusive(['\n', '\t']) {
            let words = piece.trim_end_matches(['\r', '\n', '\t']);
            (printable(words) + piece[words.len()..].trim_start_matches('\r')).render_to(output);
        }
    }
}
