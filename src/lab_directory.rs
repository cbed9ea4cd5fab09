//! Finding a running lab, and what it means when one stops answering.

use std::path::{Path, PathBuf};

use runtime::control::ClientError;

use crate::status::Status;

const VARIABLE: &str = "HCASIM_LAB";

/// The directory that was `given` to `option`, or else the one in the environment.
pub fn find(option: &str, given: Option<&Path>) -> anyhow::Result<PathBuf> {
    let from_environment =
        || std::env::var_os(VARIABLE).filter(|it| !it.is_empty()).map(Into::into);
    let directory = given.map(Path::to_owned).or_else(from_environment);
    directory
        .ok_or_else(|| anyhow::anyhow!("name the lab's directory with {option} DIR or {VARIABLE}"))
}

/// A lab that stops in the middle of a conversation is a failure, not bad usage.
pub fn conclude(outcome: anyhow::Result<Status>) -> anyhow::Result<Status> {
    outcome.or_else(|error| match error.downcast_ref() {
        Some(ClientError::Lost(_)) => {
            eprintln!("hcasim: {error:#}");
            Ok(Status::Failed)
        }
        _ => Err(error),
    })
}
