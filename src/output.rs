//! Printing that survives a full disk or a closed pipe, and that a signal frees from a full one.
//!
//! The macros here take the place of the standard ones, which would panic. The first failure on
//! standard output is kept, and fails the command at its end. One on standard error is ignored,
//! because there is nowhere to tell of it.

use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use runtime::files::{Place, Sink};

use crate::status::Status;

macro_rules! print {
    ($($text:tt)*) => { $crate::output::print($crate::output::Stdout, format_args!($($text)*)) };
}

macro_rules! println {
    () => { print!("\n") };
    ($($text:tt)*) => { print!("{}\n", format_args!($($text)*)) };
}

macro_rules! eprint {
    ($($text:tt)*) => { $crate::output::print($crate::output::Stderr, format_args!($($text)*)) };
}

macro_rules! eprintln {
    ($($text:tt)*) => { eprint!("{}\n", format_args!($($text)*)) };
}

static FAILURE: OnceLock<String> = OnceLock::new();
static STDOUT: LazyLock<Shared> = LazyLock::new(|| Mutex::new(Sink::open(Place::Stdout)));
static STDERR: LazyLock<Shared> = LazyLock::new(|| Mutex::new(Sink::open(Place::Stderr)));
static TRANSCRIPT: Mutex<Option<Vec<u8>>> = Mutex::new(None);

/// Locked, so that threads' lines do not mix.
type Shared = Mutex<io::Result<Sink>>;

fn write_to(stream: &Shared, bytes: &[u8]) -> io::Result<()> {
    match stream.lock().unwrap_or_else(PoisonError::into_inner).as_ref() {
        Ok(mut sink) => sink.write_all(bytes),
        Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
    }
}

/// Standard error.
#[derive(Clone, Copy)]
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        transcript().iter_mut().for_each(|copy| copy.extend(bytes));
        write_to(&STDERR, bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Does `work`, and also gives what was printed to standard error meanwhile.
pub fn with_transcript<T>(work: impl FnOnce() -> T) -> (T, String) {
    *transcript() = Some(Vec::new());
    let result = work();
    (result, String::from_utf8_lossy(&transcript().take().unwrap_or_default()).into_owned())
}

fn transcript() -> MutexGuard<'static, Option<Vec<u8>>> {
    TRANSCRIPT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Standard output, whose first failure is kept.
#[derive(Clone, Copy)]
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        watch(write_to(&STDOUT, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps the failure of a write to standard output.
pub fn watch(outcome: io::Result<()>) -> io::Result<()> {
    outcome.inspect_err(|error| {
        if error.kind() != ErrorKind::Interrupted {
            FAILURE.get_or_init(|| error.to_string());
        }
    })
}

pub fn has_failed() -> bool {
    FAILURE.get().is_some()
}

pub fn print(mut stream: impl Write, text: fmt::Arguments<'_>) {
    let _ = stream.write_all(text.to_string().as_bytes());
}

/// All in ASCII, so that no description can steer the terminal that shows it.
pub fn ascii_json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let text = serde_json::to_string_pretty(value)?;
    if text.is_ascii() && !text.contains('\x7f') {
        return Ok(text + "\n");
    }
    let mut json = String::new();
    for unit in text.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..=b'~') => json.push(byte.into()),
            _ => json += &format!("\\u{unit:04x}"),
        }
    }
    Ok(json + "\n")
}

/// The status of a command whose own was `status`: one that lost output has not succeeded.
pub fn conclude(status: Status) -> Status {
    let Some(cause) = FAILURE.get() else { return status };
    eprintln!("hcasim: cannot write to standard output: {cause}");
    if status == Status::Success { Status::BadInput } else { status }
}
