//! Multicast groups and their members, and queries about them (IBA 15.2.5.17).

use std::collections::{BTreeMap, BTreeSet};

use ib_protocol::mad::TrapNumber;
use ib_protocol::mad::sa::{JoinState, McMemberRecord as Record, Selector};
use ib_protocol::{Gid, Guid, Lid};

use super::limits::{Limit, Quantity};
use super::query::{Query, Refusal, Table};
use crate::network::MOST_GROUPS;
use crate::sm::LIFETIME;

/// The join states that keep a group alive.
pub(super) const KEEPING: u8 = JoinState::FULL | JoinState::SEND_ONLY_FULL;
const RECEIVING: u8 = JoinState::FULL | JoinState::NON_MEMBER;

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub state: u8,
    /// Whether another port joined it.
    pub by_proxy: bool,
}

pub(super) struct Group {
    /// With the join state and port GID that it was created with.
    pub record: Record,
    pub members: BTreeMap<Guid, Member>,
    /// Whether the partition file gives it, so that it outlives its members.
    pub is_permanent: bool,
}

#[derive(Default)]
pub(crate) struct Groups {
    pub(super) by_mgid: BTreeMap<Gid, Group>,
    by_mlid: BTreeMap<Lid, Gid>,
    /// The groups whose trees are out of date.
    changed: BTreeSet<Lid>,
    news: Vec<(TrapNumber, Record)>,
    /// The number in the last MGID that the SA gave.
    pub(super) last_assigned: u32,
}

impl Group {
    fn is_kept(&self) -> bool {
        self.members.values().any(|member| member.state & KEEPING != 0)
    }

    /// Why the Q_Key, P_Key or route that a request gives are not the group's.
    pub fn mismatch(&self, query: &Query<'_>) -> Option<String> {
        let (asked, own): (Record, _) = (query.mad.record(), &self.record);
        let (a, b) = (asked.pkey(), own.pkey());
        if query.has(Record::PKEY)
            && (a.partition() != b.partition() || !a.is_full() && !b.is_full())
        {
            return Some(format!("P_Key is {a}, but group {} has {b}", own.mgid()));
        }
        type Getter = fn(&Record) -> u32;
        let fields: [(_, _, Getter); _] = [
            (Record::QKEY, "Q_Key", Record::qkey),
            (Record::TRAFFIC_CLASS, "TClass", |record| record.traffic_class().into()),
            (Record::SL, "SL", |record| record.sl().into()),
            (Record::FLOW_LABEL, "FlowLabel", Record::flow_label),
            (Record::HOP_LIMIT, "HopLimit", |record| record.hop_limit().into()),
        ];
        let mut given = fields.into_iter().filter(|&(component, ..)| query.has(component));
        let (_, name, field) = given.find(|(.., field)| field(&asked) != field(own))?;
        Some(format!(
            "{name} is {:#x}, but group {} has {:#x}",
            field(&asked),
            own.mgid(),
            field(own)
        ))
    }

    /// Why its MTU or rate does not meet a request's selector. As in OpenSM, the selector's
    /// component alone makes it count, and the packet lifetime's never does.
    pub fn unmet_limit(&self, query: &Query<'_>) -> Option<String> {
        let limits =
            limits(&query.mad.record()).into_iter().zip([self.record.mtu(), self.record.rate().0]);
        let mut given = limits.filter(|((selector, ..), _)| query.has(*selector));
        let ((.., limit), own) = given.find(|((.., limit), own)| !limit.admits(*own))?;
        Some(limit.unmet(&format!("group {}", self.record.mgid()), own))
    }
}

/// A record's MTU and rate, each after the components of its selector and its value.
fn limits(record: &Record) -> [(u64, u64, Limit); 2] {
    [
        (
            Record::MTU_SELECTOR,
            Record::MTU,
            Quantity::Mtu.limit(record.mtu_selector(), record.mtu()),
        ),
        (
            Record::RATE_SELECTOR,
            Record::RATE,
            Quantity::Rate.limit(record.rate_selector(), record.rate().0),
        ),
    ]
}

/// The MTU and the rate, if the request gives them in full.
pub(super) fn given_limits(query: &Query<'_>) -> Result<[Option<Limit>; 2], Refusal> {
    let given = limits(&query.mad.record())
        .map(|(selector, value, limit)| query.has(selector | value).then_some(limit));
    given.iter().flatten().try_for_each(|limit| limit.check())?;
    Ok(given)
}

pub(super) fn exactly(record: Record) -> Record {
    record
        .with_mtu_selector(Selector::EXACTLY)
        .with_rate_selector(Selector::EXACTLY)
        .with_lifetime_selector(Selector::EXACTLY)
}

impl Groups {
    pub(super) fn new(permanent: &[Record]) -> Self {
        let mut groups = Self::default();
        for (record, mlid) in permanent.iter().zip(Lid::FIRST_MULTICAST.0..) {
            let record = exactly(record.with_mlid(Lid(mlid)).with_lifetime(LIFETIME));
            groups.insert(Group { record, members: BTreeMap::new(), is_permanent: true });
        }
        groups
    }

