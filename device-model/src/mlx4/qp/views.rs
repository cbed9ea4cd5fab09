//! The QPs as the card's owner reaches them: to look at, and to make fail.

use ib_protocol::Qpn;
use transport::{Adapter, Qp, SendRequest};

use super::Qps;
use super::attributes::current_context;
use crate::mlx4::hca::Hca;
use crate::mlx4::hca::queue::SendWqe;
use crate::mlx4::inspect::{QpView, WqeView};

impl Qps {
    pub fn find(&self, hca: &Hca, qpn: Qpn) -> Option<&Qp<Hca>> {
        self.engine.qps().get(hca.slot(qpn)).filter(|qp| qp.attributes().qpn == qpn)
    }

    pub fn views(&self, hca: &Hca) -> impl Iterator<Item = QpView> {
        self.engine.qps().iter().map(|(_, qp)| {
            let queue = qp.queues().receive.as_ref();
            QpView {
                context: current_context(qp),
                special: qp.attributes().special,
                receives_posted: queue.map_or(0, |queue| queue.peek_waiting(&hca.memory)),
                progress: qp.progress(),
            }
        })
    }

    pub fn wqe_views(&self, hca: &Hca, qpn: Qpn, max: u16) -> Option<Vec<WqeView>> {
        let qp = self.find(hca, qpn)?;
        let (queues, progress, mut request) = (qp.queues(), qp.progress(), SendRequest::default());
        let (mut counter, mut views) = (progress.oldest_send, Vec::new());
        while views.len() < usize::from(max).min(qp.attributes().send_depth as usize)
            && matches!(hca.fetch_send(queues, counter, &mut request), Ok(true))
        {
            let decoded = SendWqe::decode(hca, &queues.context, &mut request);
            views.push(WqeView {
                is_send: true,
                counter,
                started: views.len() < progress.sends_in_flight,
                opcode: SendWqe::of(&request).control().opcode().to_string(),
                length: if decoded.is_ok() { request.data.total() } else { 0 },
                segments: match decoded {
                    Ok(()) => SendWqe::describe(&request, queues.context.service()).to_string(),
                    Err(error) => error.diagnosis.message,
                },
            });
            counter = counter.wrapping_add(request.places);
        }
        views.extend(queues.receive.iter().flat_map(|queue| queue.peek(&hca.memory, max)));
        Some(views)
    }
}
