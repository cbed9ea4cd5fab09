//! A recording as a file: a line with the format's version, and then one LZ4 frame.
//!
//! The frame holds the header, the entries and an empty entry at the end, each after its length.
//! Its blocks have checksums and stand alone, so a file that is cut short loses only the last.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::time::Duration;

use ib_protocol::Time;
use ib_protocol::text::printable;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use serde::{Deserialize, Serialize};

use super::Unrecordable;
use super::entry::{MAX_JSON, Note, Stored, next_note, split};
use super::tape::Digests;
use crate::LabOptions;
use crate::control::Command;

const MAGIC: &str = "hcasim recording ";
const FORMAT_VERSION: u32 = 1;
pub(super) const LENGTH_BYTES: usize = 4;
/// The header of the largest topology takes about half of this, and an entry seldom a MiB.
const MAX_ENTRY: u32 = 128 << 20;
/// Each event has a copy of its node's name.
const MAX_NAME: usize = 1024;
/// A message shows no more of what a file holds.
const MAX_SHOWN: usize = 300;

/// Why a recording cannot be read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum ReadError {
    #[error("it is not a recording of hcasim")]
    NotARecording,
    #[error("it is a recording of format {0}, and this hcasim reads only format {FORMAT_VERSION}")]
    Version(u32),
    #[error("it ends within its header")]
    NoHeader,
    #[error("its header is damaged, or from a later hcasim: {0}")]
    Header(String),
    #[error("input {input} is damaged, or from a later hcasim: {cause}")]
    Entry { input: u64, cause: String },
    #[error("it cannot be read past input {input}: {cause}")]
    Unreadable { input: u64, cause: io::Error },
}

/// How a recording ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Its lab was stopped in good order.
    Finished,
    /// Its writer was killed or is still at work, or the file has been cut.
    Cut,
    /// Its lab panicked on the last input.
    Panicked,
}

/// What a recorded lab started from.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    /// The version that recorded it.
    pub hcasim: String,
    /// The time stamp that a capture gives to the lab's time zero, in nanoseconds since 1970.
    start_nanos: u64,
    /// What the lab was built from.
    pub lab: LabOptions,
}

impl Header {
    /// Captures of the lab stamp its packets with `start` plus its time.
    pub fn new(lab: LabOptions, start: Duration) -> Self {
        let start_nanos = (Time::ZERO + start).as_nanos();
        Self { hcasim: env!("CARGO_PKG_VERSION").to_owned(), start_nanos, lab }
    }

    /// See [`Self::new`].
    pub fn start(&self) -> Duration {
        Duration::from_nanos(self.start_nanos)
    }

    fn parse(json: &[u8]) -> Result<Self, ReadError> {
        let mut header: Self =
            serde_json::from_slice(json).map_err(|error| ReadError::Header(shown(&error)))?;
        header.hcasim = shown(&header.hcasim);
        let nodes = header.lab.topology.nodes().iter();
        let names = nodes.flat_map(|it| [&it.name, &it.description].into_iter().chain(&it.alias));
        let cards = header.lab.cards.iter().map(|card| &card.name);
        if names.chain(cards).any(|name| name.len() > MAX_NAME) {
            return Err(ReadError::Header(format!("a name has more than {MAX_NAME} bytes")));
        }
        match header.lab.cards.iter().find(|card| printable(&card.name) != card.name) {
            Some(card) => Err(ReadError::Header(format!("a card is named {}", shown(&card.name)))),
            None => Ok(header),
        }
    }
}

/// A file's text, made fit for a message.
pub(super) fn shown(text: &impl ToString) -> String {
    let text = text.to_string();
    printable(&text[..text.floor_char_boundary(MAX_SHOWN)])
}

/// Fills in the length, for which the entry starts with room.
pub(super) fn close_entry(entry: &mut [u8]) -> Result<(), Unrecordable> {
    let (length, body) = entry.split_at_mut(LENGTH_BYTES);
    let len = u32::try_from(body.len()).ok().filter(|&len| len <= MAX_ENTRY);
    let len = len.ok_or(Unrecordable("an input or a lab of more than 128 MiB"))?;
    length.copy_from_slice(&len.to_le_bytes());
    Ok(())
}

