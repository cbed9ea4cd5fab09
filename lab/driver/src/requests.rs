//! Management requests that wait for their answers: any MAD, and multicast joins.

use std::time::Duration;

use ib_protocol::mad::sa::{JoinState, McMemberRecord, SaMad};
use ib_protocol::mad::{Mad, Method, Status};
use ib_protocol::{Gid, PKey};
use lab_core::CardId;

use crate::{Error, Path, Result, Testbed};

const ATTEMPTS: usize = 4;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1);
const MEMBERSHIP: u64 =
    McMemberRecord::MGID | McMemberRecord::PORT_GID | McMemberRecord::JOIN_STATE;
/// What the SA needs besides, to create a group.
const GROUP: u64 = McMemberRecord::QKEY
    | McMemberRecord::PKEY
    | McMemberRecord::SL
    | McMemberRecord::FLOW_LABEL
    | McMemberRecord::TRAFFIC_CLASS;

impl Testbed {
    /// Sends a request as [`Host::send_mad`](super::Host::send_mad) does, under a new transaction
    /// ID, and returns the answer, whatever its status. It asks four times, a second apart.
    pub fn request(&mut self, card: CardId, path: Path, request: &Mad) -> Result<Mad> {
        let last_tid = &mut self.host_of(card)?.driver.state.management.last_tid;
        *last_tid += 1;
        let request = request.with_tid(*last_tid);
        for _ in 0..ATTEMPTS {
            self.host_of(card)?.send_mad(path, &request)?;
            let answer = self.run_until(ATTEMPT_TIMEOUT, |bed| {
                let inbox = &mut bed.host_of(card)?.driver.state.management.inbox;
                let place = inbox.iter().position(|got| {
                    got.mad.tid() == request.tid() && got.mad.method().is_response()
                });
                Ok(place.and_then(|place| inbox.remove(place)))
            })?;
            if let Some(answer) = answer {
                return Ok(answer.mad);
            }
        }
        Err(Error::TimedOut("the answer to a management request"))
    }

    /// Makes a port a full member of a multicast group of the default partition, which the SA
    /// creates if it is new. Returns the path to the group.
    pub fn join(&mut self, card: CardId, port: u8, mgid: Gid, qkey: u32) -> Result<Path> {
        let wish =
            McMemberRecord::default().with_mgid(mgid).with_qkey(qkey).with_pkey(PKey::DEFAULT);
        let group = self.change_membership(card, port, Method::SET, wish, MEMBERSHIP | GROUP)?;
        self.settle()?;
        Ok(Path::to(group.mlid()).port(port).sl(group.sl()).dgid(group.mgid()))
    }

    /// Undoes [`Self::join`].
    pub fn leave(&mut self, card: CardId, port: u8, mgid: Gid) -> Result<()> {
        let member = McMemberRecord::default().with_mgid(mgid);
        self.change_membership(card, port, Method::DELETE, member, MEMBERSHIP)?;
        self.settle()
    }

    fn change_membership(
        &mut self,
        card: CardId,
        port: u8,
        method: Method,
        record: McMemberRecord,
        components: u64,
    ) -> Result<McMemberRecord> {
        let mut host = self.host_of(card)?;
        let record = record.with_port_gid(host.gid(port)?).with_join_state(JoinState::FULL);
        let info = host.port_info(port)?;
        let to_sa = Path::to(info.sm_lid()).port(port).sl(info.sm_sl());
        let answer =
            self.request(card, to_sa, &SaMad::request(method, &record, components).mad())?;
        match answer.status() {
            Status::OK => Ok(SaMad(answer.0).record()),
            status => Err(Error::Mad(status.0)),
        }
    }
}
