//! The lab's events, kept by kind so that a flood of packets pushes out nothing rarer.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use lab::args::Word;
use lab::{Event, EventKind, Topic};

use super::stream::Stream;
use super::unpolled::Unpolled;
use crate::stop::{Result, Stop};

pub(crate) struct Journal {
    streams: Vec<Stream<Event>>,
    /// The event log, or the first error in writing it.
    file: Option<(PathBuf, io::Result<BufWriter<File>>)>,
    pub unpolled: Unpolled,
}

impl Journal {
    /// Every event also goes to `file`, as a line of JSON.
    pub fn new(file: Option<&Path>) -> Result<Self> {
        let file = file.map(|path| (path.to_owned(), File::create(path).map(BufWriter::new)));
        let streams = Topic::ALL.iter().map(|_| Stream::default()).collect();
        let mut journal = Self { streams, file, unpolled: Unpolled::default() };
        journal.flush().map(|()| journal)
    }

    pub fn push(&mut self, event: Event) {
        self.write(|writer| {
            serde_json::to_writer(&mut *writer, &event)?;
            writer.write_all(b"\n")
        });
        self.unpolled.note(&event);
        self.stream(event.kind.topic()).push(event);
    }

    pub fn stream(&mut self, topic: Topic) -> &mut Stream<Event> {
        &mut self.streams[topic as usize]
    }

    pub fn flush(&mut self) -> Result<()> {
        self.write(Write::flush);
        let Some((path, Err(error))) = &self.file else { return Ok(()) };
        Err(Stop::invalid(format!("cannot write the event log {}: {error}", path.display())))
    }

    fn write(&mut self, work: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) {
        if let Some((_, writer)) = &mut self.file
            && let Ok(Err(error)) = writer.as_mut().map(work)
        {
            *writer = Err(error);
        }
    }

    /// How many events there have been.
    pub fn total(&self) -> usize {
        self.streams.iter().map(Stream::end).sum()
    }

    /// The latest events of each kind, in order.
    pub fn latest(&self, of_each: usize) -> Vec<Event> {
        let ends = self.streams.iter().flat_map(|s| s.since(s.end().saturating_sub(of_each)));
        in_order(ends.map(|(_, event)| event))
    }

    /// The events that best explain a failure: a few of each kind since the script's start or its
    /// `forget()`, without the routine.
    pub fn explanation(&self) -> Vec<Event> {
        const OF_EACH: usize = 4;
        const SEARCHED: usize = 2000;
        let is_routine = |event: &Event| match &event.kind {
            EventKind::Command { status, .. } => status == "OK",
            _ => false,
        };
        let mut chosen = Vec::new();
        for stream in &self.streams {
            let start = stream.floor.max(stream.end().saturating_sub(SEARCHED));
            let events = stream.since(start).map(|(_, event)| event);
            let events: Vec<_> = events.filter(|event| !is_routine(event)).collect();
            chosen.extend(&events[events.len().saturating_sub(OF_EACH)..]);
        }
        in_order(chosen.into_iter())
    }
}

fn in_order<'a>(events: impl Iterator<Item = &'a Event>) -> Vec<Event> {
    let mut events: Vec<_> = events.cloned().collect();
    events.sort_by_key(|event| event.sequence);
    events
}
