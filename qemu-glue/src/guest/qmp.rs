//! One request to QEMU's machine protocol.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// Returns the command's result; QEMU's refusal is an error.
pub(super) fn execute(socket: &Path, command: &str, arguments: &Value) -> io::Result<Value> {
    let stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(ANSWER_LIMIT))?;
    let mut lines = BufReader::new(&stream).lines();
    let mut ask = |request: Value| {
        (&stream).write_all(format!("{request}\n").as_bytes())?;
        // The greeting and events come between the answers.
        for line in &mut lines {
            let mut answer: Value = serde_json::from_str(&line?)?;
            if let Some(result) = answer.get_mut("return") {
                return Ok(result.take());
            }
            if let Some(reason) = answer["error"]["desc"].as_str() {
                return Err(io::Error::other(reason));
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    };
    ask(json!({ "execute": "qmp_capabilities" }))?;
    ask(json!({ "execute": command, "arguments": arguments }))
}
