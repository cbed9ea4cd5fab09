//! The one place where the bytes of a user's file become text.

use std::iter::Peekable;

const ESCAPE: char = '\x1b';

/// What to tell the user of a line in which [`decode`] has had to replace bytes.
pub const NOT_UTF8: &str = "bytes that are not UTF-8 are read as \u{fffd}; save the file as UTF-8";

/// Decodes a file. It cannot fail, and lines keep their numbers.
///
/// It reads UTF-8, or UTF-16 after a byte-order mark, and other bytes become U+FFFD. Every line end
/// becomes `\n`, and a non-breaking space becomes a space. Byte-order marks, zero-width spaces, NULs,
/// the DOS end-of-file mark and a terminal's escape sequences are dropped.
pub fn decode(bytes: &[u8]) -> String {
    tidy(&encoding_rs::UTF_8.decode(bytes).0)
}

/// Makes a user's or guest's text safe to show: whatever would move a terminal's cursor or reorder
/// the line is written as an escape, such as `\u{1b}`.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match c {
            '\t' => shown.push(' '),
            '\u{fffe}' | '\u{ffff}' => shown.extend(c.escape_unicode()),
            _ if c.is_control() || reorders => shown.extend(c.escape_default()),
            _ => shown.push(c),
        }
    }
    shown
}

/// A word for the user to paste into a shell.
pub fn shell_quoted(word: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_=,./:+@%".contains(letter);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// A number in decimal, or in hexadecimal after `0x`.
pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

fn tidy(text: &str) -> String {
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~' | b'\t' | b'\n');
    // With no early exit, many bytes are looked at together.
    if text.bytes().fold(true, |all, byte| all & is_plain(byte)) {
        return text.to_owned();
    }
    let mut tidied = String::with_capacity(text.len());
    let is_invisible = |c: &char| matches!(c, '\0' | '\x1a' | '\u{200b}' | '\u{feff}');
    let mut chars = text.chars().filter(|c| !is_invisible(c)).peekable();
    while let Some(c) = chars.next() {
        match c {
            '\r' => {
                // A terminal's log has CR CR LF for one line end.
                let mut returns = 1;
                while chars.next_if_eq(&'\r').is_some() {
                    returns += 1;
                }
                let lines = if chars.next_if_eq(&'\n').is_some() { 1 } else { returns };
                tidied.extend(std::iter::repeat_n('\n', lines));
            }
            '\u{a0}' | '\u{2007}' | '\u{202f}' => tidied.push(' '),
            ESCAPE => skip_escape_sequence(&mut chars),
            _ => tidied.push(c),
        }
    }
    tidied
}

/// Skips what follows an escape character (ECMA-48), but never past the end of the line.
fn skip_escape_sequence(chars: &mut Peekable<impl Iterator<Item = char>>) {
    if chars.next_if_eq(&'[').is_some() {
        while chars.next_if(|c| matches!(c, ' '..='?')).is_some() {}
        chars.next_if(|c| matches!(c, '@'..='~'));
    } else if chars.next_if_eq(&']').is_some() {
        while chars.next_if(|c| !c.is_control()).is_some() {}
        chars.next_if_eq(&'\x07');
    } else {
        while chars.next_if(|c| matches!(c, ' '..='/')).is_some() {}
        chars.next_if(|c| matches!(c, '0'..='~'));
    }
}

/// Lines of cells, in columns.
pub fn align(lines: Vec<Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).add_rows(lines);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.lines().map(|line| line.trim_end().to_owned() + "\n").collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const CLEAN: &str = "Switch 8 \"Büro – 𝄞\"\n\n[1]\t\"a\"[1]\n";

    #[test]
    fn every_encoding_gives_the_same_text() {
        let marked = format!("\u{feff}{CLEAN}");
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [CLEAN.as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes), CLEAN);
        }
    }

    #[test]
    fn every_line_end_keeps_the_line_numbers() {
        for end in ["\r\n", "\r", "\r\r\n"] {
            assert_eq!(decode(CLEAN.replace('\n', end).as_bytes()), CLEAN, "{end:?}");
        }
    }

    #[test]
    fn stray_bytes_are_marked() {
        assert_eq!(decode(b"B\xfcro \xc3\xa9"), "B\u{fffd}ro é");
    }

    #[test]
    fn invisible_characters_go() {
        assert_eq!(decode("a\u{a0}b\u{200b}\n\u{feff}c\0\x1a".as_bytes()), "a b\nc");
        assert_eq!(decode(b"\x1b]0;title\x07\x1b[01;32mroot\x1b(B\x1b[m$\x1b[\nx"), "root$\nx");
    }

    #[test]
    fn printable_text_cannot_steer_a_terminal() {
        assert_eq!(printable("é\t\x1b[2J\n\u{9b}\u{202e}\""), r#"é \u{1b}[2J\n\u{9b}\u{202e}""#);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_bytes_give_text_that_is_already_clean(bytes: Vec<u8>) {
            let text = decode(&bytes);
            prop_assert!(!text.contains(['\r', '\0', ESCAPE]));
            prop_assert_eq!(decode(text.as_bytes()), text);
        }
    }
}
