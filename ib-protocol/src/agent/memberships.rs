//! The multicast groups that a port has joined, as the SA's answers to it show them.
//!
//! No hardware keeps this. It lets a lab list the groups of an SM that it cannot look into.

use std::collections::BTreeMap;

use super::Port;
use crate::mad::sa::{McMemberRecord, Record, SaMad};
use crate::mad::{Class, Mad, Method, Status};
use crate::{Gid, Guid, Lid};

/// As many groups as a switch holds.
const MAX_MEMBERSHIPS: usize = 4096;

/// By MGID and member, which is another port after a proxy join.
pub(super) type Memberships = BTreeMap<(Gid, Guid), McMemberRecord>;

impl Port {
    /// Takes note of a MAD that has reached QP1 from `slid`, if it answers a join or a leave.
    #[inline(never)]
    pub fn overhear(&mut self, mad: &Mad, slid: Lid) {
        let is_answer = matches!(mad.method(), Method::GET_RESPONSE | Method::DELETE_RESPONSE);
        if !is_answer
            || (mad.class(), mad.attribute()) != (Class::ADMINISTRATION, McMemberRecord::ATTRIBUTE)
            || (mad.status(), slid) != (Status::OK, self.sm_lid())
        {
            return;
        }
        // An answer has the join states that the member is left with. One to a query has no member.
        let record: McMemberRecord = SaMad(mad.0).record();
        let key = (record.mgid(), record.port_gid().guid());
        self.memberships.remove(&key);
        if record.join_state() != 0 && key.1 != Guid(0) && self.memberships.len() < MAX_MEMBERSHIPS
        {
            self.memberships.insert(key, record);
        }
    }

    /// The SA's answers to the joins that the port has made since its link came up, its SM changed
    /// or it was told to register again, without those that it has left.
    pub fn memberships(&self) -> impl Iterator<Item = &McMemberRecord> {
        self.memberships.values()
    }
}