/// Turns a [journaled](crate::Lab::journaled) lab's entries into the bytes of a file.
pub struct Packer(FrameEncoder<Vec<u8>>);

impl Packer {
    /// It fails now if the header could not be read again.
    pub fn new(header: &Header) -> io::Result<Self> {
        let mut entry = vec![0; LENGTH_BYTES];
        serde_json::to_writer(&mut entry, header)?;
        close_entry(&mut entry).map_err(io::Error::other)?;
        if let Err(ReadError::Header(cause)) = Header::parse(&entry[LENGTH_BYTES..]) {
            return Err(io::Error::other(cause));
        }
        let frame = FrameInfo::new().block_size(BlockSize::Max256KB).block_checksums(true);
        let first_line = format!("{MAGIC}{FORMAT_VERSION}\n").into_bytes();
        let mut encoder = FrameEncoder::with_frame_info(frame, first_line);
        encoder.write_all(&entry)?;
        Ok(Self(encoder))
    }

    /// The file's next bytes, with which all entries so far can be read.
    pub fn pack(&mut self, entries: &[u8]) -> io::Result<Vec<u8>> {
        self.0.write_all(entries)?;
        self.0.flush()?;
        Ok(std::mem::take(self.0.get_mut()))
    }

    /// The file's last bytes.
    pub fn finish(mut self) -> io::Result<Vec<u8>> {
        self.0.write_all(&[0; LENGTH_BYTES])?;
        Ok(self.0.finish()?)
    }
}

/// A recording that is being read. It trusts nothing in it, and holds one entry at a time.
pub struct Reader {
    header: Header,
    frame: FrameDecoder<Source>,
    inputs: u64,
}

/// A file, with the last bytes that were read of it.
struct Source {
    file: Box<dyn BufRead + Send>,
    last: [u8; 16],
}

impl Source {
    /// Whether those are the block of the empty entry, its checksum, and the frame's end.
    fn is_closed(&self) -> bool {
        self.last.starts_with(&[4, 0, 0, 0x80, 0, 0, 0, 0]) && self.last.ends_with(&[0; 4])
    }
}

impl Read for Source {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read(into)?;
        let new = len.min(self.last.len());
        self.last.rotate_left(new);
        self.last[16 - new..].copy_from_slice(&into[len - new..len]);
        Ok(len)
    }
}

/// An entry whose form has been checked.
pub(super) struct Entry<'a> {
    pub stored: Stored<'a>,
    /// Where its notes start.
    pub notes: usize,
    pub is_unfinished: bool,
}

impl Reader {
    /// Reads the header.
    pub fn open(mut source: Box<dyn BufRead + Send>) -> Result<Self, ReadError> {
        let unreadable = |cause| ReadError::Unreadable { input: 0, cause };
        let mut bytes = Vec::new();
        source.by_ref().take(32).read_until(b'\n', &mut bytes).map_err(unreadable)?;
        let version = |line: &str| line.strip_prefix(MAGIC)?.strip_suffix('\n')?.parse().ok();
        match version(&String::from_utf8_lossy(&bytes)) {
            Some(FORMAT_VERSION) => {}
            Some(other) => return Err(ReadError::Version(other)),
            None => return Err(ReadError::NotARecording),
        }
        let mut frame = FrameDecoder::new(Source { file: source, last: [0; 16] });
        if read_entry(&mut frame, &mut bytes).map_err(unreadable)?.is_some() {
            return Err(ReadError::NoHeader);
        }
        Ok(Self { header: Header::parse(&bytes)?, frame, inputs: 0 })
    }

    /// What the lab started from.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// How many inputs have been read.
    pub fn inputs(&self) -> u64 {
        self.inputs
    }

