//! Creating, joining and leaving groups. The checks come in OpenSM's order, so that a request with
//! two faults gets the same status from both.

use ib_protocol::Gid;
use ib_protocol::mad::Status;
use ib_protocol::mad::sa::{McMemberRecord as Record, Rate};

use super::groups::{Group, Groups, KEEPING, Member, exactly, given_limits};
use super::limits::{Limit, Quantity};
use super::query::{Query, Refusal, Table, refuse};
use crate::mgid::{self, LINK_LOCAL};
use crate::network::MAX_GROUPS;
use crate::subnet::Station;

const TO_JOIN: u64 = Record::MGID | Record::PORT_GID | Record::JOIN_STATE;
const TO_CREATE: u64 =
    Record::QKEY | Record::TRAFFIC_CLASS | Record::PKEY | Record::FLOW_LABEL | Record::SL;

impl Groups {
    pub(super) fn join(&mut self, query: &Query<'_>) -> Result<Table, Refusal> {
        let asked = check_request(query)?;
        let guid = asked.port_gid().guid();
        let Some(port) = query.subnet.station_with_guid(guid) else {
            return refuse!("PortGID {} is no port's", asked.port_gid());
        };
        if !query.requester.sees(port) {
            return refuse!("PortGID is that of {}, which shares no P_Key with it", port.name());
        } else if query.has(Record::PKEY) && asked.pkey().partition() == 0 {
            return refuse!("P_Key {} names no partition", asked.pkey());
        }
        let record = if let Some(group) = self.by_mgid.get(&asked.mgid()) {
            invalid_if(group.mismatch(query))?;
            check_joining(group, query, port)?;
            group.record
        } else {
            let group = self.draft(query, port)?;
            check_joining(&group, query, port)?;
            let record = group.record;
            self.insert(group);
            record
        };
        let held = self.by_mgid.get(&record.mgid()).and_then(|group| group.members.get(&guid));
        let state = asked.join_state() | held.map_or(0, |held| held.state);
        let by_proxy = held.map_or(guid != query.requester.guid(), |held| held.by_proxy);
        self.change(record.mgid(), guid, Some(Member { state, by_proxy }));
        let answer = record.with_port_gid(asked.port_gid()).with_proxy_join(asked.proxy_join());
        Ok(Table::of(&answer.with_join_state(state)))
    }

    pub(super) fn leave(&mut self, query: &Query<'_>) -> Result<Table, Refusal> {
        let asked = check_request(query)?;
        let (mgid, guid, leaving) = (asked.mgid(), asked.port_gid().guid(), asked.join_state());
        let Some(group) = self.by_mgid.get(&mgid) else {
            return refuse!("MGID {mgid} is no group's");
        };
        let Some(&Member { state, by_proxy }) = group.members.get(&guid) else {
            return refuse!("PortGID {} is not a member of {mgid}", asked.port_gid());
        };
        if leaving == 0 || leaving & !state != 0 {
            return refuse!("JoinState is {leaving:#x}, but the member holds {state:#x}");
        }
        check_authority(group, query)?;
        let scope = group.record.scope();
        let rest = Member { state: state & !leaving, by_proxy };
        self.change(mgid, guid, (rest.state != 0).then_some(rest));
        let left = self.by_mgid.get(&mgid).and_then(|group| group.members.get(&guid));
        let answer = asked.with_scope(scope).with_join_state(left.map_or(0, |member| member.state));
        Ok(Table::of(&exactly(answer)))
    }

