//! The control socket: one JSON command a line in, one JSON reply a line out.

mod client;
mod connection;
mod feed;
mod server;

pub use client::{Client, ClientError, Followed, Follower};
pub use server::ControlServer;

/// The socket's name in a lab's directory.
pub const SOCKET: &str = "control.sock";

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

fn line(message: &impl serde::Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}
