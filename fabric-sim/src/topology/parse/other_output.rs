//! What `ibnetdiscover` prints besides a topology.

use super::cursor::Cursor;

/// The first bytes of a file from `--cache`.
pub const CACHE_MAGIC: [u8; 4] = 0x8fe7_832b_u32.to_le_bytes();

pub const CACHE: &str = "this is ibnetdiscover's binary cache: \
    give what `ibnetdiscover --load-cache FILE` prints";
const LIST: &str = "this is a list of nodes from ibnetdiscover -l, -H, -S or -R, \
    which has no cables: run it without that option";
const DIFFERENCES: &str = "lines that start with < or > are quoted, or are from \
    ibnetdiscover --diff, which has only the cables that changed: give its plain output";

/// `DR path slid 0; dlid 0; 0,1 -> new Switch {…} portnum 0 …`, which `-s` prints as it goes.
pub fn is_progress(line: &str) -> bool {
    line.starts_with("DR path ") && (line.contains(" -> new ") || line.contains(" -> known "))
}

/// Why output that has this line is no topology, if the line shows that.
pub fn explain(line: &str) -> Option<&'static str> {
    let mut cursor = Cursor::new(line);
    let is_marked = cursor.eat("<") || cursor.eat(">");
    let is_node = ["Switch", "Ca", "Rt", "Router"].contains(&cursor.letters());
    if is_marked {
        (is_node || cursor.rest().starts_with('[')).then_some(DIFFERENCES)
    } else {
        (is_node && cursor.eat(":") && cursor.hex().is_some() && cursor.eat("ports"))
            .then_some(LIST)
    }
}
