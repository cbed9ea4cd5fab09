//! Whole lines of text from a file that comes in pieces, as a large dump does not fit in memory.

use encoding_rs::{Decoder, UTF_8};
use ib_protocol::text::decode;

/// Far more than the longest line of a dump.
const MAX_UNENDED: usize = 1 << 20;

pub(super) struct Lines {
    decoder: Decoder,
    unended: String,
}

impl Lines {
    pub fn new() -> Self {
        Self { decoder: UTF_8.new_decoder(), unended: String::new() }
    }

    /// The lines that these bytes end, as [`decode`] gives them. `None` if no line ever ends.
    pub fn take(&mut self, bytes: &[u8], is_last: bool) -> Option<String> {
        self.unended.reserve(self.decoder.max_utf8_buffer_length(bytes.len())?);
        let _ = self.decoder.decode_to_string(bytes, &mut self.unended, is_last);
        // A CR at the very end may be half of a CRLF.
        let ended = self.unended.trim_end_matches('\r').rfind(['\n', '\r']).map_or(0, |at| at + 1);
        let rest = self.unended.split_off(if is_last { self.unended.len() } else { ended });
        let text = std::mem::replace(&mut self.unended, rest);
        let is_plain = |byte: u8| matches!(byte, b' '..=b'~' | b'\n' | b'\t');
        let is_clean = text.bytes().fold(true, |is_clean, byte| is_clean & is_plain(byte));
        let text = if is_clean { text } else { decode(text.as_bytes()) };
        (self.unended.len() <= MAX_UNENDED).then_some(text)
    }
}
