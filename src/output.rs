//! Printing that survives a full disk or a closed pipe.
//!
//! The macros here take the place of the standard ones, which would panic. The first failure on
//! standard output is kept, and fails the command at its end. One on standard error is ignored,
//! because there is nowhere to tell of it.

use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use crate::status::Status;

macro_rules! print {
    ($($text:tt)*) => { $crate::output::print(format_args!($($text)*)) };
}

macro_rules! println {
    () => { print!("\n") };
    ($($text:tt)*) => { print!("{}\n", format_args!($($text)*)) };
}

macro_rules! eprint {
    ($($text:tt)*) => { $crate::output::eprint(format_args!($($text)*)) };
}

macro_rules! eprintln {
    () => { eprint!("\n") };
    ($($text:tt)*) => { eprint!("{}\n", format_args!($($text)*)) };
}

static FAILURE: OnceLock<String> = OnceLock::new();

/// Standard output, whose first failure is kept.
#[derive(Clone, Copy)]
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        watch(io::stdout().write_all(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        watch(io::stdout().flush())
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

pub fn print(text: fmt::Arguments<'_>) {
    let _ = Stdout.write_all(text.to_string().as_bytes()).and_then(|()| Stdout.flush());
}

pub fn eprint(text: fmt::Arguments<'_>) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

/// The status of a command whose own was `status`: one that lost output has not succeeded.
pub fn conclude(status: Status) -> Status {
    let Some(cause) = FAILURE.get() else { return status };
    eprintln!("hcasim: cannot write to standard output: {cause}");
    if status == Status::Success { Status::BadInput } else { status }
}
