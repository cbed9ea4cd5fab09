//! Messages between the host and a guest's agent, over a serial port. Both compile this file.
//!
//! A reboot can cut either stream anywhere. So frames are set apart as in SLIP and end in their
//! length, and a reader drops what is cut and finds the next frame.

/// The name of the virtio serial port.
pub const PORT_NAME: &str = "hcasim.agent";
/// The most input or output in one message.
pub const CHUNK: usize = 32 * 1024;
/// How much of a running command's output may be on its way before the host has taken any.
pub const OUTPUT_WINDOW: usize = 512 * 1024;
/// Above the 2 MiB that Linux allows a command line.
pub const FRAME_LIMIT: usize = 4 << 20;

const END: u8 = 0xc0;
const ESCAPE: u8 = 0xdb;
const ESCAPED_END: u8 = 0xdc;
const ESCAPED_ESCAPE: u8 = 0xdd;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// The agent runs. `boot` differs from boot to boot.
    Booted {
        boot: u32,
    },
    /// The drivers have been loaded.
    Ready,
    Spawn {
        boot: u32,
        id: u32,
        terminal: Option<TerminalSize>,
        arguments: Vec<Vec<u8>>,
    },
    /// Standard input; no data is its end. The next chunk waits for `InputTaken`.
    Input {
        id: u32,
        data: Vec<u8>,
    },
    InputTaken {
        id: u32,
    },
    Output {
        id: u32,
        stream: Stream,
        data: Vec<u8>,
    },
    OutputTaken {
        id: u32,
        count: u32,
    },
    Exited {
        id: u32,
        wait_status: i32,
    },
    Signal {
        id: u32,
        signal: i32,
    },
    Resize {
        id: u32,
        size: TerminalSize,
    },
    /// The agent has read this many more bytes. Only a port with no flow control needs it.
    Received {
        count: u32,
    },
    /// The kernel lets the agent see who makes each QP.
    TellsOwners,
    /// Who has made a QP on the card with this node GUID.
    Owner {
        guid: u64,
        qpn: u32,
        owner: String,
    },
}

impl TerminalSize {
    fn to_word(self) -> u32 {
        u32::from(self.rows) << 16 | u32::from(self.columns)
    }

    fn from_word(word: u32) -> Self {
        let [a, b, c, d] = word.to_be_bytes();
        Self { rows: u16::from_be_bytes([a, b]), columns: u16::from_be_bytes([c, d]) }
    }
}

impl Message {
    /// A frame is a kind, three words, any data, and the length of those.
    pub fn encode(&self) -> Vec<u8> {
        let joined: Vec<u8>;
        let (kind, words, data): (u8, [u32; 3], &[u8]) = match self {
            Self::Booted { boot } => (0, [*boot, 0, 0], &[]),
            Self::Ready => (1, [0; 3], &[]),
            Self::Spawn { boot, id, terminal, arguments } => {
                joined = arguments.join(&0);
                let size = terminal.map_or(0, TerminalSize::to_word);
                (if terminal.is_some() { 3 } else { 2 }, [*id, *boot, size], &joined)
            }
            Self::Input { id, data } => (4, [*id, 0, 0], data),
            Self::InputTaken { id } => (5, [*id, 0, 0], &[]),
            Self::Output { id, stream: Stream::Stdout, data } => (6, [*id, 0, 0], data),
            Self::Output { id, stream: Stream::Stderr, data } => (7, [*id, 0, 0], data),
            Self::Exited { id, wait_status } => (8, [*id, wait_status.cast_unsigned(), 0], &[]),
            Self::Signal { id, signal } => (9, [*id, signal.cast_unsigned(), 0], &[]),
            Self::Resize { id, size } => (10, [*id, size.to_word(), 0], &[]),
            Self::Received { count } => (11, [*count, 0, 0], &[]),
            Self::OutputTaken { id, count } => (22, [*id, *count, 0], &[]),
            Self::TellsOwners => (20, [0; 3], &[]),
            Self::Owner { guid, qpn, owner } => {
                joined = [&guid.to_be_bytes(), owner.as_bytes()].concat();
                (21, [*qpn, 0, 0], &joined)
            }
        };
        let mut body = vec![kind];
        body.extend(words.iter().flat_map(|word| word.to_be_bytes()));
        body.extend(data);
        body.extend((body.len() as u64).to_be_bytes());

        let mut frame = Vec::with_capacity(body.len() + body.len() / 64 + 2);
        frame.push(END);
        for byte in body {
            match byte {
                END => frame.extend([ESCAPE, ESCAPED_END]),
                ESCAPE => frame.extend([ESCAPE, ESCAPED_ESCAPE]),
                _ => frame.push(byte),
            }
        }
        frame.push(END);
        frame
    }

