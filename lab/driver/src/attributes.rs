//! A QP's states and attributes.

use device_model::connectx::{self, Optional};
use ib_protocol::ethernet::Mac;
use ib_protocol::mad::sa::Rate;
use ib_protocol::{Gid, Lid, Mtu, Psn, Qpn};

use crate::Access;
use crate::settings::{named_codes, settings};

type StateCode = connectx::QpState;
type MigrationCode = connectx::Migration;

named_codes! {
    /// The state of a QP.
    pub enum QpState from StateCode {
        /// The card does not know it.
        Reset = StateCode::RESET,
        /// It takes receives, and no packets.
        Init = StateCode::INIT,
        /// RTR.
        ReadyToReceive = StateCode::RTR,
        /// RTS.
        ReadyToSend = StateCode::RTS,
        /// On its way to `Drained`: sends that have begun are still finishing.
        Draining = StateCode::SQ_DRAINING,
        /// SQD: it starts no send.
        Drained = StateCode::SQ_DRAINED,
        /// SQE: a send failed on an unreliable service. It still receives.
        SendError = StateCode::SQ_ERROR,
        /// All its work is flushed.
        Error = StateCode::ERROR,
    }
}

named_codes! {
    /// How ready a QP is to move to its alternate path.
    pub enum Migration from MigrationCode {
        /// It has no path to move to. Setting this on an armed QP makes it move.
        Migrated = MigrationCode::MIGRATED,
        /// It has an alternate path, and waits to hear that its peer has one.
        Rearm = MigrationCode::REARM,
        /// It moves when its path fails, or when its peer moves.
        Armed = MigrationCode::ARMED,
    }
}

settings! {
    /// The way to another port.
    pub struct Path {
        /// The destination.
        dlid: Lid = Lid(0),
        /// The local port.
        port: u8 = 1,
        /// The service level.
        sl: u8 = 0,
        /// The low bits of the source LID.
        path_bits: u8 = 0,
        /// The static rate, which paces it on timed links: codes 2 to 10, or 0 for the port's own.
        rate: Rate = Rate(0),
        /// In a GRH: which of the port's GIDs is the source.
        gid_index: u8 = 0,
        /// In a GRH: the hop limit.
        hop_limit: u8 = 1,
        /// In a GRH: the traffic class.
        traffic_class: u8 = 0,
        /// In a GRH: the flow label.
        flow_label: u32 = 0,
    } optional {
        /// The destination's GID. Packets carry a GRH if there is one.
        dgid: Gid,
        /// The destination's MAC, on Ethernet. It needs a `dgid` too, and `sl` is the priority.
        mac: Mac,
    }
}

impl Path {
    /// From port 1 to `dlid`.
    pub fn to(dlid: Lid) -> Self {
        Self::default().dlid(dlid)
    }

    /// An untagged frame has its priority in its DSCP.
    pub(crate) fn class(&self) -> u8 {
        if self.mac.is_some() && self.traffic_class == 0 {
            self.sl << 5
        } else {
            self.traffic_class
        }
    }
}

settings! {
    /// Attributes of a QP. A transition leaves alone those that are `None`, and the card takes
    /// only those that the transition allows.
    pub struct QpAttributes {} optional {
        /// The way to the peer. Of a datagram QP's path, only the port counts.
        path: Path,
        /// The path to migrate to. It takes the `pkey_index` and `ack_timeout` given with it.
        alternate_path: Path,
        /// The state of path migration.
        migration: Migration,
        /// Which of the port's P_Keys it uses.
        pkey_index: u8,
        /// The Q_Key of a datagram QP.
        qkey: u32,
        /// What the peer may do.
        access: Access,
        /// The path MTU.
        mtu: Mtu,
        /// The peer's QP.
        remote_qp: Qpn,
        /// The next PSN to send.
        send_psn: Psn,
        /// The next PSN to expect.
        receive_psn: Psn,
        /// The wait for an ACK is 4.096 µs times two to this power; zero is for ever.
        ack_timeout: u8,
        /// How often to send again after a time-out or a sequence error, up to 7.
        retries: u8,
        /// How often to send again after an RNR NAK; 7 is for ever.
        rnr_retries: u8,
        /// The IBA's code for the wait that its own RNR NAKs ask for.
        rnr_timer: u8,
        /// How many of its reads and atomics may be outstanding: a power of two.
        requester_reads: u32,
        /// How many of the peer's reads and atomics may be outstanding: a power of two.
        responder_reads: u32,
    }
}

impl QpAttributes {
    /// The optional fields that a transition with these attributes sets.
    pub(crate) fn mask(&self) -> Optional {
        let rights = Optional::REMOTE_READ | Optional::REMOTE_WRITE | Optional::REMOTE_ATOMIC;
        [
            (self.path.is_some(), Optional::ROUTE | Optional::SCHEDULE),
            (self.alternate_path.is_some(), Optional::ALTERNATE_PATH),
            (self.migration.is_some(), Optional::MIGRATION),
            (self.pkey_index.is_some(), Optional::PKEY_INDEX),
            (self.qkey.is_some(), Optional::QKEY),
            (self.access.is_some(), rights),
            (self.ack_timeout.is_some(), Optional::ACK_TIMEOUT),
            (self.retries.is_some(), Optional::RETRIES),
            (self.rnr_retries.is_some(), Optional::RNR_RETRIES),
            (self.rnr_timer.is_some(), Optional::RNR_TIMER),
            (self.requester_reads.is_some(), Optional::REQUESTER_READS),
            (self.responder_reads.is_some(), Optional::RESPONDER_READS),
        ]
        .into_iter()
        .filter_map(|(given, bits)| given.then_some(bits))
        .collect()
    }
}
