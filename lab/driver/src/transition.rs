//! Moving a QP from state to state.

use ib_protocol::Mtu;

use crate::{Access, Error, Host, Qp, QpAttributes, QpState, Result, Service, by_family};

/// The Q_Key that [`Host::bring_up`] gives a datagram QP, unless told another.
pub const DEFAULT_QKEY: u32 = 0x1111_1111;
/// About 67 ms.
const DEFAULT_ACK_TIMEOUT: u8 = 14;
/// 0.64 ms.
pub(crate) const DEFAULT_RNR_TIMER: u8 = 12;
pub(crate) const DEFAULT_MTU: Mtu = Mtu::B2048;
pub(crate) const NO_TRANSITION: Error = Error::Invalid("a QP has no such transition");
const MAX_RETRIES: u8 = 7;
pub(crate) const LOG_ACK_INTERVAL: u8 = 8;

impl Host<'_> {
    /// A QP's state and attributes, as the card has them.
    pub fn query_qp(&mut self, qp: Qp) -> Result<(QpState, QpAttributes)> {
        if !self.queue_pair(qp)?.is_live {
            return Ok((QpState::Reset, QpAttributes::default()));
        }
        let (code, attributes) = by_family!(self, qp::query(qp))?;
        let unknown = || Error::Card(format!("QP {} is in state {code}", qp.number));
        Ok((QpState::from_code(code).ok_or_else(unknown)?, attributes))
    }

    /// Makes one transition. The move to [`QpState::Drained`] asks for its event.
    pub fn modify_qp(&mut self, qp: Qp, to: QpState, attributes: QpAttributes) -> Result<()> {
        if to == QpState::Reset {
            return self.reset_qp(qp);
        }
        let from = self.query_qp(qp)?.0;
        by_family!(self, qp::modify(qp, (from, to), attributes))?;
        let state = self.queue_pair(qp)?;
        state.is_live = true;
        state.port = attributes.path.map_or(state.port, |path| path.port);
        Ok(())
    }

    /// Takes a QP from reset up to `to`, with usual values for the attributes not given:
    /// an MTU of 2048, every right, the most reads and retries, and PSNs of zero.
    pub fn bring_up(&mut self, qp: Qp, to: QpState, given: QpAttributes) -> Result<()> {
        let (none, reads) = (QpAttributes::default(), 1 << self.driver.state.limits.log_reads);
        let ack_timeout = given.ack_timeout.unwrap_or(DEFAULT_ACK_TIMEOUT);
        let is_datagram = matches!(
            self.queue_pair(qp)?.settings.service,
            Service::Ud | Service::Management | Service::FrameSender | Service::FrameReceiver
        );
        let init = none
            .pkey_index(given.pkey_index.unwrap_or(0))
            .qkey(given.qkey.unwrap_or(DEFAULT_QKEY))
            .access(given.access.unwrap_or(Access::ALL));
        let receiving = QpAttributes {
            mtu: given.mtu.or((!is_datagram).then_some(DEFAULT_MTU)),
            remote_qp: given.remote_qp,
            receive_psn: given.receive_psn,
            ..none
        }
        .path(given.path.unwrap_or_default())
        .rnr_timer(given.rnr_timer.unwrap_or(DEFAULT_RNR_TIMER))
        .responder_reads(given.responder_reads.unwrap_or(reads));
        let sending = QpAttributes {
            send_psn: given.send_psn,
            alternate_path: given.alternate_path,
            pkey_index: given.alternate_path.and(given.pkey_index),
            migration: given.migration,
            ..none
        }
        .ack_timeout(ack_timeout)
        .retries(given.retries.unwrap_or(MAX_RETRIES))
        .rnr_retries(given.rnr_retries.unwrap_or(MAX_RETRIES))
        .requester_reads(given.requester_reads.unwrap_or(reads));

        let steps = [
            (QpState::Init, init),
            (QpState::ReadyToReceive, receiving),
            (QpState::ReadyToSend, sending),
        ];
        let last = steps.iter().position(|&(state, _)| state == to);
        let last = last.ok_or(Error::Invalid("a QP is brought up to Init, RTR or RTS"))?;
        steps[..=last].iter().try_for_each(|&(state, step)| self.modify_qp(qp, state, step))
    }

    fn reset_qp(&mut self, qp: Qp) -> Result<()> {
        let state = self.queue_pair(qp)?;
        if state.is_live {
            let mut cqs = vec![state.send_cq, state.receive_cq()];
            by_family!(self, qp::reset(qp))?;
            self.queue_pair(qp)?.is_live = false;
            if self.queue_pair(qp)?.settings.xrc_domain.is_some() {
                // Its completions lie on the CQs of its domain's SRQs.
                let card = self.driver.card;
                cqs.extend(self.driver.state.cqs.keys().map(|&number| super::Cq { card, number }));
            }
            cqs.into_iter().try_for_each(|cq| self.purge(cq, qp.number))?;
        }
        self.clear_queues(qp)
    }
}
