//! The one place where the bytes of a user's file become text.

use std::iter::Peekable;

/// How much of a file is searched for the zero bytes that give UTF-16 away.
const SAMPLE_BYTES: usize = 4096;
const ESCAPE: char = '\x1b';
/// What Windows-1252 puts at 0x80 to 0x9f; elsewhere it agrees with Unicode.
const WINDOWS_1252: [char; 32] = [
    '€', '\u{fffd}', '‚', 'ƒ', '„', '…', '†', '‡', 'ˆ', '‰', 'Š', '‹', 'Œ', '\u{fffd}', 'Ž',
    '\u{fffd}', '\u{fffd}', '‘', '’', '“', '”', '•', '–', '—', '˜', '™', 'š', '›', 'œ', '\u{fffd}',
    'ž', 'Ÿ',
];

/// Decodes a file however it was saved. It cannot fail, and lines keep their numbers.
///
/// It reads UTF-8, UTF-16 with or without a byte-order mark, and UTF-32 with one. Bytes that are
/// not UTF-8 are read as Windows-1252. Every line end becomes `\n`, and a non-breaking space
/// becomes a space. Byte-order marks, zero-width spaces, NULs, the DOS end-of-file mark and a
/// terminal's escape sequences are dropped.
pub fn decode(bytes: &[u8]) -> String {
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] => from_utf32(bytes, u32::from_le_bytes),
        [0, 0, 0xfe, 0xff, ..] => from_utf32(bytes, u32::from_be_bytes),
        [0xff, 0xfe, ..] => from_utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] => from_utf16(bytes, u16::from_be_bytes),
        _ => match (is_mostly_zero(bytes, 0), is_mostly_zero(bytes, 1)) {
            (false, true) => from_utf16(bytes, u16::from_le_bytes),
            (true, false) => from_utf16(bytes, u16::from_be_bytes),
            _ => from_utf8(bytes),
        },
    };
    let is_plain = |byte: u8| matches!(byte, b'\n' | b'\t' | b' '..=b'~');
    if text.bytes().all(is_plain) { text } else { tidy(&text) }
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

/// Whether most of the even (`lane` 0) or odd (1) bytes at the start are zero.
fn is_mostly_zero(bytes: &[u8], lane: usize) -> bool {
    let (pairs, _) = bytes[..bytes.len().min(SAMPLE_BYTES)].as_chunks::<2>();
    pairs.iter().filter(|pair| pair[lane] == 0).count() * 2 > pairs.len()
}

fn from_utf8(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|&byte| {
            WINDOWS_1252.get(usize::from(byte & 0x7f)).copied().unwrap_or(char::from(byte))
        }));
    }
    text
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit))
        .map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER))
        .collect()
}

fn from_utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> String {
    let units = bytes.as_chunks().0.iter().copied().map(unit);
    units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

fn tidy(text: &str) -> String {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const CLEAN: &str = "Switch 8 \"Büro – 𝄞\"\n\n[1]\t\"a\"[1]\n";

    #[test]
    fn every_encoding_gives_the_same_text() {
        let marked = format!("\u{feff}{CLEAN}");
        for text in [CLEAN, &marked] {
            let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes), CLEAN);
            }
        }
        for order in [u32::to_le_bytes, u32::to_be_bytes] {
            let bytes: Vec<u8> = marked.chars().map(u32::from).flat_map(order).collect();
            assert_eq!(decode(&bytes), CLEAN);
        }
    }

    #[test]
    fn every_line_end_keeps_the_line_numbers() {
        for end in ["\r\n", "\r", "\r\r\n"] {
            assert_eq!(decode(CLEAN.replace('\n', end).as_bytes()), CLEAN, "{end:?}");
        }
    }

    #[test]
    fn stray_bytes_are_windows_1252() {
        assert_eq!(decode(b"B\xfcro\xa0\x96 \x80\x9f\x81 \xc3\xa9"), "Büro – €Ÿ\u{fffd} é");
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
