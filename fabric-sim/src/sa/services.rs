//! ServiceRecord (IBA 15.2.5.14).

use std::collections::BTreeMap;
use std::time::Duration;

use ib_protocol::mad::Status;
use ib_protocol::mad::sa::ServiceRecord as Record;
use ib_protocol::{Deadlines, Gid, PKey, Time};

use super::query::{Query, Refusal, Table, refuse};
use crate::subnet::Station;

const MAX_SERVICES: usize = 65_536;
const FOR_EVER: u32 = u32::MAX;
#[rustfmt::skip]
const COMPONENTS: &[usize] = &[
    64, 128, 16, 16, 32, 128, 512,
    8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8,
    16, 16, 16, 16, 16, 16, 16, 16, 32, 32, 32, 32, 64, 64,
];

struct Service {
    record: Record,
    ends: Option<Time>,
}

type Identity = (u64, Gid, PKey);

/// A lease that has run out is noticed at the next request, so it needs no timer.
#[derive(Default)]
pub(super) struct Services {
    all: BTreeMap<Identity, Service>,
    leases: Deadlines<Identity>,
}

impl Services {
    pub fn register(&mut self, query: &Query<'_>) -> Result<Table, Refusal> {
        let mut record = self.check(query)?;
        query.require::<Record>(Record::ID | Record::GID, Status::SA_REQUEST_INVALID)?;
        if self.all.len() == MAX_SERVICES && !self.all.contains_key(&identity(&record)) {
            return refuse!(SA_NO_RESOURCES, "the SA holds {MAX_SERVICES} services already");
        } else if !query.has(Record::LEASE) {
            record.set_lease(FOR_EVER);
        }
        let ends = (record.lease() != FOR_EVER)
            .then(|| query.now + Duration::from_secs(record.lease().into()));
        self.remove(identity(&record));
        self.all.insert(identity(&record), Service { record, ends });
        ends.into_iter().for_each(|ends| self.leases.insert(ends, identity(&record)));
        // OpenSM keeps a P_Key that the mask leaves out as it came, but answers with the default.
        let pkey = if query.has(Record::PKEY) { record.pkey() } else { PKey::DEFAULT };
        Ok(Table::of(&shown(query, record.with_pkey(pkey))))
    }

    pub fn delete(&mut self, query: &Query<'_>) -> Result<Table, Refusal> {
        let record = self.check(query)?;
        let Some(service) = self.remove(identity(&record)) else {
            return refuse!(
                SA_NO_RECORDS,
                "no service has that ServiceID, ServiceGID and ServiceP_Key"
            );
        };
        Ok(Table::of(&shown(query, service.record)))
    }

    pub fn find(&mut self, query: &Query<'_>) -> Result<Table, Refusal> {
        self.expire(query.now);
        let mut table = Table::default();
        let asked: Record = query.mad.record();
        let (first, last) =
            if query.has(Record::ID) { (asked.id(), asked.id()) } else { (0, u64::MAX) };
        let (low, high) = if query.has(Record::ID | Record::GID) {
            (asked.gid(), asked.gid())
        } else {
            (Gid([0; 16]), Gid([0xff; 16]))
        };
        let candidates = self.all.range((first, low, PKey(0))..=(last, high, PKey(u16::MAX)));
        for (_, &Service { record, ends }) in candidates {
            let left = ends
                .and_then(|ends| u32::try_from((ends - query.now).as_millis().div_ceil(1000)).ok());
            if has_key(query.requester, record.pkey())
                && query.matches(&record, COMPONENTS, Record::RESERVED | Record::LEASE)
            {
                table.push(&shown(query, record.with_lease(left.unwrap_or(FOR_EVER))))?;
            }
        }
        Ok(table)
    }

    fn expire(&mut self, now: Time) {
        while let Some(identity) = self.leases.pop_due(now) {
            self.remove(identity);
        }
    }

    fn remove(&mut self, identity: Identity) -> Option<Service> {
        let service = self.all.remove(&identity)?;
        if let Some(ends) = service.ends {
            self.leases.remove(ends, identity);
        }
        Some(service)
    }

    /// The record that a Set or Delete is about.
    fn check(&mut self, query: &Query<'_>) -> Result<Record, Refusal> {
        self.expire(query.now);
        let record: Record = query.mad.record();
        let (gid, pkey) = (record.gid(), record.pkey());
        if !query.has(Record::PKEY) {
            return Ok(record);
        } else if !has_key(query.requester, pkey) {
            return refuse!("ServiceP_Key is {pkey}, which it lacks");
        }
        let port = query.subnet.station_with_guid(gid.guid());
        if query.has(Record::GID)
            && !gid.is_multicast()
            && !port.is_some_and(|port| has_key(port, pkey))
        {
            return refuse!("ServiceGID {gid} is no port in partition {pkey}");
        }
        Ok(record)
    }
}

/// A service with P_Key 0 is in no partition, and so open to all.
fn has_key(port: &Station, pkey: PKey) -> bool {
    pkey.partition() == 0 || port.is_in_partition(pkey)
}

fn identity(record: &Record) -> Identity {
    (record.id(), record.gid(), record.pkey())
}

fn shown(query: &Query<'_>, record: Record) -> Record {
    if query.is_trusted() { record } else { record.with_key([0; 16]) }
}
