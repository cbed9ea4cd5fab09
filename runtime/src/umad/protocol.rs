//! What the lab, the client library and the keeper agree on. All three are built with this file.
//!
//! The library connects to [`SOCKET`], a `SOCK_SEQPACKET` socket, once for each device that a
//! program opens and for each look at sysfs. Its first message is what it wants, the device's
//! number, and `SIM_HOST`. The answer is an `errno` of four bytes, and then any data. After that,
//! each message on a umad device is one `write` or `read`, byte for byte as the kernel has it.

#![allow(dead_code, reason = "each of the three uses a part")]

pub const SOCKET: &str = "umad.sock";
/// Holds the path of [`SOCKET`].
pub const SOCKET_VARIABLE: &str = "HCASIM_UMAD_SOCKET";
/// Holds the folder in which the library writes its copies of sysfs.
pub const TREES_VARIABLE: &str = "HCASIM_UMAD_TREES";
pub const NODE_VARIABLE: &str = "SIM_HOST";

/// The node's files: each one's absolute path and its text, with a zero after either.
pub const SYSFS: u8 = b's';
pub const UMAD: u8 = b'u';
pub const ISSM: u8 = b'i';

/// A longer message is in a memory file, which comes with the one byte [`ATTACHED`].
pub const MAX_INLINE: usize = 4096;
pub const MAX_MESSAGE: usize = 128 << 20;
pub const ATTACHED: u8 = b'a';
/// Followed by the request's number and its argument. It comes with a socket for the answer.
pub const IOCTL: u8 = b'c';

/// The keeper's argument for a program that shares hcasim's process group, and so its terminal.
pub const FOREGROUND: &str = "foreground";
/// For one with a process group of its own, to all of which signals go.
pub const BACKGROUND: &str = "background";
/// The keeper takes orders of one byte: this, or a signal for the program. It reports `i32`s: the
/// `errno` of the start; then the program's wait status, and whether it has left processes running.
pub const END_ALL: u8 = 0;
/// To the keeper: what the program has left running serves a lab that goes on.
pub const LEAVE_RUNNING: u8 = u8::MAX;
