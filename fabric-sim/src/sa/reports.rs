//! Subscriptions to notices, and the reports that they bring (IBA 13.4.11, 14.4.9).

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use ib_protocol::mad::sa::{InformInfo, InformInfoRecord, NoticeRecord, SaMad};
use ib_protocol::mad::{Address, Mad, Method, Notice, TrapNumber};
use ib_protocol::{Deadlines, Gid, Guid, Lid, Time};

use super::query::{Query, Refusal, Table, refuse};
use crate::subnet::{OWN, Outgoing, Station, Subnet, TID_HIGH};

const MAX_SUBSCRIPTIONS: usize = 4096;
/// Reports past this many unanswered ones are dropped.
const MAX_UNANSWERED: usize = 4096;
const ANSWER_WAIT: Duration = Duration::from_secs(1);
const MAX_SENDS: u32 = 4;
const CLASS_MANAGER: u32 = 4;
const ANY: u16 = u16::MAX;
const ANY_PRODUCER: u32 = 0xff_ffff;
const COMPONENTS: &[usize] = &[128, 16, 48, 128, 16, 16, 16, 8, 8, 16, 16, 24, 3, 5, 8, 24];

struct Subscription {
    subscriber: Guid,
    info: InformInfo,
    to: Address,
    is_trusted: bool,
}

struct Unanswered {
    report: Mad,
    to: Address,
    sends: u32,
    deadline: Time,
}

#[derive(Default)]
pub(crate) struct Reports {
    /// By subscriber, and the bytes of its InformInfo.
    subscriptions: BTreeMap<(Guid, [u8; 36]), Subscription>,
    in_service: BTreeSet<Guid>,
    unanswered: BTreeMap<u64, Unanswered>,
    /// Of the unanswered reports, with their transaction IDs.
    deadlines: Deadlines<u64>,
    pub last_tid: u32,
    pub outgoing: VecDeque<Outgoing>,
}

fn is_about_security(trap: TrapNumber) -> bool {
    (TrapNumber::BAD_M_KEY..=TrapNumber::BAD_P_KEY_AT_SWITCH).contains(&trap)
}

fn covers(info: &InformInfo, lid: Lid) -> bool {
    info.first_lid().0 == ANY
        || (info.first_lid()..=info.last_lid().max(info.first_lid())).contains(&lid)
}

impl Subscription {
    fn wants(&self, notice: &Notice, issuer: Gid) -> bool {
        let info = &self.info;
        (if info.gid() == Gid::default() { covers(info, notice.issuer_lid()) } else { info.gid() == issuer })
            && (info.is_generic() != 0) == notice.is_generic()
            && [ANY, notice.kind().into()].contains(&info.kind())
            && [ANY, notice.trap().0].contains(&info.trap().0)
            && [ANY_PRODUCER, notice.producer()].contains(&info.producer())
            // Those traps hold keys.
            && (self.is_trusted || !is_about_security(notice.trap()))
    }
}

impl Reports {
    pub(super) fn subscribe(&mut self, query: &Query<'_>) -> Result<Table, Refusal> {
        let (asked, subscriber): (InformInfo, _) = (query.mad.record(), query.requester.guid());
        if asked.subscribe() > 1 {
            return refuse!("Subscribe is {}, not 0 or 1", asked.subscribe());
        } else if asked.is_generic() != 0 && is_about_security(asked.trap()) && !query.is_trusted()
        {
            return refuse!("TrapNumber {} needs the SM_Key", asked.trap().0);
        }
        // A subscription is for the QP that asks; ending one names its QP.
        let qp = if asked.subscribe() == 1 { query.from.source_qp } else { asked.qp() };
        let info = asked.with_subscribe(1).with_qp(qp);
        let key = (subscriber, info.0);
        if asked.subscribe() == 1 {
            check_subject(query, &asked)?;
            if self.subscriptions.len() == MAX_SUBSCRIPTIONS
                && !self.subscriptions.contains_key(&key)
            {
                return refuse!(
                    SA_NO_RESOURCES,
                    "the SA holds {MAX_SUBSCRIPTIONS} subscriptions already"
                );
            }
            let (to, is_trusted) = (query.from, query.is_trusted());
            self.subscriptions.insert(key, Subscription { subscriber, info, to, is_trusted });
        } else if self.subscriptions.remove(&key).is_none() {
            return refuse!(
                "Subscribe is 0, but no subscription has these fields and QPN {}",
                qp.in_full()
            );
        }
        Ok(Table::of(&asked))
    }

    pub(super) fn find(&self, query: &Query<'_>) -> Result<Table, Refusal> {
        let mut table = Table::default();
        for &Subscription { subscriber: guid, info, .. } in self.subscriptions.values() {
            let Some(subscriber) = query.subnet.station_with_guid(guid) else { continue };
            let info = if query.is_trusted() { info } else { info.with_qp(ib_protocol::Qpn(0)) };
            let record =
                InformInfoRecord::default().with_subscriber(subscriber.gid()).with_info(info);
            if query.requester.sees(subscriber) && query.matches(&record, COMPONENTS, 0) {
                table.push(&record)?;
            }
        }
        Ok(table)
    }

