//! Turns what firmware writes to a terminal into plain lines.

use vte::{Params, Parser, Perform};

/// A longer line is broken, so that output with no line ends takes bounded memory.
const LINE_LIMIT: usize = 4096;

pub(super) struct Screen {
    parser: Parser,
    text: Text,
}

#[derive(Default)]
struct Text {
    line: Vec<char>,
    cursor: usize,
    /// Where the screen's row starts in `line`.
    row: usize,
    width: Option<usize>,
    finished: Vec<String>,
    printed: usize,
}

impl Screen {
    /// A BIOS breaks lines at its screen's `width`. Those are joined again.
    pub fn new(width: Option<usize>) -> Self {
        Self { parser: Parser::new(), text: Text { width, ..Text::default() } }
    }

    /// Returns the lines that `bytes` complete.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<String> {
        self.parser.advance(&mut self.text, bytes);
        std::mem::take(&mut self.text.finished)
    }

    /// The line that has not ended yet, such as a prompt.
    pub fn unfinished(&self) -> String {
        self.text.trimmed()
    }

    /// How many characters other than spaces have been printed in all.
    pub fn printed(&self) -> usize {
        self.text.printed
    }
}

impl Text {
    fn trimmed(&self) -> String {
        String::from_iter(&self.line).trim_end().to_owned()
    }

    fn end_line(&mut self) {
        self.finished.push(self.trimmed());
        self.line.clear();
        (self.cursor, self.row) = (0, 0);
    }
}

impl Perform for Text {
    fn print(&mut self, c: char) {
        if c.is_control() {
            return;
        }
        if self.cursor == LINE_LIMIT {
            self.end_line();
        }
        match self.line.get_mut(self.cursor) {
            Some(old) => *old = c,
            None => self.line.push(c),
        }
        self.cursor += 1;
        self.printed += usize::from(c != ' ');
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            // A line that just fills its row is followed by a second line feed, of its own.
            b'\n' if self.width == Some(self.line.len() - self.row) => {
                (self.row, self.cursor) = (self.line.len(), self.line.len());
            }
            b'\n' => self.end_line(),
            b'\r' => self.cursor = self.row,
            b'\t' => self.print(' '),
            b'\x08' => self.cursor = self.cursor.saturating_sub(1).max(self.row),
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, _: &[u8], _: bool, action: u8) {
        // A BIOS resets the terminal as it starts.
        if action == b'c' && !self.line.is_empty() {
            self.end_line();
        }
    }

    fn csi_dispatch(&mut self, _: &Params, _: &[u8], _: bool, action: char) {
        // A menu places each piece of text with the cursor.
        if matches!(action, 'H' | 'f') && self.line.iter().any(|&c| c != ' ') {
            self.end_line();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(width: Option<usize>, text: &str) -> Vec<String> {
        let mut screen = Screen::new(width);
        text.as_bytes().chunks(3).flat_map(|chunk| screen.feed(chunk)).collect()
    }

    #[test]
    fn colours_and_erased_progress_leave_no_trace() {
        let text = "\x1bc\x1b[2J\x1b[0;1mé\x1b[0m... 7%\x08\x08  \x08\x08ok\r\n\nwait\r    \r\n";
        assert_eq!(lines(None, text), ["é... ok", "", ""]);
        assert_eq!(lines(None, "\x1b[01;01Hone\x1b[02;01Htwo\x1bc3\n"), ["one", "two", "3"]);
    }

    #[test]
    fn lines_that_the_bios_broke_are_joined() {
        assert_eq!(
            lines(Some(4), "abc \r\ndefg\r\nh\r\n1234\r\n\nx\r\n"),
            ["abc defgh", "1234", "x"]
        );
    }

    #[test]
    fn an_endless_line_is_broken() {
        assert_eq!(lines(None, &"x".repeat(2 * LINE_LIMIT + 1)).len(), 2);
    }
}
