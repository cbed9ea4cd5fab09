//! Errors and notices, each with its file and line.

use std::fmt;

use ib_protocol::text::printable;

/// The most notices about skipped lines. Further ones are only counted.
const MAX_SKIP_NOTICES: usize = 20;
const EXCERPT_CHARS: usize = 72;

/// Why a file is no topology.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {}", location(.file, *.line), printable(.cause))]
pub struct ParseError {
    /// The file's name.
    pub file: String,
    /// The line, from 1, unless the cause is the file as a whole.
    pub line: Option<usize>,
    /// A plain sentence.
    pub cause: String,
}

/// Something in a file that was skipped, or taken to mean something else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// The file's name.
    pub file: String,
    /// The first line that it is about, from 1.
    pub line: usize,
    /// How many lines it is about.
    pub count: usize,
    /// A plain sentence about the first.
    pub message: String,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", location(&self.file, Some(self.line)), printable(&self.message))?;
        match self.count.saturating_sub(1) {
            0 => Ok(()),
            1 => write!(f, " (and 1 more line)"),
            more => write!(f, " (and {more} more lines)"),
        }
    }
}

fn location(file: &str, line: Option<usize>) -> String {
    printable(file) + &line.map(|line| format!(":{line}")).unwrap_or_default()
}

/// A line of one of the files read, or with line 0 the whole file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: usize,
    pub line: usize,
}

impl Place {
    pub fn fault(self, cause: impl ToString) -> Fault {
        Fault { place: self, cause: cause.to_string(), other: None }
    }
}

/// A [`ParseError`] before its files are named.
pub struct Fault {
    place: Place,
    cause: String,
    other: Option<Place>,
}

impl Fault {
    /// Adds the other line of a contradiction.
    pub fn see(self, other: Place) -> Self {
        Self { other: Some(other), ..self }
    }
}

/// What a notice is about. A file gets one notice on each topic, which counts the lines.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Command,
    NotUtf8,
    UnknownRate,
    EndsDisagree,
    BadLid,
    SharedLid,
    MissingRouter,
    SilentNeighbor,
    ListedOnce,
    NamedTwice,
    UnusedNames,
    TooManySkips,
}

#[derive(Default)]
pub struct Report {
    pub files: Vec<String>,
    skips: Vec<(Place, Notice)>,
    last_skipped: Place,
    topics: Vec<(Topic, (Place, Notice))>,
}

impl Report {
    pub fn add_file(&mut self, name: &str) -> Place {
        self.files.push(name.to_owned());
        Place { file: self.files.len() - 1, line: 0 }
    }

    /// Notes a line that is no part of a topology. A run of them makes one notice.
    pub fn skip(&mut self, place: Place, line: &str) {
        let message = || format!("skipped {}", excerpt(line));
        let continues = self.last_skipped == Place { line: place.line - 1, ..place };
        let is_full = self.skips.len() == MAX_SKIP_NOTICES;
        match self.skips.last_mut() {
            Some((_, notice)) if continues => notice.count += 1,
            _ if is_full => return self.note(Topic::TooManySkips, place, message),
            _ => self.skips.push(self.notice(place, message())),
        }
        self.last_skipped = place;
    }

    pub fn note(&mut self, topic: Topic, place: Place, message: impl FnOnce() -> String) {
        match self.topics.iter_mut().find(|(known, _)| *known == topic) {
            Some((_, (_, notice))) => notice.count += 1,
            None => self.topics.push((topic, self.notice(place, message()))),
        }
    }

    /// The first line that was skipped, for a message about a file that held nothing else.
    pub fn first_skip(&self) -> Option<&Notice> {
        self.skips.first().map(|(_, notice)| notice)
    }

    pub fn into_notices(mut self) -> Vec<Notice> {
        self.skips.extend(self.topics.into_iter().map(|(_, notice)| notice));
        self.skips.sort_by_key(|&(place, _)| place);
        self.skips.into_iter().map(|(_, notice)| notice).collect()
    }

    pub fn error(&self, Fault { place, mut cause, other }: Fault) -> ParseError {
        match other {
            Some(other) if other.file == place.file => {
                cause += &format!(" (see line {})", other.line);
            }
            Some(other) => cause += &format!(" (see {}:{})", self.files[other.file], other.line),
            None => {}
        }
        let line = Some(place.line).filter(|&line| line != 0);
        ParseError { file: self.files[place.file].clone(), line, cause }
    }

    fn notice(&self, place: Place, message: String) -> (Place, Notice) {
        let file = self.files[place.file].clone();
        (place, Notice { file, line: place.line, count: 1, message })
    }
}

/// The start of a line, quoted for a message.
pub fn excerpt(line: &str) -> String {
    match line.char_indices().nth(EXCERPT_CHARS) {
        Some((end, _)) => format!("`{}…`", &line[..end]),
        None => format!("`{line}`"),
    }
}
