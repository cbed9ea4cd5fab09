//! Explains the connection manager's refusals. They name their request only by its ID, so the card
//! remembers the latest that it has sent.

use std::collections::VecDeque;
use std::fmt::Write;

use ib_protocol::diagnosis::{Object, Peer};
use ib_protocol::mad::cm::{Lookup, LookupReply, Reject, Reply, Request, Service};
use ib_protocol::mad::{Attribute, Class, Mad};
use ib_protocol::{Packet, Qpn, diagnosis};
use transport::Traffic;

use super::{Generation, Hca};

const MAX_REMEMBERED: usize = 1024;
/// Protocols put their own status at the start of a REJ's private data.
const MAX_SHOWN_BYTES: usize = 16;

#[derive(Clone, Copy)]
struct Sent {
    id: u32,
    service: Option<Service>,
    qpn: Option<Qpn>,
}

#[derive(Default)]
pub(crate) struct SentRequests(VecDeque<Sent>);

impl SentRequests {
    fn remember(&mut self, mad: &Mad) {
        let sent = match mad.attribute() {
            Attribute::CM_REQ => {
                let request = Request(mad.0);
                let service = Service { id: request.service_id(), ip_header: request.ip_header() };
                Sent {
                    id: request.local_id(),
                    service: Some(service),
                    qpn: Some(request.local_qpn()),
                }
            }
            Attribute::CM_REP => {
                let reply = Reply(mad.0);
                Sent { id: reply.local_id(), service: None, qpn: Some(reply.local_qpn()) }
            }
            Attribute::CM_SIDR_REQ => {
                let lookup = Lookup(mad.0);
                let service = Service { id: lookup.service_id(), ip_header: lookup.ip_header() };
                Sent { id: lookup.id(), service: Some(service), qpn: None }
            }
            _ => return,
        };
        self.0.truncate(MAX_REMEMBERED - 1);
        self.0.push_front(sent);
    }
}

/// If the MAD is a refusal: the ID and the kind of what it refuses, and why.
fn refusal_in(mad: &Mad) -> Option<(u32, &'static str, String)> {
    match mad.attribute() {
        Attribute::CM_REJ => {
            let reject = Reject(mad.0);
            let what = match reject.rejected() {
                0 => "the connection request (REQ)",
                1 => "the reply (REP) to its connection request",
                _ => "a connection that was being made",
            };
            let mut why = format!("reason {}: {}", reject.reason(), reject.cause());
            let data = &reject.private_data()[..MAX_SHOWN_BYTES];
            if let Some(last) = data.iter().rposition(|&byte| byte != 0) {
                let _ = write!(why, "; its private data starts with {:02x?}", &data[..=last]);
            }
            Some((reject.remote_id(), what, why))
        }
        Attribute::CM_SIDR_REP => {
            let reply = LookupReply(mad.0);
            let why = format!("status {}: {}", reply.status(), reply.cause()?);
            Some((reply.id(), "the lookup (SIDR)", why))
        }
        _ => None,
    }
}

impl<G: Generation> Hca<G> {
    #[cold]
    pub fn follow_connection_manager(&mut self, traffic: Traffic, packet: &Packet) {
        let Ok(view) = packet.parse() else { return };
        let mad = Mad::from_packet(&view);
        let Some(mad) = mad.filter(|mad| mad.class() == Class::CONNECTION) else { return };
        if traffic == Traffic::Sent {
            return self.sent_requests.remember(&mad);
        }
        let Some((id, what, why)) = refusal_in(&mad) else { return };
        let (peer, sent) = (view.sender(), self.sent_requests.0.iter().find(|it| it.id == id));
        let service = sent.and_then(|sent| sent.service).map(|service| format!(" for {service}"));
        let service = service.unwrap_or_default();
        let mut diagnosis =
            diagnosis!(CONNECTION_REJECTED, "{peer} rejects {what}{service} with {why}");
        diagnosis.objects.extend(sent.and_then(|sent| sent.qpn).map(Object::Qp));
        diagnosis.peer = Some(Peer {
            lid: view.lrh.slid(),
            gid: view.roce.map(|roce| roce.headers.grh.sgid()),
            qpn: None,
        });
        self.outbox.report(diagnosis);
    }
}