    pub(super) fn insert(&mut self, group: Group) {
        self.by_mlid.insert(group.record.mlid(), group.record.mgid());
        self.by_mgid.insert(group.record.mgid(), group);
    }

    /// `wanted` if it is free, or else the lowest that is.
    pub(super) fn free_mlid(&self, wanted: Lid) -> Option<Lid> {
        let all = Lid::FIRST_MULTICAST.0..Lid::FIRST_MULTICAST.0 + MOST_GROUPS;
        let candidates = Some(wanted.0).filter(|mlid| all.contains(mlid)).into_iter().chain(all);
        candidates.map(Lid).find(|mlid| !self.by_mlid.contains_key(mlid))
    }

    /// Changes a group's members. With the last that keeps it alive, the others go too.
    pub(super) fn change(&mut self, mgid: Gid, change: impl FnOnce(&mut BTreeMap<Guid, Member>)) {
        let Some(group) = self.by_mgid.get_mut(&mgid) else { return };
        let was_kept = group.is_kept();
        change(&mut group.members);
        self.changed.insert(group.record.mlid());
        if group.is_kept() && !was_kept {
            self.news.push((TrapNumber::GROUP_CREATED, group.record));
        } else if was_kept && !group.is_kept() {
            self.news.push((TrapNumber::GROUP_DELETED, group.record));
            group.members.clear();
            if !group.is_permanent {
                self.by_mlid.remove(&group.record.mlid());
                self.by_mgid.remove(&mgid);
            }
        }
    }

    pub(super) fn retain_members(&mut self, keep: impl Fn(Guid) -> bool) {
        for mgid in self.by_mgid.keys().copied().collect::<Vec<_>>() {
            self.change(mgid, |members| members.retain(|&guid, _| keep(guid)));
        }
    }

    pub(super) fn take_news(&mut self) -> Vec<(TrapNumber, Record)> {
        std::mem::take(&mut self.news)
    }

    pub(super) fn have_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Each group, with its members and their join states.
    pub fn list(&self) -> Vec<(Record, Vec<(Guid, u8)>)> {
        let members =
            |group: &Group| group.members.iter().map(|(&guid, m)| (guid, m.state)).collect();
        self.by_mgid.values().map(|group| (group.record, members(group))).collect()
    }

    pub fn mark_all_changed(&mut self) {
        self.changed.extend(self.by_mlid.keys());
    }

    pub fn take_changed(&mut self) -> BTreeSet<Lid> {
        std::mem::take(&mut self.changed)
    }

    /// Each member, and whether it receives.
    pub fn members(&self, mlid: Lid) -> impl Iterator<Item = (Guid, bool)> {
        let group = self.by_mlid.get(&mlid).and_then(|mgid| self.by_mgid.get(mgid));
        let members = group.into_iter().flat_map(|group| &group.members);
        members.map(|(&guid, member)| (guid, member.state & RECEIVING != 0))
    }

    /// A trusted request gets a record for each member; any other, one for each group.
    pub(super) fn find(&self, query: &Query<'_>) -> Result<Table, Refusal> {
        given_limits(query)?;
        let (asked, mut table): (Record, _) = (query.mad.record(), Table::default());
        for group in self.by_mgid.values() {
            let own = group.record;
            if query.has(Record::MGID) && asked.mgid() != own.mgid()
                || query.has(Record::MLID) && asked.mlid() != own.mlid()
                || query.has(Record::PROXY_JOIN) && asked.proxy_join() != own.proxy_join()
                || query.has(Record::SCOPE) && asked.scope() != own.scope()
                || !query.requester.is_in_partition(own.pkey())
            {
                continue;
            } else if let Some(why) = group.mismatch(query).or_else(|| group.unmet_limit(query)) {
                table.explain(|| why);
                continue;
            }
            let mut add = |port: Guid, Member { state, by_proxy }| {
                let port = Gid::new(Gid::DEFAULT_PREFIX, port);
                if query.has(Record::JOIN_STATE) && asked.join_state() != state {
                    Ok(())
                } else if query.is_trusted() {
                    table.push(
                        &own.with_port_gid(port).with_join_state(state).with_proxy_join(by_proxy),
                    )
                } else {
                    table.push(
                        &own.with_port_gid(Gid::default())
                            .with_join_state(0)
                            .with_proxy_join(false),
                    )
                }
            };
            if query.has(Record::PORT_GID) {
                let guid = asked.port_gid().guid();
                group.members.get(&guid).map_or(Ok(()), |&member| add(guid, member))?;
            } else if query.is_trusted() {
                group.members.iter().try_for_each(|(&guid, &member)| add(guid, member))?;
            } else {
                add(Guid(0), Member { state: own.join_state(), by_proxy: false })?;
            }
        }
        Ok(table)
    }
}