    fn decode(frame: &[u8]) -> Option<Self> {
        let (body, length) = frame.split_last_chunk()?;
        if u64::from_be_bytes(*length) != body.len() as u64 {
            return None;
        }
        let (&kind, rest) = body.split_first()?;
        let (words, data) = rest.split_first_chunk::<12>()?;
        let [id, second, third] = [0, 1, 2].map(|n| u32::from_be_bytes(words.as_chunks().0[n]));
        Some(match kind {
            0 => Self::Booted { boot: id },
            1 => Self::Ready,
            2 | 3 => Self::Spawn {
                boot: second,
                id,
                terminal: (kind == 3).then(|| TerminalSize::from_word(third)),
                arguments: data.split(|&byte| byte == 0).map(<[u8]>::to_vec).collect(),
            },
            4 => Self::Input { id, data: data.to_vec() },
            5 => Self::InputTaken { id },
            6 => Self::Output { id, stream: Stream::Stdout, data: data.to_vec() },
            7 => Self::Output { id, stream: Stream::Stderr, data: data.to_vec() },
            8 => Self::Exited { id, wait_status: second.cast_signed() },
            9 => Self::Signal { id, signal: second.cast_signed() },
            10 => Self::Resize { id, size: TerminalSize::from_word(second) },
            11 => Self::Received { count: id },
            22 => Self::OutputTaken { id, count: second },
            20 => Self::TellsOwners,
            21 => {
                let (guid, owner) = data.split_first_chunk()?;
                let owner = String::from_utf8_lossy(owner).into_owned();
                Self::Owner { guid: u64::from_be_bytes(*guid), qpn: id, owner }
            }
            _ => return None,
        })
    }
}

#[derive(Default)]
pub struct Decoder {
    frame: Vec<u8>,
    escaped: bool,
}

impl Decoder {
    /// The messages that `bytes` complete.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Message> {
        let mut messages = Vec::new();
        for &byte in bytes {
            match (byte, std::mem::take(&mut self.escaped)) {
                (END, _) => {
                    messages.extend(Message::decode(&self.frame));
                    self.frame.clear();
                }
                _ if self.frame.len() >= FRAME_LIMIT => {}
                (ESCAPE, _) => self.escaped = true,
                (ESCAPED_END, true) => self.frame.push(END),
                (ESCAPED_ESCAPE, true) => self.frame.push(ESCAPE),
                _ => self.frame.push(byte),
            }
        }
        messages
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> Vec<Message> {
        let size = TerminalSize { rows: 0xc0, columns: 0xdb };
        let arguments = vec![b"echo".to_vec(), Vec::new(), vec![END, b' ', ESCAPE]];
        vec![
            Message::Booted { boot: 0xc0db_dcdd },
            Message::Ready,
            Message::Spawn { boot: 1, id: 2, terminal: None, arguments: arguments.clone() },
            Message::Spawn { boot: 1, id: 2, terminal: Some(size), arguments },
            Message::Input { id: 3, data: Vec::new() },
            Message::InputTaken { id: 4 },
            Message::Output { id: 5, stream: Stream::Stdout, data: (0..=255).collect() },
            Message::Output { id: 5, stream: Stream::Stderr, data: vec![ESCAPE, ESCAPED_END] },
            Message::Exited { id: 6, wait_status: -1 },
            Message::Signal { id: 7, signal: 9 },
            Message::Resize { id: 8, size },
            Message::Received { count: 9 },
            Message::OutputTaken { id: 10, count: 11 },
            Message::TellsOwners,
            Message::Owner { guid: 0xc0 << 56 | 1, qpn: 72, owner: "é (pid 3)".to_owned() },
        ]
    }

    #[test]
    fn messages_survive_any_split() {
        let bytes: Vec<u8> = samples().iter().flat_map(Message::encode).collect();
        for size in [1, 2, 7, bytes.len()] {
            let mut decoder = Decoder::default();
            let got: Vec<_> = bytes.chunks(size).flat_map(|chunk| decoder.feed(chunk)).collect();
            assert_eq!(got, samples());
        }
    }

    #[test]
    fn a_cut_frame_is_dropped_and_the_next_is_found() {
        for frame in samples().iter().map(Message::encode) {
            for cut in 2..frame.len() - 1 {
                for part in [&frame[..cut], &frame[cut..]] {
                    let bytes = [part, &Message::Ready.encode()].concat();
                    assert_eq!(Decoder::default().feed(&bytes), [Message::Ready]);
                }
            }
        }
    }

    #[test]
    fn an_endless_frame_takes_bounded_memory() {
        let mut decoder = Decoder::default();
        decoder.feed(&vec![1; FRAME_LIMIT + 100]);
        assert_eq!(decoder.frame.len(), FRAME_LIMIT);
        assert_eq!(decoder.feed(&Message::Ready.encode()), [Message::Ready]);
    }
}
