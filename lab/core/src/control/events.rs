//! The `events` command.

use super::ControlError;
use super::execute::USUAL_COUNT;
use crate::event::EventCursor;
use crate::{Lab, Topic};

impl Lab {
    /// The events that an `events` command with these fields lists, to be read a few at a time.
    pub fn choose_events(
        &self,
        node: Option<&str>,
        kinds: Option<&[String]>,
        since: Option<u64>,
        count: Option<u16>,
    ) -> Result<EventCursor, ControlError> {
        let nodes = node.map(|name| self.find_nodes(name)).transpose()?;
        let names = nodes.map(|nodes| nodes.into_iter().map(|it| self.node_name(it)).collect());
        let topics = kinds.map_or(Ok(Topic::ALL.to_vec()), topics)?;
        Ok(EventCursor::new(self, names, topics, since, count.unwrap_or(USUAL_COUNT).into()))
    }
}

pub(super) fn topics(words: &[String]) -> Result<Vec<Topic>, ControlError> {
    match words {
        [word] if word == "all" => Ok(Topic::ALL.to_vec()),
        [word] if word == "none" => Ok(Vec::new()),
        _ => words.iter().map(|word| word.parse()).collect(),
    }
}
