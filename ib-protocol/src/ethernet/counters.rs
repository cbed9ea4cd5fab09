//! What an Ethernet port counts. Bytes include the FCS.

use super::{Frame, Mac, PRIORITIES};

/// The longest frame of each class of size but the last (RFC 2819, and Mellanox's above it).
const SIZE_LIMITS: [usize; 9] = [64, 127, 255, 511, 1023, 1518, 2047, 4095, 8191];

/// To how many ports a frame is addressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Cast {
    #[default]
    Unicast,
    Multicast,
    Broadcast,
}

/// What counters tell frames apart by.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct FrameClass {
    pub cast: Cast,
    pub priority: u8,
    pub is_tagged: bool,
    /// Whether it is the transport's, which only a card knows.
    pub is_rdma: bool,
    pub len: usize,
}

impl FrameClass {
    /// That of a frame that is not the transport's.
    pub fn of(frame: &Frame<'_>) -> Self {
        let cast = match frame.destination {
            Mac::BROADCAST => Cast::Broadcast,
            mac if mac.is_group() => Cast::Multicast,
            _ => Cast::Unicast,
        };
        let (is_tagged, len) = (frame.tag.is_some(), frame.bytes.len() + Frame::FCS_LEN);
        Self { cast, priority: frame.priority(), is_tagged, is_rdma: false, len }
    }
}

/// Frames, and their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Tally {
    pub frames: u64,
    pub bytes: u64,
}

impl std::ops::Add for Tally {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            frames: self.frames.wrapping_add(more.frames),
            bytes: self.bytes.wrapping_add(more.bytes),
        }
    }
}

fn sum<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Tally {
    tallies.into_iter().fold(Tally::default(), |all, &tally| all + tally)
}

fn add_each<T: Copy + std::ops::Add<Output = T>>(all: &mut [T], more: &[T]) {
    all.iter_mut().zip(more).for_each(|(all, &more)| *all = *all + more);
}

/// What has crossed a port in one direction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Others and then the transport's, each by [`Cast`].
    pub by_cast: [[Tally; 3]; 2],
    /// Untagged and then tagged ones, each by priority.
    pub by_priority: [[Tally; PRIORITIES]; 2],
    /// Up to 64 bytes, 127, 255, 511, 1023, 1518, 2047, 4095, 8191, and more.
    pub by_size: [u64; SIZE_LIMITS.len() + 1],
}

impl Traffic {
    /// Counts so many frames of one class.
    pub fn count(&mut self, class: FrameClass, frames: u32) {
        let tally = Tally { frames: frames.into(), bytes: u64::from(frames) * class.len as u64 };
        for all in [
            &mut self.by_cast[usize::from(class.is_rdma)][class.cast as usize],
            &mut self.by_priority[usize::from(class.is_tagged)][usize::from(class.priority & 7)],
        ] {
            *all = *all + tally;
        }
        self.by_size[SIZE_LIMITS.partition_point(|&limit| limit < class.len)] += tally.frames;
    }

    /// All of it.
    pub fn total(&self) -> Tally {
        sum(self.by_cast.as_flattened())
    }

    /// That of one cast.
    pub fn of_cast(&self, cast: Cast) -> Tally {
        sum(self.by_cast.iter().map(|tallies| &tallies[cast as usize]))
    }

    /// That of one priority.
    pub fn of_priority(&self, priority: usize) -> Tally {
        sum(self.by_priority.iter().map(|tallies| &tallies[priority]))
    }

    fn add(&mut self, more: &Self) {
        add_each(self.by_cast.as_flattened_mut(), more.by_cast.as_flattened());
        add_each(self.by_priority.as_flattened_mut(), more.by_priority.as_flattened());
        add_each(&mut self.by_size, &more.by_size);
    }
}

