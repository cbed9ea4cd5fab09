//! What a line from a client asks for.

use lab::Lab;
use lab::control::{Command, ControlError, USUAL_COUNT};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{COMMAND, Errand, FOLLOW, Run};
use crate::Summary;

pub(super) enum Request {
    /// With whether its events are to be followed.
    Lab(Command, bool),
    /// The latest packets, from that time on.
    Capture(u64),
    Owner(Errand),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Capture {
    since: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Down {}

/// Gives `None` for a blank line.
pub(super) fn read(
    line: &[u8],
    lab: &Lab,
    has_owner: bool,
) -> Result<Option<Request>, ControlError> {
    let text = ib_protocol::text::decode(line);
    if text.trim().is_empty() {
        return Ok(None);
    }
    let request: Value = serde_json::from_str(&text).map_err(not_json)?;
    Ok(Some(match request[COMMAND].as_str() {
        Some(name @ ("run" | "down")) if !has_owner => {
            let problem = format!("`{name}` is for the labs of `hcasim up` and `hcasim exec`");
            return Err(ControlError::new(problem));
        }
        Some("run") => Request::Owner(run(fields(line)?, lab)?),
        Some("down") => fields(line).map(|Down {}| Request::Owner(Errand::Down))?,
        Some("capture") => Request::Capture(fields::<Capture>(line)?.since.unwrap_or(0)),
        _ => match command(request)? {
            (Command::Guests {}, _) if has_owner => Request::Owner(Errand::Guests),
            (Command::Problems {}, _) if has_owner => {
                Request::Owner(Errand::Problems(Summary::of(lab)))
            }
            (Command::Console { node, since, count }, _) if has_owner => {
                let (guest, count) = (lab.find_guest(&node)?, count.unwrap_or(USUAL_COUNT));
                Request::Owner(Errand::Console { guest, since, count })
            }
            (command, follows) => Request::Lab(command, follows),
        },
    }))
}

fn command(mut request: Value) -> Result<(Command, bool), ControlError> {
    let follow = request.as_object_mut().and_then(|fields| fields.shift_remove(FOLLOW));
    match (Command::from_json(request)?, follow) {
        (command, None) => Ok((command, false)),
        (command @ Command::Events { .. }, Some(Value::Bool(follows))) => Ok((command, follows)),
        _ => Err(ControlError::new("`follow` is true or false, and goes with `events`")),
    }
}

fn run(run: Run, lab: &Lab) -> Result<Errand, ControlError> {
    let timeout =
        lab::args::Argument { name: "timeout", value: &run.timeout.clone().into() }.get()?;
    Ok(Errand::Run { guest: lab.find_guest(&run.node)?, run, timeout })
}

/// It reads the line as it came, as a guest's program must get its arguments untidied.
fn fields<T: DeserializeOwned>(line: &[u8]) -> Result<T, ControlError> {
    let mut fields: Map<_, _> = serde_json::from_slice(line).map_err(not_json)?;
    fields.shift_remove(COMMAND);
    serde_json::from_value(fields.into())
        .map_err(|error| ControlError::new(ib_protocol::text::printable(&error.to_string())))
}

fn not_json(error: serde_json::Error) -> ControlError {
    ControlError::new(format!("the line is not JSON: {error}"))
}