    /// The group that a request asks to create.
    fn draft(&mut self, query: &Query<'_>, port: &Station) -> Result<Group, Refusal> {
        let mut record: Record = query.mad.record();
        let (mgid, state) = (record.mgid(), record.join_state());
        if state & KEEPING == 0 {
            return refuse!("there is no group {mgid}, and JoinState {state:#x} cannot create one");
        }
        if let Err(Refusal { why, .. }) =
            query.require::<Record>(TO_CREATE, Status::SA_INSUFFICIENT_COMPONENTS)
        {
            return refuse!(
                SA_INSUFFICIENT_COMPONENTS,
                "there is no group {mgid}, and to create it {why}"
            );
        }
        if mgid == Gid::default() {
            let scope = if query.has(Record::SCOPE) { record.scope() } else { LINK_LOCAL };
            record.set_mgid(self.assign_mgid(scope));
        } else if let Err(why) = mgid::check(mgid) {
            return refuse!("MGID is {mgid}, but {why}");
        } else if let Some(broadcast) = mgid::broadcast_of(mgid) {
            let Some(broadcast) = self.by_mgid.get(&broadcast) else {
                return refuse!(
                    "MGID {mgid} is IPoIB's, but there is no broadcast group {broadcast}"
                );
            };
            invalid_if(broadcast.mismatch(query))?;
        }
        let [mtu, rate] = given_limits(query)?;
        record.set_mtu(best(mtu, port.end_port().info.neighbor_mtu(), port)?);
        record.set_rate(Rate(best(rate, port.end_port().rate().0, port)?));
        let Some(mlid) = self.free_mlid(record.mlid()) else {
            return refuse!(SA_NO_RESOURCES, "all {MAX_GROUPS} MLIDs are in use");
        };
        Ok(Group::new(record.with_mlid(mlid)))
    }

    fn assign_mgid(&mut self, scope: u8) -> Gid {
        loop {
            self.last_assigned = self.last_assigned.wrapping_add(1);
            let mgid = mgid::assigned(scope, self.last_assigned);
            if !self.by_mgid.contains_key(&mgid) {
                return mgid;
            }
        }
    }
}

fn invalid_if(why: Option<String>) -> Result<(), Refusal> {
    why.map_or(Ok(()), |why| refuse!("{why}"))
}

fn check_request(query: &Query<'_>) -> Result<Record, Refusal> {
    let asked: Record = query.mad.record();
    query.require::<Record>(TO_JOIN, Status::SA_INSUFFICIENT_COMPONENTS)?;
    given_limits(query)?;
    if asked.port_gid().prefix() != Gid::DEFAULT_PREFIX {
        return refuse!(SA_INVALID_GID, "PortGID {} has another subnet's prefix", asked.port_gid());
    }
    Ok(asked)
}

/// The most that a new group can have of what its creator's port has `most` of.
fn best(limit: Option<Limit>, most: u8, port: &Station) -> Result<u8, Refusal> {
    let Some(limit) = limit else { return Ok(most) };
    limit.best_up_to(most).map_or_else(|| refuse!("{}", limit.unmet(&port.name(), most)), Ok)
}

fn check_joining(group: &Group, query: &Query<'_>, port: &Station) -> Result<(), Refusal> {
    let (record, link) = (&group.record, port.end_port());
    let (mgid, pkey) = (record.mgid(), record.pkey());
    invalid_if(group.unmet_limit(query))?;
    for (quantity, needed, own) in [
        (Quantity::Mtu, record.mtu(), link.info.neighbor_mtu()),
        (Quantity::Rate, record.rate().0, link.rate().0),
    ] {
        if quantity.size(own) < quantity.size(needed) {
            let (needed, own) = (quantity.show(needed), quantity.show(own));
            return refuse!(
                "the {quantity} of group {mgid} is {needed}, but {} has {own}",
                port.name()
            );
        }
    }
    if query.mad.record::<Record>().join_state() == 0 {
        return refuse!("JoinState is 0");
    } else if !port.is_in_partition(pkey) {
        return refuse!("{} lacks the P_Key {pkey} of group {mgid}", port.name());
    }
    check_authority(group, query)
}

/// A membership is changed by its own port, or by any in the partition if a proxy made it.
fn check_authority(group: &Group, query: &Query<'_>) -> Result<(), Refusal> {
    let (gid, pkey) = (query.mad.record::<Record>().port_gid(), group.record.pkey());
    match group.members.get(&gid.guid()) {
        Some(Member { by_proxy: false, .. }) if gid.guid() != query.requester.guid() => {
            refuse!("PortGID {gid} joined by itself, so no proxy may change its membership")
        }
        Some(Member { by_proxy: true, .. }) if !query.requester.is_in_partition(pkey) => {
            refuse!("a proxy must hold the group's P_Key, {pkey}")
        }
        _ => Ok(()),
    }
}
