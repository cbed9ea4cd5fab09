//! The attributes that the QP contexts of both cards hold under the same names.

/// Adds all attributes but the paths to a context. It returns from its function on an error.
macro_rules! with_attributes {
    ($context:expr, $given:ident) => {{
        let log_reads = |count: Option<u32>| $crate::ring::log_size(count.unwrap_or(1), 7);
        let (context, access) = ($context, $given.access.unwrap_or($crate::Access::NONE));
        context
            .with_mtu($given.mtu.map_or(context.mtu(), ib_protocol::Mtu::code))
            .with_migration($given.migration.unwrap_or($crate::Migration::Migrated).code())
            .with_qkey($given.qkey.unwrap_or(0))
            .with_remote_read(access.contains($crate::Access::REMOTE_READ))
            .with_remote_write(access.contains($crate::Access::REMOTE_WRITE))
            .with_remote_atomic(access.contains($crate::Access::ATOMIC))
            .with_remote_qpn($given.remote_qp.unwrap_or_default())
            .with_send_psn($given.send_psn.unwrap_or_default())
            .with_receive_psn($given.receive_psn.unwrap_or_default())
            .with_retries($given.retries.unwrap_or(0))
            .with_rnr_retries($given.rnr_retries.unwrap_or(0))
            .with_rnr_timer($given.rnr_timer.unwrap_or(0))
            .with_log_requester_reads(log_reads($given.requester_reads)?)
            .with_log_responder_reads(log_reads($given.responder_reads)?)
    }};
}

/// The attributes of a context, whose paths `path_of` decodes.
macro_rules! attributes_of {
    ($context:ident, $path_of:expr) => {{
        let mut access = $crate::Access::NONE;
        access.set($crate::Access::REMOTE_READ, $context.remote_read());
        access.set($crate::Access::REMOTE_WRITE, $context.remote_write());
        access.set($crate::Access::ATOMIC, $context.remote_atomic());
        let [path, alternate] = [$context.path(), $context.alternate_path()].map($path_of);
        $crate::QpAttributes {
            path: Some(path),
            alternate_path: (alternate.dlid != ib_protocol::Lid(0)).then_some(alternate),
            migration: $crate::Migration::from_code($context.migration()),
            pkey_index: u32::from($context.path().pkey_index()).try_into().ok(),
            qkey: Some($context.qkey()),
            access: Some(access),
            mtu: ib_protocol::Mtu::from_code($context.mtu()),
            remote_qp: Some($context.remote_qpn()),
            send_psn: Some($context.send_psn()),
            receive_psn: Some($context.receive_psn()),
            ack_timeout: Some($context.path().ack_timeout()),
            retries: Some($context.retries()),
            rnr_retries: Some($context.rnr_retries()),
            rnr_timer: Some($context.rnr_timer()),
            requester_reads: Some(1 << $context.log_requester_reads()),
            responder_reads: Some(1 << $context.log_responder_reads()),
        }
    }};
}

pub(crate) use {attributes_of, with_attributes};