    /// Reports the ports that have left `subnet`, and ends their subscriptions.
    pub fn retain_ports(&mut self, is_up: impl Fn(Guid) -> bool, subnet: &Subnet, now: Time) {
        self.subscriptions.retain(|_, subscription| is_up(subscription.subscriber));
        let gone: Vec<_> = self.in_service.extract_if(.., |&guid| !is_up(guid)).collect();
        for station in gone.into_iter().filter_map(|guid| subnet.station_with_guid(guid)) {
            self.announce(subnet, TrapNumber::GID_OUT_OF_SERVICE, station, now);
        }
    }

    pub fn announce_arrivals(&mut self, subnet: &Subnet, now: Time) {
        for station in subnet.stations.iter().filter(|station| station.is_up()) {
            if self.in_service.insert(station.guid()) {
                self.announce(subnet, TrapNumber::GID_IN_SERVICE, station, now);
            }
        }
    }

    fn announce(&mut self, subnet: &Subnet, trap: TrapNumber, station: &Station, now: Time) {
        self.send_own(subnet, trap, station.gid(), |subscriber| subscriber.sees(station), now);
    }

    /// Reports one of the SM's own notices, 64 to 67.
    pub fn send_own(
        &mut self,
        subnet: &Subnet,
        trap: TrapNumber,
        subject: Gid,
        may_know: impl Fn(&Station) -> bool,
        now: Time,
    ) {
        let Some(own) = subnet.stations.get(OWN) else { return };
        let notice = Notice::generic(trap).with_producer(CLASS_MANAGER).with_issuer_lid(own.lid);
        self.send(subnet, notice.with_subject_gid(subject), own.gid(), may_know, now);
    }

    pub fn send(
        &mut self,
        subnet: &Subnet,
        notice: Notice,
        issuer: Gid,
        may_know: impl Fn(&Station) -> bool,
        now: Time,
    ) {
        let record = NoticeRecord::default().with_notice(notice).with_issuer_gid(issuer);
        for subscription in self.subscriptions.values() {
            if self.unanswered.len() == MAX_UNANSWERED {
                return;
            }
            let subscriber = subnet.station_with_guid(subscription.subscriber);
            if subscription.wants(&notice, issuer) && subscriber.is_some_and(&may_know) {
                self.last_tid = self.last_tid.wrapping_add(1);
                let tid = u64::from(TID_HIGH) << 32 | u64::from(self.last_tid);
                let report = SaMad::request(Method::REPORT, &record, 0).mad().with_tid(tid);
                let (to, deadline) = (subscription.to, now + ANSWER_WAIT);
                self.outgoing.push_back(Outgoing::Answer(report, to));
                self.unanswered.insert(tid, Unanswered { report, to, sends: 1, deadline });
                self.deadlines.insert(deadline, tid);
            }
        }
    }

    pub fn acknowledge(&mut self, tid: u64) -> bool {
        let report = self.unanswered.remove(&tid);
        report.inspect(|report| self.deadlines.remove(report.deadline, tid)).is_some()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.next()
    }

    pub fn handle_timeout(&mut self, now: Time) {
        while let Some(tid) = self.deadlines.pop_due(now) {
            if let Some(old) = self.unanswered.remove(&tid).filter(|old| old.sends < MAX_SENDS) {
                let deadline = now + ANSWER_WAIT;
                self.outgoing.push_back(Outgoing::Answer(old.report, old.to));
                self.unanswered.insert(tid, Unanswered { sends: old.sends + 1, deadline, ..old });
                self.deadlines.insert(deadline, tid);
            }
        }
    }
}

/// A port may subscribe only to the notices of ports that it shares a partition with.
fn check_subject(query: &Query<'_>, info: &InformInfo) -> Result<(), Refusal> {
    let (subnet, gid) = (query.subnet, info.gid());
    if gid != Gid::default() {
        if !subnet.station_with_guid(gid.guid()).is_some_and(|port| query.requester.sees(port)) {
            return refuse!("GID {gid} is no port that shares a P_Key with it");
        }
    } else if info.first_lid().0 != ANY {
        let mut covered = subnet.stations.iter().filter(|station| covers(info, station.lid));
        if info.first_lid() > subnet.top_lid() {
            return refuse!("LIDRangeBegin {} is above every port's", info.first_lid());
        } else if let Some(hidden) = covered.find(|station| !query.requester.sees(station)) {
            return refuse!("LIDRange has {}, which shares no P_Key with it", hidden.name());
        }
    }
    Ok(())
}
