//! Why a command is refused.

use ib_protocol::text::printable;

/// A longer word is cut short in a message, and resembles nothing.
const MAX_WORD: usize = 80;
/// With no close match, a message lists the choices if there are no more than this.
const MAX_LISTED: usize = 40;

/// Why a command was refused. A refused command changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ControlError {
    message: String,
    suggestion: Option<String>,
    is_about_state: bool,
}

impl ControlError {
    /// An error with this message.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), suggestion: None, is_about_state: false }
    }

    /// Says that a sound command cannot be answered while the lab is as it is.
    pub(crate) fn state(message: String) -> Self {
        Self { is_about_state: true, ..Self::new(message) }
    }

    /// Whether the command is sound, and the lab's state is the cause, as with a broken route.
    pub fn is_about_state(&self) -> bool {
        self.is_about_state
    }

    /// Says that there is no `what` called `word`, and which of `known` may have been meant.
    pub fn unknown<S: AsRef<str>>(
        what: &str,
        word: &str,
        known: impl IntoIterator<Item = S>,
    ) -> Self {
        let known: Vec<S> = known.into_iter().collect();
        let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
        let suggestion = closest(word, &known).map(printable);
        let hint = match &suggestion {
            Some(suggestion) => format!("; did you mean `{suggestion}`?"),
            None if known.is_empty() || known.len() > MAX_LISTED => String::new(),
            None => format!("; choose from {}", printable(&known.join(", "))),
        };
        Self { suggestion, ..Self::new(format!("there is no {what} `{}`{hint}", shown(word))) }
    }

    /// The name that was probably meant, if one was misspelt. The message has it too.
    pub fn suggestion(&self) -> Option<&str> {
        self.suggestion.as_deref()
    }

    pub(crate) fn within(mut self, context: &str) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }
}

impl From<fabric_sim::FabricError> for ControlError {
    fn from(error: fabric_sim::FabricError) -> Self {
        Self::new(error.to_string())
    }
}

/// `refuse!("format", arguments…)` returns a [`ControlError`].
/// `refuse!(state: "format", arguments…)` returns one that is about the lab's state.
macro_rules! refuse {
    (state: $($message:tt)+) => {
        return Err($crate::args::ControlError::state(format!($($message)+)))
    };
    ($($message:tt)+) => {
        return Err($crate::args::ControlError::new(format!($($message)+)))
    };
}
pub(crate) use refuse;

/// A user's word, fit for a message.
pub(crate) fn shown(word: &str) -> String {
    match word.char_indices().nth(MAX_WORD) {
        Some((end, _)) => format!("{}…", printable(&word[..end])),
        None => printable(word),
    }
}

fn letters(word: &str) -> impl Iterator<Item = char> {
    word.chars().filter(|c| !matches!(c, '-' | '_')).map(|c| c.to_ascii_lowercase())
}

/// Whether two names differ only in case, hyphens and underscores.
pub(crate) fn is_same_name(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

fn closest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let word: String = letters(word).take(MAX_WORD).collect();
    let scored = known.iter().filter_map(|&name| {
        let plain: String = letters(name).take(MAX_WORD).collect();
        let distance = strsim::osa_distance(&word, &plain);
        let is_part = word.len() >= 3 && plain.contains(&word);
        (distance <= word.len().div_ceil(3) || is_part).then_some((distance, name))
    });
    scored.min_by_key(|&(distance, _)| distance).map(|(_, name)| name)
}
