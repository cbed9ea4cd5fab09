//! `expect`, which works on Rhai's own values: only they tell a name from other text, and a large
//! one need not be copied.

use rhai::{Array, Dynamic, Map};
use serde_json::Value;

use super::convert::{Given, to_data};
use crate::stop::{Result, Stop};
use crate::value::{Pattern, Shape};
use crate::world::World;

pub(super) fn expect(world: &mut World, given: &Given, arguments: &[&mut Dynamic]) -> Result<()> {
    world.expectations += 1;
    let expected = arguments.get(1).map_or(Ok(true.into()), |pattern| to_data(pattern))?;
    let (pattern, actual) = (Pattern::new(&expected)?, &*arguments[0]);
    if let Outlook::Never(stop) = outlook(world, given, &pattern, actual, false)? {
        return Err(stop);
    }
    let seen = seen_by(&pattern, actual)?;
    if pattern.check_fields(&seen).is_ok() && pattern.fits(&seen) {
        return Ok(());
    }
    Pattern::require("an expectation failed", subject(world), &expected, &to_data(actual)?)
}

/// The last name in the first argument of this `expect`, such as `pkeys` in `a.port().pkeys[1]`.
fn subject(world: &World) -> &str {
    let line = world.position.line().and_then(|number| world.text.lines().nth(number - 1));
    let arguments = line.and_then(|line| line.split_once("expect(")).map_or("", |it| it.1);
    let (mut depth, mut name) = (0, "");
    for piece in arguments.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_') {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        if depth == 0 && !word.is_empty() {
            name = word;
        }
        match piece.chars().next_back() {
            Some('(' | '[' | '{') => depth += 1,
            Some(',' | ')') if depth == 0 => break,
            Some(')' | ']' | '}') => depth -= 1,
            _ => {}
        }
    }
    name
}

/// The parts of a value that a pattern looks at.
fn seen_by(pattern: &Pattern, actual: &Dynamic) -> Result<Value> {
    match (pattern, actual.read_lock::<Map>(), actual.read_lock::<Array>()) {
        (Pattern::OtherThan(other), ..) => seen_by(other, actual),
        (Pattern::Fields(fields), Some(map), _) => {
            let present = fields.iter().filter_map(|(name, p)| Some((name, p, map.get(&**name)?)));
            present.map(|(name, p, field)| Ok((name.clone(), seen_by(p, field)?))).collect()
        }
        (Pattern::Containing(part), _, Some(items)) => {
            items.iter().map(|item| seen_by(part, item)).collect()
        }
        (Pattern::Items(patterns), _, Some(items)) => {
            let item = |(at, item)| patterns.get(at).map_or(Ok(Value::Null), |p| seen_by(p, item));
            items.iter().enumerate().map(item).collect()
        }
        _ => to_data(actual),
    }
}

/// Whether a pattern could fit values like the one at hand.
enum Outlook {
    Possible,
    /// The value is `()` where it matters.
    Unknown,
    Never(Stop),
}

/// Of another type than the value, a pattern is wrong only where it `is_negated`. Elsewhere it just
/// fails, or is one of several choices.
fn outlook(
    world: &mut World,
    given: &Given,
    pattern: &Pattern,
    actual: &Dynamic,
    is_negated: bool,
) -> Result<Outlook> {
    let (map, items) = (actual.read_lock::<Map>(), actual.read_lock::<Array>());
    let unit = Dynamic::UNIT;
    let parts: Vec<(&Pattern, &Dynamic)> = match (pattern, &map, &items) {
        _ if actual.is_unit() => return Ok(Outlook::Unknown),
        (Pattern::OtherThan(other), ..) => return outlook(world, given, other, actual, true),
        (Pattern::OneOf(choices), ..) => choices.iter().map(|choice| (choice, actual)).collect(),
        (Pattern::Fields(fields), Some(map), _) => {
            let field = |name: &str| map.get(name).unwrap_or(&unit);
            fields.iter().map(|(name, pattern)| (pattern, field(name))).collect()
        }
        (Pattern::Items(patterns), _, Some(items)) => patterns.iter().zip(&**items).collect(),
        // The items of one list may be of several kinds.
        (Pattern::Containing(part), _, Some(items)) => {
            let mut found = Outlook::Unknown;
            for item in items.iter() {
                match outlook(world, given, part, item, is_negated)? {
                    Outlook::Possible => return Ok(Outlook::Possible),
                    Outlook::Unknown => {}
                    never => found = never,
                }
            }
            return Ok(found);
        }
        _ => {
            let checked = match shape_of(world, given, actual)? {
                shape if is_negated => shape.check("the value", pattern),
                Shape::Name(vocabulary) => vocabulary.check(pattern),
                _ => Ok(()),
            };
            return Ok(checked.map_or_else(Outlook::Never, |()| Outlook::Possible));
        }
    };
    let mut whole = Outlook::Possible;
    for (pattern, actual) in parts {
        match outlook(world, given, pattern, actual, is_negated)? {
            Outlook::Possible => {}
            Outlook::Unknown => whole = Outlook::Unknown,
            never => return Ok(never),
        }
    }
    Ok(whole)
}

fn shape_of(world: &mut World, given: &Given, value: &Dynamic) -> Result<Shape> {
    Ok(if let Some(vocabulary) = given.vocabulary(world, value)? {
        Shape::Name(vocabulary)
    } else if value.is_string() || value.is_char() {
        Shape::Text
    } else if value.is_int() || value.is_float() {
        Shape::Number
    } else if value.is_bool() {
        Shape::Flag
    } else if value.is_array() {
        Shape::List
    } else {
        Shape::Map
    })
}
