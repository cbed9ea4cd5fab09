//! Every fault, with the settings of its own.

#![allow(missing_docs, reason = "a word explains itself")]

use std::time::Duration;

use device_model::Region;
use strum::{IntoStaticStr, VariantArray};

use crate::args::Word;
use crate::args::catalogue::catalogue;

catalogue! {
    /// What goes wrong. An [`Injection`](super::Injection) adds where and when.
    #[derive(strum::EnumDiscriminants)]
    #[strum_discriminants(name(Kind), vis(pub), derive(VariantArray))]
    pub enum Fault {
        /// A firmware command is not carried out, and answers with an error.
        CommandFails = "command-fails" {
            /// The status, by name or number; INTERNAL_ERROR by default.
            status: Option<String>,
        }
        /// A firmware command is carried out late.
        CommandLate = "command-late" {
            /// How late.
            delay: Duration,
        }
        /// A firmware command does not complete until the fault ends. A reset forgets it.
        CommandHangs = "command-hangs" {}
        /// A firmware command succeeds with one field of its output changed.
        CommandAltered = "command-altered" {
            /// A field of the command's output mailbox, or `immediate`, or a byte offset with an
            /// optional size, as in `0x10:4`.
            field: String,
            /// What it reads as.
            value: u64,
        }
        /// The firmware stops and fills the error buffer. Only a reset brings the card back.
        CatastrophicError = "catastrophic-error" {
            /// On mlx4 the buffer's first dword. On mlx5 its last: 0x111c5 is syndrome 1 with the
            /// extended syndrome 0x11c5.
            value: Option<u32>,
        }
        /// An mlx5 card's health counter stands still until the fault ends. The card works on.
        HealthStops = "health-stops" {
            /// The health buffer's last dword; 0x111c5 by default.
            value: Option<u32>,
        }
        /// Interrupts do not reach the host.
        InterruptsLost = "interrupts-lost" {
            /// Only `msix` or only `intx`.
            kind: Option<InterruptKind>,
            /// Only this MSI-X vector.
            vector: Option<u16>,
        }
        /// The card interrupts with nothing to tell.
        SpuriousInterrupt = "spurious-interrupt" {
            /// `msix`, the default, or `intx`.
            kind: Option<InterruptKind>,
            /// The MSI-X vector; 0 by default.
            vector: Option<u16>,
        }
        /// Each of the card's reads and writes of host memory fails.
        DmaBlocked = "dma-blocked" {}
        /// Register reads return all ones, as from a card that has left the bus.
        AllOnes = "all-ones" {
            /// Only `config`, `bar0` or `bar2`.
            region: Option<Region>,
        }
        /// A reset starts some time after the write that asks for it.
        ResetLate = "reset-late" {
            /// How long the card goes on as before, but for commands, which it leaves unanswered.
            delay: Duration,
        }
        /// After a reset, the card reads as all ones and ignores writes for a while.
        ResetSlow = "reset-slow" {
            /// For how long.
            delay: Duration,
        }
        /// Completions are kept back until the fault ends, and then written in order.
        CompletionsHeld = "completions-held" {
            /// Only the `send` or only the `receive` queue's.
            queue: Option<Queue>,
        }
        /// A completion that would succeed reports an error, and its QP goes to the error state.
        CompletionError = "completion-error" {
            /// The syndrome, by name or number; LOCAL_QP_OPERATION by default.
            status: Option<String>,
            /// Only the `send` or only the `receive` queue's.
            queue: Option<Queue>,
            /// The vendor's syndrome.
            vendor: Option<u8>,
        }
        /// The card reports an asynchronous event. One that is fatal to a QP fails the QP.
        AsyncEvent = "async-event" {
            /// The event, such as QP_CATASTROPHIC or PORT_DOWN.
            event: String,
            /// The CQ that it is about.
            cq: Option<u32>,
            /// The SRQ that it is about.
            srq: Option<u32>,
        }
        /// An asynchronous event does not reach the driver. What it tells of has happened.
        AsyncEventLost = "async-event-lost" {
            /// Only this event, such as PORT_ACTIVE or LAST_WQE.
            event: Option<String>,
            /// Only events about this CQ.
            cq: Option<u32>,
            /// Only events about this SRQ.
            srq: Option<u32>,
        }
        /// The driver hears of a page fault late, and the QP waits for so long.
        PageFaultLate = "page-fault-late" {
            /// How late.
            delay: Duration,
        }
        /// A page fault fails as if the process had unmapped the memory.
        PageFaultFails = "page-fault-fails" {}
        /// A bit flips in data that passes through a key with a signature, between the memory and the wire.
        ProtectedDataCorrupt = "protected-data-corrupt" {
            /// Which block of each key, from 0, the default.
            block: Option<u32>,
        }
        /// The link is down until the fault ends.
        LinkDown = "link-down" {}
        /// The link goes down and comes back.
        LinkFlap = "link-flap" {
            /// How long it is down each time; 100ms by default.
            down: Option<Duration>,
        }
        /// The link trains again, narrower or slower, and once more when the fault ends.
        LinkRetrain = "link-retrain" {
            /// The most lanes, such as `1x`.
            width: Option<String>,
            /// The best speed, such as `SDR`.
            speed: Option<String>,
        }
        /// The port is cabled to another until the fault ends. Both lose the cables that they had.
        Recable = "recable" {
            /// The node at the other end.
            to: String,
            /// Its port; by default the first that has no cable.
            to_port: Option<u8>,
        }
        /// Packets are lost on the cable.
        PacketDrop = "packet-drop" {}
        /// Packets arrive late.
        PacketDelay = "packet-delay" {
            /// How late.
            delay: Duration,
        }
        /// Packets arrive twice.
        PacketDuplicate = "packet-duplicate" {}
        /// A packet arrives after the one that follows it.
        PacketReorder = "packet-reorder" {
            /// How long it waits for one to follow; 1ms by default.
            delay: Option<Duration>,
        }
        /// One bit of a packet flips. The port at the cable's end finds it by the CRC, and counts it.
        PacketCorrupt = "packet-corrupt" {}
        /// On timed links, a port returns no credits, so its neighbour soon has to stop sending.
        CreditsWithheld = "credits-withheld" {
            /// Only those of this virtual lane.
            vl: Option<u8>,
        }
        /// On timed links, an Ethernet port sends pause frames without end.
        PauseStorm = "pause-storm" {
            /// Only for this priority.
            priority: Option<u8>,
        }
        /// On timed links, a CA's port takes packets in more slowly than its link brings them.
        SlowReceiver = "slow-receiver" {
            /// The rate at which it empties its buffers, in Mb/s.
            mbps: u32,
        }
        /// A port counter goes on from a value.
        CounterSet = "counter-set" {
            /// The counter, by the name that perfquery prints.
            counter: String,
            /// The value.
            value: u64,
        }
        /// A port counter grows, each second unless `every` says otherwise.
        CounterGrows = "counter-grows" {
            /// The counter, by the name that perfquery prints.
            counter: String,
            /// How much each time; 1 by default.
            by: Option<u64>,
        }
        /// A port tells the SM of errors on its link.
        LinkTrap = "link-trap" {
            /// 129 for link integrity, 130 for buffer overruns, or 131 for a switch's flow control.
            number: u16,
        }
        /// A node has another's GUIDs until the fault ends. Its links train again at both changes.
        DuplicateGuid = "duplicate-guid" {
            /// The node whose GUIDs it takes.
            of: String,
        }
        /// A node does not carry an SMP out, and answers it with an error.
        SmpFails = "smp-fails" {
            /// The MAD status, by name or number; INVALID_VALUE by default.
            status: Option<String>,
            /// Only a `get` or only a `set`.
            method: Option<SmpMethod>,
            /// Only SMPs with this attribute modifier, such as a port's or a block's number.
            modifier: Option<u32>,
        }
        /// A switch, or another node with no card, loses its links, tables and counters, and comes back.
        SwitchReboot = "switch-reboot" {
            /// How long it is down; 1s by default.
            down: Option<Duration>,
        }
        /// A switch, or another node with no card, is dead until the fault ends, and then starts afresh.
        SwitchDown = "switch-down" {}
        /// The built-in SM and SA are dead until the fault ends, and then start afresh.
        SmDown = "sm-down" {
            /// Whether the new SM sets ClientReregister, as it does by default.
            reregister: Option<bool>,
        }
        /// The built-in SM dies, and one that knows nothing starts at another node.
        SmMoves = "sm-moves" {
            /// A switch, or a CA with no card.
            to: String,
            /// Whether the new SM sets ClientReregister, as it does by default.
            reregister: Option<bool>,
        }
        /// A port gets another LID.
        LidChange = "lid-change" {
            /// The new LID.
            lid: u16,
            /// The new LMC; by default it stays.
            lmc: Option<u8>,
        }
        /// The SA answers requests with the status BUSY.
        SaBusy = "sa-busy" {}
        /// The SA gets requests late.
        SaSlow = "sa-slow" {
            /// How late.
            delay: Duration,
        }
        /// The SA does not answer.
        SaSilent = "sa-silent" {}
        /// A guest has no power until the fault ends, and then boots afresh.
        GuestOff = "guest-off" {}
        /// A guest's processors stand still until the fault ends. Its cards work on.
        GuestFrozen = "guest-frozen" {}
    }
}

