//! The lab's events, kept by kind so that a flood of packets pushes out nothing rarer.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use lab::args::Word;
use lab::{Event, EventKind, Lab, Topic};

use super::chronicle::Chronicle;
use super::stream::Stream;
use super::unpolled::Unpolled;
use crate::record::{LabRecord, is_trouble};
use crate::stop::{Result, Stop};

/// How many events of each kind a run's record keeps.
const RECORDED_OF_EACH: usize = 2000;
/// How many events of each kind are kept from before a turning point, and from after it.
const AROUND: [usize; 2] = [100, 400];

pub(crate) struct Journal {
    streams: Vec<Stream<Event>>,
    /// The event log, or the first error in writing it.
    file: Option<(PathBuf, io::Result<BufWriter<File>>)>,
    pub unpolled: Unpolled,
    pub chronicle: Chronicle,
    /// Where each stream was at the first fault or signal, and at the first error.
    turning_points: [Option<Vec<usize>>; 2],
    /// The events around those, which later ones must not push out.
    kept: Vec<Event>,
}

impl Journal {
    /// Every event also goes to `file`, as a line of JSON.
    pub fn new(file: Option<&Path>) -> Result<Self> {
        let file = file.map(|path| (path.to_owned(), File::create(path).map(BufWriter::new)));
        let streams = Topic::ALL.iter().map(|_| Stream::default()).collect();
        let (unpolled, chronicle, turning_points, kept) = Default::default();
        let mut journal = Self { streams, file, unpolled, chronicle, turning_points, kept };
        journal.flush().map(|()| journal)
    }

    /// Takes the lab's new events.
    pub fn follow(&mut self, lab: &mut Lab) {
        while let Some(event) = lab.poll_event() {
            self.chronicle.note(lab, &event);
            self.push(event);
        }
        self.chronicle.follow_masters(lab);
    }

    /// Gives the events and the chronicle to the record of a run that has ended.
    pub fn complete(&mut self, record: &mut LabRecord) {
        let Chronicle { programs, milestones, lids, .. } = std::mem::take(&mut self.chronicle);
        (record.programs, record.milestones, record.lids) = (programs, milestones, lids);
        record.events = self.latest(RECORDED_OF_EACH);
        record.events_left_out = self.total() - record.events.len();
    }

    fn push(&mut self, event: Event) {
        self.write(|writer| {
            serde_json::to_writer(&mut *writer, &event)?;
            writer.write_all(b"\n")
        });
        self.unpolled.note(&event);
        let topic = event.kind.topic();
        if topic == Topic::Fault {
            self.keep_around_first_cause();
        } else if is_trouble(&event) {
            self.mark_turning_point(1);
        }
        let stream = &mut self.streams[topic as usize];
        stream.push(event);
        for mark in self.turning_points.iter().flatten().map(|marks| marks[topic as usize]) {
            // With fewer after it, they are among the latest anyway.
            if stream.end() == mark + AROUND[1] {
                let around = stream.since(mark.saturating_sub(AROUND[0]));
                self.kept.extend(around.map(|(_, event)| event.clone()));
            }
        }
    }

    pub fn keep_around_first_cause(&mut self) {
        self.mark_turning_point(0);
    }

    fn mark_turning_point(&mut self, which: usize) {
        let streams = &self.streams;
        self.turning_points[which].get_or_insert_with(|| streams.iter().map(Stream::end).collect());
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
    fn total(&self) -> usize {
        self.streams.iter().map(Stream::end).sum()
    }

    /// The latest events of each kind, and those around the turning points, in order.
    fn latest(&self, of_each: usize) -> Vec<Event> {
        let ends = self.streams.iter().flat_map(|s| s.since(s.end().saturating_sub(of_each)));
        in_order(ends.map(|(_, event)| event).chain(&self.kept))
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
    events.dedup_by_key(|event| event.sequence);
    events
}
