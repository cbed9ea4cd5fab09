//! Putting work on a QP's queues, and taking it off when it completes.

use device_model::Region::Bar2;
use device_model::mlx4::abi::PAGE;
use device_model::mlx4::abi::entry::Cqe;
use device_model::mlx4::abi::register::{ReceiveRecord, SendDoorbell, uar};
use device_model::mlx4::abi::wqe::Control;

use crate::wqe::Wqe;
use crate::{Error, Host, Qp, Result, Service, Slice, UAR, Work};

/// The most that a control segment can give as the size.
const MAX_WQE: u64 = 63 * 16;
const BLUEFLAME_BUFFER: u64 = uar::BLUEFLAME_REGISTER / 2;
const BLUEFLAME_BLOCK: usize = 64;
const BLUEFLAME_STORE: usize = 8;

impl Host<'_> {
    /// Posts a request to a QP's send queue, and tells the card.
    pub fn post_send(&mut self, qp: Qp, work: &Work) -> Result<()> {
        if work.blueflame {
            if !self.driver.state.caps.blueflame() {
                return Err(Error::Invalid("the card has no BlueFlame"));
            }
            let wqe = self.write_work(qp, work)?;
            self.copy_to_blueflame(&wqe);
        } else {
            self.write_work(qp, work)?;
            self.ring_doorbell(qp);
        }
        Ok(())
    }

    /// Posts several requests under one doorbell. Those before one that fails stay posted.
    pub fn post_sends(&mut self, qp: Qp, list: &[Work]) -> Result<()> {
        self.queue_pair(qp)?;
        let written = list.iter().try_for_each(|work| self.write_work(qp, work).map(drop));
        self.ring_doorbell(qp);
        written
    }

    /// Posts a request and does not tell the card.
    pub fn post_without_doorbell(&mut self, qp: Qp, work: &Work) -> Result<()> {
        self.write_work(qp, work).map(drop)
    }

    /// Posts a receive, whose completion reports `id`.
    pub fn post_receive(&mut self, qp: Qp, id: u64, into: &[Slice]) -> Result<()> {
        let state = self.queue_pair(qp)?;
        let (buffer, record, queue) = (state.memory.buffer, state.record, &mut state.receives);
        if usize::from(queue.outstanding()) == queue.ids.len() {
            return Err(Error::Full("the receive queue"));
        }
        let mut wqe = Wqe::new(queue.stride());
        wqe.scatter_list(into)?;
        let (slot, at) = (queue.slot(queue.posted), queue.offset(queue.posted));
        queue.ids[slot] = id;
        queue.posted = queue.posted.wrapping_add(1);
        let posted = ReceiveRecord::default().with_posted(queue.posted);
        self.driver.store(buffer, at, wqe.bytes());
        self.driver.ram.store(record, &posted.0);
        Ok(())
    }

    pub(crate) fn ring_doorbell(&mut self, qp: Qp) {
        let doorbell = SendDoorbell::default().with_qpn(qp.number);
        self.write_register(Bar2, u64::from(UAR) * PAGE + uar::SEND_DOORBELL, &doorbell.0);
    }

    fn write_work(&mut self, qp: Qp, work: &Work) -> Result<Wqe> {
        let pd = self.queue_pair(qp)?.pd;
        self.write_wqe(qp, work, |wqe| work.lay_out(pd, wqe))
    }

    /// Hands the card a WQE with the control segment of `work`, and what `lay_out` appends.
    pub(crate) fn write_wqe(
        &mut self,
        qp: Qp,
        work: &Work,
        lay_out: impl FnOnce(&mut Wqe) -> Result<()>,
    ) -> Result<Wqe> {
        let state = self.queue_pair(qp)?;
        let (buffer, queue) = (state.memory.buffer, &mut state.sends);
        if usize::from(queue.outstanding()) == queue.ids.len() {
            return Err(Error::Full("the send queue"));
        }
        let room = if work.blueflame { BLUEFLAME_BUFFER } else { MAX_WQE };
        let (mut wqe, mut control) = (Wqe::new(queue.stride().min(room)), work.control);
        wqe.put(&control.0)?;
        lay_out(&mut wqe)?;
        control.set_owner(queue.is_odd_lap(queue.posted));
        if control.units() == 0 {
            control.set_units(wqe.units());
        }
        if work.blueflame {
            control = control.with_counter(queue.posted).with_qpn(qp.number);
        }
        wqe.set_head(&control.0);

        let (slot, at) = (queue.slot(queue.posted), queue.offset(queue.posted));
        queue.ids[slot] = work.id;
        queue.posted = queue.posted.wrapping_add(1);
        self.driver.store(buffer, at, wqe.bytes());
        Ok(wqe)
    }

    fn copy_to_blueflame(&mut self, wqe: &Wqe) {
        let second = &mut self.driver.state.second_blueflame_buffer;
        let start = u64::from(uar::PAGES + UAR) * PAGE + u64::from(*second) * BLUEFLAME_BUFFER;
        *second = !*second;
        let stores = wqe.padded(BLUEFLAME_BLOCK).chunks(BLUEFLAME_STORE);
        for (at, store) in (start..).step_by(BLUEFLAME_STORE).zip(stores) {
            self.write_register(Bar2, at, store);
        }
    }

    /// Empties both queues of a QP in the reset state: no WQE is valid for the first lap.
    pub(crate) fn clear_queues(&mut self, qp: Qp) -> Result<()> {
        let state = self.queue_pair(qp)?;
        for queue in [&mut state.sends, &mut state.receives] {
            (queue.posted, queue.completed) = (0, 0);
        }
        let state = &self.driver.state.qps[&qp.number];
        for (counter, _) in (0..).zip(&state.sends.ids) {
            let invalid = Control::default().with_owner(true);
            self.driver.store(state.memory.buffer, state.sends.offset(counter), &invalid.0);
        }
        self.driver.ram.store(state.record, &ReceiveRecord::default().0);
        Ok(())
    }

    /// Frees the WQE that a CQE is for, and returns its identifier, if it was outstanding.
    pub(crate) fn retire(&mut self, cqe: &Cqe) -> Option<u64> {
        let state = self.driver.state.qps.get_mut(&cqe.qpn())?;
        let queue = match state.settings.srq {
            _ if cqe.is_send() => &mut state.sends,
            Some(srq) => return self.retire_shared(srq.number, cqe.wqe_counter()),
            None if state.settings.service == Service::Xrc => {
                return self.retire_shared(cqe.source(), cqe.wqe_counter());
            }
            None => &mut state.receives,
        };
        // Unsignaled sends before this one are done too; receives complete one by one.
        let skipped = cqe.wqe_counter().wrapping_sub(queue.completed);
        if skipped >= queue.outstanding() || skipped != 0 && !cqe.is_send() {
            return None;
        }
        queue.completed = cqe.wqe_counter().wrapping_add(1);
        Some(queue.ids[queue.slot(cqe.wqe_counter())])
    }
}
