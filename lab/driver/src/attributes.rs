//! A QP's states and attributes, and how a context holds them.

use device_model::mlx4::abi::context::{self, Optional, QpContext, QpMailbox, Route};
use ib_protocol::{Gid, Lid, Mtu, Psn, Qpn};

use crate::ring::log_size;
use crate::settings::{named_codes, settings};
use crate::{Access, Result};

type StateCode = context::QpState;
type MigrationCode = context::Migration;

/// The scheduling queue of ordinary traffic, before the port and the SL are added.
const DEFAULT_SCHEDULE: u8 = 0x83;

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
    }
}

impl Path {
    /// From port 1 to `dlid`.
    pub fn to(dlid: Lid) -> Self {
        Self::default().dlid(dlid)
    }

    pub(crate) fn route(&self) -> Route {
        let route = Route::default().with_dlid(self.dlid).with_path_bits(self.path_bits);
        let Some(dgid) = self.dgid else { return route };
        route
            .with_global(true)
            .with_dgid(dgid)
            .with_gid_index(self.gid_index)
            .with_hop_limit(self.hop_limit)
            .with_traffic_class(self.traffic_class)
            .with_flow_label(self.flow_label)
    }

    fn encode(&self) -> context::Path {
        let path = context::Path::default().with_schedule(DEFAULT_SCHEDULE);
        path.with_route(self.route()).with_second_port(self.port == 2).with_sl(self.sl)
    }

    fn decode(path: &context::Path) -> Self {
        let route = path.route();
        let local = Self::to(route.dlid()).port(path.port()).sl(path.sl());
        let local = local.path_bits(route.path_bits());
        if !route.global() {
            return local;
        }
        local
            .dgid(route.dgid())
            .gid_index(route.gid_index())
            .hop_limit(route.hop_limit())
            .traffic_class(route.traffic_class())
            .flow_label(route.flow_label())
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
    /// The mailbox that adds these attributes to `context`, for a QP now on `port`.
    pub(crate) fn encode(&self, mut context: QpContext, port: u8) -> Result<QpMailbox> {
        let log_reads = |count: Option<u32>| log_size(count.unwrap_or(1), 7);
        let complete = |path: Path| {
            let encoded = path.encode().with_pkey_index(self.pkey_index.unwrap_or(0));
            let encoded = encoded.with_counter_set(path.port.wrapping_sub(1));
            encoded.with_ack_timeout(self.ack_timeout.unwrap_or(0))
        };
        let access = self.access.unwrap_or(Access::NONE);
        if let Some(mtu) = self.mtu {
            context.set_mtu(mtu.code());
        }
        let context = context
            .with_path(complete(self.path.unwrap_or(Path::default().port(port))))
            .with_alternate_path(self.alternate_path.map(complete).unwrap_or_default())
            .with_migration(self.migration.unwrap_or(Migration::Migrated).code())
            .with_qkey(self.qkey.unwrap_or(0))
            .with_remote_read(access.contains(Access::REMOTE_READ))
            .with_remote_write(access.contains(Access::REMOTE_WRITE))
            .with_remote_atomic(access.contains(Access::ATOMIC))
            .with_remote_qpn(self.remote_qp.unwrap_or_default())
            .with_send_psn(self.send_psn.unwrap_or_default())
            .with_receive_psn(self.receive_psn.unwrap_or_default())
            .with_retries(self.retries.unwrap_or(0))
            .with_rnr_retries(self.rnr_retries.unwrap_or(0))
            .with_rnr_timer(self.rnr_timer.unwrap_or(0))
            .with_log_requester_reads(log_reads(self.requester_reads)?)
            .with_log_responder_reads(log_reads(self.responder_reads)?);
        Ok(QpMailbox::default().with_optional(self.mask()).with_context(context))
    }

    fn mask(&self) -> Optional {
        let rights = Optional::REMOTE_READ | Optional::REMOTE_WRITE | Optional::REMOTE_ATOMIC;
        [
            (self.path.is_some(), Optional::ROUTE | Optional::SCHEDULE | Optional::COUNTER_SET),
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

    pub(crate) fn decode(context: &QpContext) -> Self {
        let mut access = Access::NONE;
        access.set(Access::REMOTE_READ, context.remote_read());
        access.set(Access::REMOTE_WRITE, context.remote_write());
        access.set(Access::ATOMIC, context.remote_atomic());
        let alternate = Path::decode(&context.alternate_path());
        Self {
            path: Some(Path::decode(&context.path())),
            alternate_path: (alternate.dlid != Lid(0)).then_some(alternate),
            migration: Migration::from_code(context.migration()),
            pkey_index: Some(context.path().pkey_index()),
            qkey: Some(context.qkey()),
            access: Some(access),
            mtu: Mtu::from_code(context.mtu()),
            remote_qp: Some(context.remote_qpn()),
            send_psn: Some(context.send_psn()),
            receive_psn: Some(context.receive_psn()),
            ack_timeout: Some(context.path().ack_timeout()),
            retries: Some(context.retries()),
            rnr_retries: Some(context.rnr_retries()),
            rnr_timer: Some(context.rnr_timer()),
            requester_reads: Some(1 << context.log_requester_reads()),
            responder_reads: Some(1 << context.log_responder_reads()),
        }
    }
}
