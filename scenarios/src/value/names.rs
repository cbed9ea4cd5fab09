//! Names for codes, and what to say about a name that is not known.

use lab::control::ControlError;

use crate::stop::{Result, Stop};

/// `RetriesExceeded` as `RETRIES_EXCEEDED`.
pub(crate) fn capitals(name: &impl std::fmt::Debug) -> String {
    let mut words = String::new();
    for letter in format!("{name:?}").chars() {
        if letter.is_uppercase() && !words.is_empty() {
            words.push('_');
        }
        words.push(letter.to_ascii_uppercase());
    }
    words
}

/// Says that there is no `what` called `given`, and suggests the nearest of `known`.
pub(crate) fn unknown<S: AsRef<str>>(
    what: &str,
    given: &str,
    known: impl IntoIterator<Item = S>,
) -> Stop {
    Stop::invalid(ControlError::unknown(what, given, known))
}

/// The choice that is called `given`.
pub(crate) fn choose<S: AsRef<str>, T: Copy>(
    what: &str,
    given: &str,
    choices: &[(S, T)],
) -> Result<T> {
    let choices = choices.iter().map(|(name, choice)| (name, *choice));
    lab::args::choose(what, given, choices).map_err(Stop::invalid)
}

/// The numbers that have a name.
pub(crate) fn named_numbers<T: Copy>(
    numbers: impl Iterator<Item = T>,
    name: impl Fn(T) -> Option<&'static str>,
) -> Vec<(String, T)> {
    numbers.filter_map(|number| Some((name(number)?.to_owned(), number))).collect()
}
