//! How a QP's context holds its attributes.

use device_model::connectx::{static_rate, static_rate_code};
use device_model::mlx4::abi::context::{self, Optional, QpContext, QpMailbox, Route};

use crate::qp_context::{attributes_of, with_attributes};
use crate::{Path, QpAttributes, Result};

/// The scheduling queue of ordinary traffic, before the port and the SL are added.
const DEFAULT_SCHEDULE: u8 = 0x83;

impl Path {
    pub(super) fn route(&self) -> Route {
        let route = Route::default().with_dlid(self.dlid).with_path_bits(self.path_bits);
        let route = route.with_static_rate(static_rate_code(self.rate));
        let Some(dgid) = self.dgid else { return route };
        route
            .with_global(true)
            .with_dgid(dgid)
            .with_gid_index(self.gid_index)
            .with_hop_limit(self.hop_limit)
            .with_traffic_class(self.class())
            .with_flow_label(self.flow_label)
    }

    fn encode(&self) -> context::Path {
        let path = context::Path::default().with_schedule(DEFAULT_SCHEDULE);
        path.with_route(self.route())
            .with_second_port(self.port == 2)
            .with_sl(self.sl_code())
            .with_mac(self.mac.unwrap_or_default())
    }

    /// A priority takes the top three of its four bits.
    pub(super) fn sl_code(&self) -> u8 {
        self.sl << u8::from(self.mac.is_some())
    }

    fn decode(path: &context::Path) -> Self {
        let route = path.route();
        let local = Self::to(route.dlid()).port(path.port()).sl(path.sl());
        let local = local.path_bits(route.path_bits()).rate(static_rate(route.static_rate()));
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

impl QpAttributes {
    /// The mailbox that adds these attributes to `context`, for a QP now on `port`.
    pub(super) fn encode(&self, context: QpContext, port: u8) -> Result<QpMailbox> {
        let complete = |path: Path| {
            let encoded = path.encode().with_pkey_index(self.pkey_index.unwrap_or(0));
            let encoded = encoded.with_counter_set(path.port.wrapping_sub(1));
            encoded.with_ack_timeout(self.ack_timeout.unwrap_or(0))
        };
        let context = with_attributes!(context, self)
            .with_path(complete(self.path.unwrap_or(Path::default().port(port))))
            .with_alternate_path(self.alternate_path.map(complete).unwrap_or_default());
        let counter_set = self.path.map_or(Optional::empty(), |_| Optional::COUNTER_SET);
        Ok(QpMailbox::default().with_optional(self.mask() | counter_set).with_context(context))
    }

    pub(super) fn decode(context: &QpContext) -> Self {
        attributes_of!(context, |path| Path::decode(&path))
    }
}