macro_rules! port_events {
    ($($(#[$meta:meta])* $event:ident = $name:literal,)*) => {
        /// Something other than a good frame that a port counts.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum PortEvent {
            $($(#[$meta])* $event,)*
        }

        const EVENT_NAMES: [&str; [$($name),*].len()] = [$($name),*];
    };
}

port_events! {
    /// A frame's FCS was wrong.
    BadFcs = "rx_crc_errors_phy",
    /// A RoCE packet's ICRC was.
    BadIcrc = "rx_icrc_encapsulated",
    /// A frame was longer than the port's MTU.
    TooLong = "rx_oversize_pkts_phy",
    /// A frame found the port's buffer full, or was of a VLAN that the port is not in.
    ReceiveDiscard = "rx_discards_phy",
    /// A frame found no receive WQE.
    OutOfBuffer = "rx_out_of_buffer",
    /// A frame was not sent.
    SendDiscard = "tx_discards_phy",
    /// The link went down.
    LinkDown = "link_down_events_phy",
    /// A switch marked a packet as it left.
    Marked = "tx_ecn_marked",
    /// The PFC watchdog found a priority paused for too long.
    PauseStorm = "pfc_watchdog_events",
    /// A marked RoCE packet arrived.
    MarkReceived = "np_ecn_marked_roce_packets",
    /// The port answered one with a CNP.
    CnpSent = "np_cnp_sent",
    /// A CNP slowed a sender down.
    CnpHandled = "rp_cnp_handled",
    /// A CNP was for no sender.
    CnpIgnored = "rp_cnp_ignored",
}

/// The pause frames of one priority, or the global ones.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct PriorityCounters {
    pub received: u64,
    pub sent: u64,
    /// For how long they have stopped the port, and its neighbour.
    pub received_nanos: u64,
    pub sent_nanos: u64,
}

impl std::ops::Add for PriorityCounters {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            received: self.received + more.received,
            sent: self.sent + more.sent,
            received_nanos: self.received_nanos.saturating_add(more.received_nanos),
            sent_nanos: self.sent_nanos.saturating_add(more.sent_nanos),
        }
    }
}

/// All of a port's counters.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Counters {
    pub sent: Traffic,
    pub received: Traffic,
    /// By priority.
    pub pauses: [PriorityCounters; PRIORITIES],
    events: [u64; EVENT_NAMES.len()],
}

impl Counters {
    /// Counts an event.
    pub fn count(&mut self, event: PortEvent) {
        self.events[event as usize] += 1;
    }

    /// How often there has been one.
    pub fn of(&self, event: PortEvent) -> u64 {
        self.events[event as usize]
    }

    /// The pause frames of all priorities.
    pub fn all_pauses(&self) -> PriorityCounters {
        self.pauses.iter().fold(PriorityCounters::default(), |all, &more| all + more)
    }

    /// Adds what another has counted.
    pub fn add(&mut self, more: &Self) {
        self.sent.add(&more.sent);
        self.received.add(&more.received);
        add_each(&mut self.pauses, &more.pauses);
        add_each(&mut self.events, &more.events);
    }

    /// Each counter, under the name that mlx5's statistics have for it. Durations are in microseconds.
    pub fn list(&self) -> Vec<(String, u64)> {
        let (mut list, all) = (Vec::new(), self.all_pauses());
        for (way, traffic, pauses) in
            [("rx", &self.received, all.received), ("tx", &self.sent, all.sent)]
        {
            let totals = [
                ("packets", traffic.total().frames),
                ("bytes", traffic.total().bytes),
                ("multicast", traffic.of_cast(Cast::Multicast).frames),
                ("broadcast", traffic.of_cast(Cast::Broadcast).frames),
                ("pause_ctrl", pauses),
            ];
            list.extend(totals.map(|(name, value)| (format!("{way}_{name}_phy"), value)));
            for (priority, it) in self.pauses.iter().enumerate() {
                let (pauses, nanos) = if way == "rx" {
                    (it.received, it.received_nanos)
                } else {
                    (it.sent, it.sent_nanos)
                };
                let Tally { frames, bytes } = traffic.of_priority(priority);
                let own = [
                    ("packets", frames),
                    ("bytes", bytes),
                    ("pause", pauses),
                    ("pause_duration", nanos / 1000),
                ];
                list.extend(
                    own.map(|(name, value)| (format!("{way}_prio{priority}_{name}"), value)),
                );
            }
        }
        list.extend(EVENT_NAMES.map(str::to_owned).into_iter().zip(self.events));
        list
    }
}
