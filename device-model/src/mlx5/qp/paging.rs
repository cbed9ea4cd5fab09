//! Page faults that the driver has been told of, until it answers.

use std::collections::BTreeMap;

use ib_protocol::diagnosis::Result;
use ib_protocol::layout::Layout;
use ib_protocol::{Diagnosis, Qpn, bail, diagnosis, ensure};
use transport::{PageFault, Qp, Sge};

use super::{Qps, Queues};
use crate::connectx::Event;
use crate::hca::keys::about_key;
use crate::intercept::Edit;
use crate::mlx5::abi::context::Service;
use crate::mlx5::abi::entry::Eqe;
use crate::mlx5::abi::paging::{FaultEvent, FaultKind};
use crate::mlx5::{Hca, Mlx5};

/// As many as the driver's EQ holds, and as can wait for room in it.
const MAX_FAULTS: usize = 8192;
const TOKEN_MASK: u32 = 0xff_ffff;
/// It sorts before every other.
const FIRST_FAULT: PageFault = PageFault::Send { index: 0, fetches: false };

#[derive(Default)]
pub(crate) struct PageFaults {
    /// Each with its token, or with none once the driver has given up. The access then fails when
    /// it is next tried.
    known: BTreeMap<(Qpn, PageFault), Option<u32>>,
    by_token: BTreeMap<u32, (Qpn, PageFault)>,
    latest_token: u32,
}

impl PageFaults {
    pub(super) fn forget(&mut self, qpn: Qpn) {
        let own = (qpn, FIRST_FAULT)..(Qpn(qpn.0 + 1), FIRST_FAULT);
        while let Some((&fault, &token)) = self.known.range(own.clone()).next() {
            self.known.remove(&fault);
            token.and_then(|token| self.by_token.remove(&token));
        }
    }

    fn add(&mut self, fault: (Qpn, PageFault)) -> Result<u32> {
        ensure!(
            self.by_token.len() < MAX_FAULTS,
            LIMIT_EXCEEDED,
            "{MAX_FAULTS} page faults already wait for the driver"
        );
        if self.known.len() >= 2 * MAX_FAULTS {
            self.known.retain(|_, token| token.is_some());
        }
        loop {
            self.latest_token = (self.latest_token + 1) & TOKEN_MASK;
            if !self.by_token.contains_key(&self.latest_token) {
                self.known.insert(fault, Some(self.latest_token));
                self.by_token.insert(self.latest_token, fault);
                return Ok(self.latest_token);
            }
        }
    }
}

#[expect(clippy::cast_possible_truncation, reason = "the event has the low 16 bits of an index")]
fn event(qpn: Qpn, fault: PageFault, token: u32) -> Eqe {
    let blank = FaultEvent(Eqe::default().with_event(Event::PAGE_FAULT).0).with_qpn(qpn);
    let wqe = |kind, queue, index: u32| {
        blank.with_kind(kind).with_number(queue).with_wqe(index as u16).with_wqe_token(token)
    };
    let event = match fault {
        PageFault::Send { index, fetches: false } => wqe(FaultKind::GATHER, qpn.0, index),
        PageFault::Send { index, fetches: true } => wqe(FaultKind::FETCH, qpn.0, index),
        PageFault::Receive { srq: None, index } => wqe(FaultKind::RECEIVE, qpn.0, index),
        PageFault::Receive { srq: Some(srq), index } => wqe(FaultKind::SRQ, srq, index),
        PageFault::Remote { target, writes } => blank
            .with_is_remote(true)
            .with_kind(if writes { FaultKind::REMOTE_WRITE } else { FaultKind::REMOTE_READ })
            .with_number(token)
            .with_rkey(target.key)
            .with_address(target.address)
            .with_length(target.length),
    };
    Eqe(event.0)
}

fn failure(fault: PageFault) -> Box<Diagnosis> {
    const HINT: &str = "does the process still have that memory?";
    match fault {
        PageFault::Remote { target: Sge { address, length, key }, .. } => about_key(
            diagnosis!(
                PAGE_FAULT_FAILED,
                "the {length} bytes at {address:#x} of rkey {key:#x} could not be paged in: {HINT}"
            ),
            key,
        ),
        _ => diagnosis!(PAGE_FAULT_FAILED, "its buffers could not be paged in: {HINT}"),
    }
}

impl Hca {
    #[cold]
    pub(super) fn raise_page_fault(&mut self, queues: &Queues, fault: PageFault) -> Result<()> {
        // Linux looks for the WQE in a ring, and these are not in one that it reads.
        let is_tagged = match fault {
            PageFault::Send { .. } => queues.send.is_none(),
            PageFault::Receive { .. } => queues.matches_tags,
            PageFault::Remote { .. } => false,
        };
        if !self.eqs.routes.contains_key(&Event::PAGE_FAULT) {
            bail!(
                MISSING_MTT,
                "a page's entry does not grant the access, and no EQ takes page faults"
            );
        } else if queues.context.service() == Service::RAW || is_tagged {
            bail!(
                PAGE_NOT_PRESENT,
                "a page is not mapped, and neither frames nor tagged messages can wait for one"
            );
        }
        let (faults, own) = (&mut self.setup.page_faults, (queues.qpn, fault));
        match faults.known.get(&own) {
            Some(Some(_)) => {}
            Some(None) => {
                faults.known.remove(&own);
                return Err(failure(fault));
            }
            None => {
                let token = faults.add(own)?;
                self.raise(event(queues.qpn, fault, token));
            }
        }
        Ok(())
    }
}

impl Qps {
    /// A token that is unknown is that of a QP that has been reset since.
    pub(in crate::mlx5) fn end_page_fault(&mut self, hca: &mut Hca, token: u32, has_failed: bool) {
        let faults = &mut hca.setup.page_faults;
        let Some(fault @ (qpn, _)) = faults.by_token.remove(&token) else { return };
        if has_failed {
            faults.known.insert(fault, None);
        } else {
            faults.known.remove(&fault);
        }
        self.engine.with(hca, qpn.0, Qp::resume);
    }
}

impl Mlx5 {
    pub fn release_event(&mut self, eqn: u32, bytes: &[u8], edits: &[Edit]) {
        let eqe = Eqe::read(bytes).unwrap_or_default();
        if eqe.event() == Event::PAGE_FAULT && edits.iter().any(|it| matches!(it, Edit::Fail(..))) {
            self.qps.end_page_fault(&mut self.hca, FaultEvent(eqe.0).token(), true);
        } else {
            self.hca.release_event(eqn, bytes, edits);
        }
    }
}