/// How a card interrupts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum InterruptKind {
    Msix,
    Intx,
}

impl Word for InterruptKind {
    const WHAT: &str = "kind of interrupt";
}

impl Word for Region {
    const WHAT: &str = "region";
}

/// One of a QP's two queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Queue {
    Send,
    Receive,
}

impl Word for Queue {
    const WHAT: &str = "queue";
}

/// What an SMP asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum SmpMethod {
    Get,
    Set,
}

impl Word for SmpMethod {
    const WHAT: &str = "method";
}

/// Which way a packet crosses a cable, as the node aimed at sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Direction {
    In,
    Out,
}

impl Word for Direction {
    const WHAT: &str = "direction";
}

/// A kind of packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum PacketKind {
    /// Anything but a MAD.
    Data,
    /// A transport's or a MAD's request.
    Request,
    /// A transport's or a MAD's answer.
    Response,
    Send,
    Write,
    Read,
    ReadResponse,
    Atomic,
    Ack,
    /// Any NAK, RNR too.
    Nak,
    Rc,
    Uc,
    /// A datagram that is no MAD.
    Ud,
    Xrc,
    Dc,
    Multicast,
    Mad,
    Smp,
    Sa,
    Pma,
    Cm,
    Trap,
    Cnp,
    /// A frame that holds a packet of the transport.
    Roce,
    /// ARP, or neighbour discovery.
    Neighbor,
    Tcp,
    /// UDP other than RoCE.
    Udp,
    /// ICMP other than neighbour discovery.
    Icmp,
}

impl Word for PacketKind {
    const WHAT: &str = "kind of packet";
}
