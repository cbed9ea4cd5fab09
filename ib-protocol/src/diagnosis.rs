//! What silicon would not say: why a request failed, or why it should have.

use std::fmt;

use crate::{Gid, Guid, Lid, Qpn};

/// Whose fault a diagnosis is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    /// Nobody's: a flush, a lost peer, work cut off by a reset.
    Note,
    /// A program asked for something that the architecture refuses.
    ApplicationError,
    /// The driver broke the card's programming interface.
    DriverMistake,
}

/// One kind of diagnosis. Its name never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Code {
    /// The stable name, such as `cq-overrun`.
    pub name: &'static str,
    /// Whose fault it is.
    pub severity: Severity,
    /// What the code means, in one sentence.
    pub meaning: &'static str,
}

impl Code {
    /// For `diagnosis_codes!`.
    pub const fn new(name: &'static str, severity: Severity, meaning: &'static str) -> Self {
        Self { name, severity, meaning }
    }
}

/// Declares a crate's diagnosis codes as constants, and `ALL` as their list.
#[macro_export]
macro_rules! diagnosis_codes {
    ($($constant:ident = $severity:ident($name:literal, $meaning:literal);)*) => {
        $(
            #[doc = $meaning]
            pub const $constant: $crate::diagnosis::Code =
                $crate::diagnosis::Code::new($name, $crate::Severity::$severity, $meaning);
        )*
        /// Every code in this module.
        pub const ALL: &[$crate::diagnosis::Code] = &[$($constant),*];
    };
}

/// The diagnosis is boxed, so that results on the data path stay small.
pub type Result<T, E = Box<Diagnosis>> = std::result::Result<T, E>;

/// `diagnosis!(CODE, "format", arguments…)` makes a boxed one, with a code from `crate::codes`.
#[macro_export]
#[allow(clippy::crate_in_macro_def, reason = "each crate has codes of its own")]
macro_rules! diagnosis {
    ($code:ident, $($message:tt)+) => {
        $crate::Diagnosis::boxed(crate::codes::$code, format_args!($($message)+))
    };
}

/// `fail!(answer, CODE, "format", arguments…)` returns a [`Failure`].
#[macro_export]
macro_rules! fail {
    ($answer:expr, $($diagnosis:tt)+) => {
        return Err($crate::diagnosis::Failure {
            answer: $answer,
            diagnosis: $crate::diagnosis!($($diagnosis)+),
        })
    };
}

/// What went wrong, and how hardware reports it.
#[derive(Debug)]
pub struct Failure<Answer> {
    /// The status, syndrome or NAK code.
    pub answer: Answer,
    /// The cause in words.
    pub diagnosis: Box<Diagnosis>,
}

impl<Answer: From<Code>> From<Box<Diagnosis>> for Failure<Answer> {
    fn from(diagnosis: Box<Diagnosis>) -> Self {
        Self { answer: diagnosis.code.into(), diagnosis }
    }
}

/// Adds the hardware's answer to a diagnosis.
pub trait Answered<T> {
    /// Turns the error into a [`Failure`] with this answer.
    fn answer<A>(self, answer: A) -> Result<T, Failure<A>>;
}

impl<T> Answered<T> for Result<T> {
    #[inline]
    fn answer<A>(self, answer: A) -> Result<T, Failure<A>> {
        self.map_err(|diagnosis| Failure { answer, diagnosis })
    }
}

/// Something that a diagnosis is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Object {
    /// A node of the fabric.
    Node(Guid),
    /// A port, by number.
    Port(u8),
    /// A firmware command, by name.
    Command(&'static str),
    /// A queue pair.
    Qp(Qpn),
    /// A completion queue.
    Cq(u32),
    /// An event queue.
    Eq(u32),
    /// A shared receive queue.
    Srq(u32),
    /// A memory region or window, by key.
    Key(u32),
    /// A line of a file, from 1.
    Line(usize),
}

/// The other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its port.
    pub lid: Lid,
    /// That port's GID, on RoCE, where it has no LID.
    pub gid: Option<Gid>,
    /// Its QP, if it has one yet.
    pub qpn: Option<Qpn>,
}

/// One event, with its cause in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    /// What kind of event it is.
    pub code: Code,
    /// The objects involved, the main one first.
    pub objects: Vec<Object>,
    /// What happened, as a plain sentence.
    pub message: String,
    /// The other end, if it had a part in this. A card knows only its numbers, so a lab names it.
    pub peer: Option<Peer>,
}

impl Diagnosis {
    /// A diagnosis about no object yet.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, objects: Vec::new(), message: message.into(), peer: None }
    }

    /// As [`Self::new`], out of line, so that the data path holds no formatting.
    #[cold]
    #[inline(never)]
    pub fn boxed(code: Code, message: fmt::Arguments<'_>) -> Box<Self> {
        Box::new(Self::new(code, message.to_string()))
    }

    /// Adds a node of the fabric, and one of its ports.
    #[must_use]
    pub fn about_port(self, node: Guid, port: u8) -> Self {
        self.about(Object::Node(node)).about(Object::Port(port))
    }

    /// Adds an object.
    #[must_use]
    pub fn about(mut self, object: Object) -> Self {
        self.objects.push(object);
        self
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Note => "note",
            Self::ApplicationError => "application error",
            Self::DriverMistake => "driver mistake",
        })
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(guid) => write!(f, "node {guid}"),
            Self::Port(port) => write!(f, "port {port}"),
            Self::Command(name) => f.write_str(name),
            Self::Qp(qpn) => write!(f, "QP {}", qpn.in_full()),
            Self::Cq(number) => write!(f, "CQ {number:#x}"),
            Self::Eq(number) => write!(f, "EQ {number:#x}"),
            Self::Srq(number) => write!(f, "SRQ {number:#x}"),
            Self::Key(key) => write!(f, "key {key:#x}"),
            Self::Line(line) => write!(f, "line {line}"),
        }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.code.severity, self.code.name)?;
        for (index, object) in self.objects.iter().enumerate() {
            write!(f, "{}{object}", if index == 0 { " " } else { ", " })?;
        }
        write!(f, ": {}", self.message)
    }
}

/// `bail!(CODE, "format", arguments…)` returns that [`diagnosis!`](crate::diagnosis!) as an error.
#[macro_export]
macro_rules! bail {
    ($($diagnosis:tt)+) => {
        return Err($crate::diagnosis!($($diagnosis)+).into())
    };
}

/// `ensure!(condition, CODE, "format", arguments…)` bails unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($diagnosis:tt)+) => {
        if !$condition {
            $crate::bail!($($diagnosis)+);
        }
    };
}
