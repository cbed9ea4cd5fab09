//! ServiceRecord (IBA 15.2.5.14).

use std::collections::BTreeMap;
use std::time::Duration;

use ib_protocol::mad::Status;
use ib_protocol::mad::sa::ServiceRecord as Record;
use ib_protocol::{Gid, PKey, Time};

use super::query::{Query, Refusal, Table, refuse};

const MOST_SERVICES: usize = 65_536;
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

/// A lease that has run out is noticed at the next request, so it needs no timer.
#[derive(Default)]
pub(super) struct Services(BTreeMap<(u64, Gid, PKey), Service>);

impl Services {
    pub fn register(&mut self, query: &Query<'_>) -> Result<Table, Refusal> {
        let mut record = self.check(query)?;
        query.require::<Record>(Record::ID | Record::GID, Status::SA_REQUEST_INVALID)?;
        if self.0.len() == MOST_SERVICES && !self.0.contains_key(&identity(&record)) {
            return refuse!(SA_NO_RESOURCES, "the SA holds {MOST_SERVICES} services already");
        } else if !query.has(Record::LEASE) {
            record.set_lease(FOR_EVER);
        }
        let ends = (record.lease() != FOR_EVER)
            .then(|| query.now + Duration::from_secs(record.lease().into()));
        self.0.insert(identity(&record), Service { record, ends });
        Ok(Table::of(&shown(query, record)))
    }

    pub fn delete(&mut self, query: &Query<'_>) -> Result<Table, Refusal> {
        let record = self.check(query)?;
        match self.0.remove(&identity(&record)) {
            Some(service) => Ok(Table::of(&shown(query, service.record))),
            None => {
                refuse!(SA_NO_RECORDS, "no service has that ServiceID, ServiceGID and ServiceP_Key")
            }
        }
    }

    pub fn find(&mut self, query: &Query<'_>) -> Result<Table, Refusal> {
        self.expire(query.now);
        let mut table = Table::default();
        for &Service { record, ends } in self.0.values() {
            let left = ends
                .and_then(|ends| u32::try_from((ends - query.now).as_millis().div_ceil(1000)).ok());
            if query.requester.is_in_partition(record.pkey())
                && query.matches(&record, COMPONENTS, Record::LEASE)
            {
                table.push(&shown(query, record.with_lease(left.unwrap_or(FOR_EVER))))?;
            }
        }
        Ok(table)
    }

    fn expire(&mut self, now: Time) {
        self.0.retain(|_, service| service.ends.is_none_or(|ends| ends > now));
    }

    /// The record that a Set or Delete is about.
    fn check(&mut self, query: &Query<'_>) -> Result<Record, Refusal> {
        self.expire(query.now);
        let record: Record = query.mad.record();
        let (gid, pkey) = (record.gid(), record.pkey());
        if !query.has(Record::PKEY) {
            return Ok(record.with_pkey(PKey::DEFAULT));
        } else if !query.requester.is_in_partition(pkey) {
            return refuse!(SA_REQUEST_INVALID, "ServiceP_Key is {pkey}, which it lacks");
        }
        let port = query.subnet.station_with_guid(gid.guid());
        if query.has(Record::GID)
            && !gid.is_multicast()
            && !port.is_some_and(|port| port.is_in_partition(pkey))
        {
            return refuse!(SA_REQUEST_INVALID, "ServiceGID {gid} is no port in partition {pkey}");
        }
        Ok(record)
    }
}

fn identity(record: &Record) -> (u64, Gid, PKey) {
    (record.id(), record.gid(), record.pkey())
}

fn shown(query: &Query<'_>, record: Record) -> Record {
    if query.is_trusted() { record } else { record.with_key([0; 16]) }
}
