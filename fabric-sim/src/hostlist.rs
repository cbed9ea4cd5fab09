//! Slurm's host lists, such as `node[01-04,07],login1`.

use std::collections::BTreeMap;

use ib_protocol::text::printable;

/// The most names in a list: four times the nodes of a topology.
const MAX_NAMES: usize = 1 << 18;
const MAX_NAME_BYTES: usize = 255;

/// The names in a list. Commas, spaces and line ends part them, and `#` starts a comment.
pub fn expand(text: &str) -> Result<Vec<String>, String> {
    let mut names = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let mut is_inside = false;
        let words = line.split('#').next().unwrap_or_default().split(|c: char| {
            is_inside = c == '[' || is_inside && c != ']';
            !is_inside && (c == ',' || c.is_whitespace())
        });
        for word in words.filter(|word| !word.is_empty()) {
            names.extend(expand_word(word, MAX_NAMES - names.len()).map_err(|cause| {
                let word = printable(&String::from_iter(word.chars().take(80)));
                format!("line {number} of the host list, at `{word}`: {cause}")
            })?);
        }
    }
    Ok(names)
}

fn expand_word(mut word: &str, room: usize) -> Result<Vec<String>, String> {
    let too_many = || format!("a list has at most {MAX_NAMES} names");
    let mut names = vec![String::new()];
    loop {
        let (plain, rest) = word.split_once('[').map_or((word, None), |it| (it.0, Some(it.1)));
        if plain.contains(']') {
            return Err("a `]` has no `[`".into());
        } else if names.iter().any(|name| name.len() + plain.len() > MAX_NAME_BYTES) {
            return Err(format!("a name has at most {MAX_NAME_BYTES} bytes"));
        }
        names.iter_mut().for_each(|name| name.push_str(plain));
        let Some(rest) = rest else {
            return if names.len() > room { Err(too_many()) } else { Ok(names) };
        };
        let (ranges, rest) = rest.split_once(']').ok_or("a `[` is not closed")?;
        let mut numbers = Vec::new();
        for range in ranges.split(',').map(str::trim) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (low, high) = match (number(first), number(last)) {
                (Some(low), Some(high)) if low <= high => (low, high),
                _ => return Err("brackets hold numbers and rising ranges, as in `[1-4,7]`".into()),
            };
            if high - low >= (room / names.len() - numbers.len()) as u64 {
                return Err(too_many());
            }
            numbers.extend(
                (low..=high).map(|number| format!("{number:0width$}", width = first.len())),
            );
        }
        names = names.iter().flat_map(|name| numbers.iter().map(|it| name.clone() + it)).collect();
        word = rest;
    }
}

fn number(digits: &str) -> Option<u64> {
    let is_plain = digits.len() < 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| is_plain)
}

/// Sorted numbers as they stand between brackets, such as `01-16,20`.
pub(crate) fn ranges(numbers: &[&str]) -> String {
    let follows = |a: &&str, b: &&str| {
        number(a).is_some_and(|number| format!("{:0width$}", number + 1, width = a.len()) == *b)
    };
    let ranges = numbers.chunk_by(follows).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.concat(),
    });
    Vec::from_iter(ranges).join(",")
}

/// Names as one short list. Only the last number of a name's first word is folded.
pub fn fold(names: &[String]) -> String {
    let mut alike = BTreeMap::<(&str, &str), Vec<&str>>::new();
    let mut words = Vec::new();
    for name in names {
        let first_word = &name[..name.find([' ', ':']).unwrap_or(name.len())];
        let to_digits = first_word.trim_end_matches(|c: char| !c.is_ascii_digit());
        let prefix = to_digits.trim_end_matches(|c: char| c.is_ascii_digit());
        match &to_digits[prefix.len()..] {
            digits if number(digits).is_some() => {
                alike.entry((prefix, &name[to_digits.len()..])).or_default().push(digits)
            }
            _ => words.push(name.clone()),
        }
    }
    for ((prefix, suffix), mut numbers) in alike {
        numbers.sort_unstable_by_key(|digits| (digits.len(), *digits));
        numbers.dedup();
        words.push(match numbers[..] {
            [only] => format!("{prefix}{only}{suffix}"),
            _ => format!("{prefix}[{}]{suffix}", ranges(&numbers)),
        });
    }
    words.join(",")
}
