//! The control socket: one JSON command a line in, one JSON reply a line out.

mod client;
mod connection;
mod server;

pub use client::{Client, ClientError};
pub use server::ControlServer;

/// The socket's name in a lab's directory.
pub const SOCKET: &str = "control.sock";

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
}
