//! The control socket: one JSON command a line in, one JSON reply a line out.

mod client;
mod connection;
mod feed;
mod owner;
mod request;
mod run;
mod server;

pub use client::{Client, ClientError, CommandInput, Followed, Follower, RunningCommand};
pub use owner::{Caller, Conclusion, Errand, Owner};
pub use run::{Argument, Bytes, Cause, FromCommand, MAX_INPUT, Run, Terminal, ToCommand};
pub use server::ControlServer;

/// The socket's name in a lab's directory.
pub const SOCKET: &str = "control.sock";

/// The most bytes in a line from a client whose command runs in a guest.
pub const MAX_LINE: usize = 64 << 10;

/// The key that names a request.
const COMMAND: &str = "command";
/// The key that makes `events` go on.
const FOLLOW: &str = "follow";

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
enum Reply {
    Done {
        ok: serde_json::Value,
    },
    Refused {
        error: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        suggestion: Option<String>,
    },
    /// To one who follows events: so many are missing here.
    Dropped {
        dropped: u64,
    },
    /// To the same: the lab has stopped, and that was all.
    End {
        end: bool,
    },
}

fn refusal(error: &lab::control::ControlError) -> Vec<u8> {
    line(&Reply::Refused {
        error: error.to_string(),
        suggestion: error.suggestion().map(Into::into),
    })
}

/// A message as it goes on the socket.
pub fn line(message: &impl serde::Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}
