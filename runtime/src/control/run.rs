//! What a client and a lab say to each other about a command in a guest.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The most input in one line, which must stay within the socket's limit.
pub const MAX_INPUT: usize = 32 << 10;

/// Bytes, which JSON holds in base64.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(from)?);
        bytes.map(Self).map_err(|error| serde::de::Error::custom(format!("not base64: {error}")))
    }
}

/// One word of a command line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = r#"an argument is text, or {"base64": TEXT}"#)]
#[allow(missing_docs)]
pub enum Argument {
    Text(String),
    Bytes { base64: Bytes },
}

impl Argument {
    /// Text, where the bytes are UTF-8.
    pub fn new(bytes: Vec<u8>) -> Self {
        let as_bytes = |error: std::string::FromUtf8Error| Bytes(error.into_bytes());
        String::from_utf8(bytes).map_or_else(|it| Self::Bytes { base64: as_bytes(it) }, Self::Text)
    }

    /// What the program gets.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes { base64 } => &base64.0,
        }
    }
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Terminal {
    pub rows: u16,
    pub columns: u16,
}

/// The fields of the request `run`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// The guest.
    pub node: String,
    /// The program and its arguments.
    pub arguments: Vec<Argument>,
    /// Whether the client will send input. Otherwise the command has none.
    #[serde(default)]
    pub stdin: bool,
    /// The terminal to run it on.
    pub terminal: Option<Terminal>,
    /// When to kill it, such as `10s`.
    pub timeout: Option<String>,
}

/// What a client sends while its command runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToCommand {
    /// More input, or with no bytes its end.
    Stdin(Bytes),
    /// A signal's number, for the command's process group.
    Signal(u8),
    /// Its terminal's new size.
    Resize(Terminal),
}

/// What a lab sends once it has started a command. Either of the last two ends it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum FromCommand {
    Stdout(Bytes),
    Stderr(Bytes),
    /// `status` is as in a shell: after a signal, that signal's number plus 128.
    Exit {
        status: i32,
        signal: Option<i32>,
    },
    /// The command did not get to its end.
    Lost {
        cause: Cause,
        message: String,
    },
}

/// Why a command did not get to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Cause {
    TimedOut,
    Rebooted,
    PoweredOff,
    GuestFailed,
    LabEnded,
    BadInput,
}
