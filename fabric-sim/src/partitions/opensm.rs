//! What OpenSM makes of a file that was not saved as plain text with Unix line ends.

use super::parse::THROWN_AWAY;
use super::{PartitionError, Partitions, parse};

/// OpenSM takes the rest of a longer line for the next.
const MAX_LINE: usize = 4094;

/// Says so if OpenSM, which takes each byte as it is, does not get `meant` from the file.
pub(super) fn misreading(bytes: &[u8], meant: &Partitions) -> Option<PartitionError> {
    let lines = || (1..).zip(bytes.split(|&byte| byte == b'\n'));
    let (first, oddity) = lines().find_map(|(number, line)| Some((number, oddity(line)?)))?;
    let pieces = lines().flat_map(|(number, line)| {
        line.chunks(MAX_LINE).map(move |piece| {
            let text = piece.iter().take_while(|&&byte| byte != 0);
            (number, text.copied().map(char::from).collect())
        })
    });
    let (line, outcome) = match parse::lines(pieces) {
        Ok(read) if read == *meant => return None,
        Ok(read) if read == Partitions::default() => (first, THROWN_AWAY),
        Ok(_) => (first, "gives other keys or groups than hcasim does"),
        Err(error) => (error.line, THROWN_AWAY),
    };
    let own = lines().nth(line - 1).and_then(|(_, line)| self::oddity(line));
    let (what, cure) = own.unwrap_or(oddity);
    Some(PartitionError { line, cause: format!("because of {what}, OpenSM {outcome}; {cure}") })
}

/// What may mislead OpenSM in a line, and the cure.
fn oddity(line: &[u8]) -> Option<(&'static str, &'static str)> {
    let as_ascii = "save it as ASCII";
    let code = line.split(|&byte| byte == b'#').next().unwrap_or_default();
    let is_plain = |byte: &u8| matches!(byte, b'\t' | b' '..=b'~');
    Some(if line.contains(&0) {
        ("UTF-16 or NUL bytes", as_ascii)
    } else if line.starts_with("\u{feff}".as_bytes()) {
        ("the byte-order mark", as_ascii)
    } else if line.contains(&b'\r') {
        ("CRLF or CR line ends", "save it with LF line ends")
    } else if !code.iter().all(is_plain) {
        ("a character such as a non-breaking space", as_ascii)
    } else if line.len() > MAX_LINE {
        ("a line of more than 4,094 bytes", "break it after a comma")
    } else {
        return None;
    })
}
