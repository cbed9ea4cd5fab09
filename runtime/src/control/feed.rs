//! Answers to `events`, which are made a piece at a time.

use lab::Lab;
use lab::control::EventCursor;

use super::{Reply, line};

/// About a millisecond of work.
const EVENTS_A_PIECE: usize = 256;

pub(super) struct EventFeed {
    pub cursor: EventCursor,
    /// Whether each piece is a reply of its own, with no last one. Otherwise they make up one line.
    pub follows: bool,
    has_begun: bool,
    has_rows: bool,
}

impl EventFeed {
    pub fn new(mut cursor: EventCursor, follows: bool) -> Self {
        if follows {
            cursor.follow();
        }
        Self { cursor, follows, has_begun: false, has_rows: false }
    }

    pub fn has_piece(&self, lab: &Lab) -> bool {
        !self.has_begun || self.cursor.is_behind(lab.event_log())
    }

    /// Adds the next piece to `output`, and says whether there will be more.
    pub fn write_piece(&mut self, lab: &Lab, output: &mut Vec<u8>) -> std::io::Result<bool> {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let dropped = self.cursor.skip_dropped(lab.event_log());
        if dropped > 0 && self.follows {
            output.extend(line(&Reply::Dropped { dropped }));
        } else if dropped > 0 && !is_first {
            return Err(std::io::Error::other("the list would have a hole"));
        }
        let rows = self.cursor.read(lab.event_log(), EVENTS_A_PIECE);
        if self.follows && !is_first && rows.is_empty() {
            return Ok(true);
        }
        if self.follows || is_first {
            output.extend(br#"{"ok":["#);
            self.has_rows = false;
        }
        for row in rows {
            output.extend(std::mem::replace(&mut self.has_rows, true).then_some(b','));
            serde_json::to_writer(&mut *output, &row)?;
        }
        let has_more = self.cursor.is_behind(lab.event_log());
        if self.follows || !has_more {
            output.extend(b"]}\n");
        }
        Ok(self.follows || has_more)
    }
}