    /// Reads on to the end, with no lab. `show` is given each fault, and each command that changed
    /// the lab. Returns the lab's last time too.
    pub fn skim(&mut self, mut show: impl FnMut(Time, &str)) -> Result<(Time, Ending), ReadError> {
        let (mut bytes, mut now) = (Vec::new(), Time::ZERO);
        loop {
            if let Some(ending) = self.read(&mut bytes)? {
                return Ok((now, ending));
            }
            let entry = self.parse(&bytes, &mut Digests::default())?;
            let only_looks =
                |json| serde_json::from_str(json).is_ok_and(|it| Command::only_looks(&it));
            match entry.stored {
                Stored::Advance(nanos) => now = now + Duration::from_nanos(nanos),
                Stored::Control(json) if only_looks(json) => {}
                Stored::Control(_) | Stored::Inject { .. } | Stored::Clear(_) => {
                    show(now, &shown(&entry.stored));
                }
                _ => {}
            }
            if entry.is_unfinished {
                return Ok((now, Ending::Panicked));
            }
        }
    }

    /// Reads the next entry, or else says why there is none.
    pub(super) fn read(&mut self, entry: &mut Vec<u8>) -> Result<Option<Ending>, ReadError> {
        let input = self.inputs;
        let unreadable = |cause| ReadError::Unreadable { input, cause };
        let ending = read_entry(&mut self.frame, entry).map_err(unreadable)?;
        let damage = match ending {
            // No checksum covers a block's length.
            Some(Ending::Cut) if self.frame.get_ref().is_closed() => "a block runs past its end",
            Some(Ending::Finished) if self.has_more() => "other data follows its end",
            _ => {
                self.inputs += u64::from(ending.is_none());
                return Ok(ending);
            }
        };
        Err(unreadable(io::Error::other(damage)))
    }

    fn has_more(&mut self) -> bool {
        let is_some = |read: io::Result<usize>| read.is_ok_and(|len| len > 0);
        is_some(self.frame.read(&mut [0])) || is_some(self.frame.get_mut().read(&mut [0]))
    }

    /// Checks the form of the entry that was read last, and takes over the digests that it gives.
    pub(super) fn parse<'a>(
        &self,
        entry: &'a [u8],
        digests: &mut Digests,
    ) -> Result<Entry<'a>, ReadError> {
        let (stored, mut rest) = split(entry).ok_or_else(|| self.damage("its form is unknown"))?;
        if let Stored::Control(json) | Stored::Inject { json, .. } = stored
            && json.len() > MAX_JSON
        {
            return Err(self.damage("a command has more than 8 MiB"));
        }
        let (notes, mut is_unfinished) = (entry.len() - rest.len(), false);
        while !rest.is_empty() {
            let note;
            (note, rest) =
                next_note(rest).ok_or_else(|| self.damage("a note's form is unknown"))?;
            match note {
                Note::Digest(aspect, digest) => {
                    let place = digests.get_mut(usize::from(aspect));
                    *place.ok_or_else(|| self.damage("a digest's kind is unknown"))? = digest;
                }
                Note::Unfinished => is_unfinished = true,
                Note::Changed(..) | Note::Failed(..) | Note::Yes(_) => {}
            }
        }
        Ok(Entry { stored, notes, is_unfinished })
    }

    pub(super) fn damage(&self, cause: impl ToString) -> ReadError {
        ReadError::Entry { input: self.inputs, cause: shown(&cause) }
    }
}

fn read_entry(frame: &mut impl Read, entry: &mut Vec<u8>) -> io::Result<Option<Ending>> {
    let mut read = || {
        let mut length = [0; LENGTH_BYTES];
        frame.read_exact(&mut length)?;
        let len = u32::from_le_bytes(length);
        if len > MAX_ENTRY {
            return Err(io::Error::other("an entry has more than 128 MiB"));
        }
        entry.clear();
        // It grows only with what the file really holds.
        Ok(match frame.by_ref().take(len.into()).read_to_end(entry)? {
            _ if len == 0 => Some(Ending::Finished),
            found if found < len as usize => Some(Ending::Cut),
            _ => None,
        })
    };
    match read() {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(Some(Ending::Cut)),
        outcome => outcome,
    }
}
