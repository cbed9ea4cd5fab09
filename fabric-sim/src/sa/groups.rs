//! Multicast groups and their members, and queries about them (IBA 15.2.5.17).

use std::collections::{BTreeMap, BTreeSet};

use ib_protocol::mad::TrapNumber;
use ib_protocol::mad::sa::{JoinState, McMemberRecord as Record, Selector};
use ib_protocol::{Gid, Guid, Lid, PKey};

use super::limits::{Limit, Quantity};
use super::query::{Query, Refusal, Table};
use crate::network::MAX_GROUPS;
use crate::subnet::LIFETIME;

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
    is_permanent: bool,
    /// How many of its members keep it alive.
    keepers: usize,
}

#[derive(Default)]
pub(crate) struct Groups {
    pub(super) by_mgid: BTreeMap<Gid, Group>,
    by_mlid: BTreeMap<Lid, Gid>,
    /// So many MLIDs from the first are known to be in use.
    mlids_in_use: u16,
    /// The memberships that the trees do not show yet.
    changed: BTreeSet<(Lid, Guid)>,
    pub(super) news: Vec<(TrapNumber, Record)>,
    /// The number in the last MGID that the SA gave.
    pub(super) last_assigned: u32,
}

impl Group {
    pub fn new(record: Record) -> Self {
        let (record, members) = (exactly(record), BTreeMap::new());
        Self { record, members, is_permanent: false, keepers: 0 }
    }

    fn permanent(record: &Record, mlid: Lid) -> Self {
        Self { is_permanent: true, ..Self::new(record.with_mlid(mlid).with_lifetime(LIFETIME)) }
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
        let (a, b) = (field(&asked), field(own));
        Some(format!("{name} is {a:#x}, but group {} has {b:#x}", own.mgid()))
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

/// A group's record, less what it has from the port that created it.
fn settings(record: Record) -> Record {
    record.with_port_gid(Gid::default()).with_join_state(0).with_proxy_join(false)
}

/// A record's MTU and rate, each after the components of its selector and its value.
fn limits(record: &Record) -> [(u64, u64, Limit); 2] {
    let mtu = Quantity::Mtu.limit(record.mtu_selector(), record.mtu());
    let rate = Quantity::Rate.limit(record.rate_selector(), record.rate().0);
    [(Record::MTU_SELECTOR, Record::MTU, mtu), (Record::RATE_SELECTOR, Record::RATE, rate)]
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
            groups.insert(Group::permanent(record, Lid(mlid)));
        }
        groups
    }

    /// Takes the groups of a new partition file. One that it no longer gives lasts as long as its
    /// members do, and one that it gives other settings starts afresh. Returns the members that
    /// those have lost, and the groups for which there is no MLID.
    pub fn set_permanent(&mut self, permanent: &[Record]) -> (Vec<Guid>, Vec<Gid>) {
        let wanted = BTreeMap::from_iter(permanent.iter().map(|record| (record.mgid(), record)));
        let (mut ending, mut evicted, mut homeless) = (Vec::new(), Vec::new(), Vec::new());
        for (mgid, group) in &mut self.by_mgid {
            let mlid = group.record.mlid();
            group.is_permanent = wanted.contains_key(mgid);
            match wanted.get(mgid).map(|record| Group::permanent(record, mlid)) {
                Some(new) if settings(new.record) == settings(group.record) => {}
                Some(_) => {
                    evicted.extend(group.members.keys());
                    ending.push(*mgid);
                }
                None if group.keepers == 0 => ending.push(*mgid),
                None => {}
            }
        }
        ending.into_iter().for_each(|mgid| self.remove(mgid));
        for record in permanent {
            if !self.by_mgid.contains_key(&record.mgid()) {
                match self.free_mlid(Lid(0)) {
                    Some(mlid) => self.insert(Group::permanent(record, mlid)),
                    None => homeless.push(record.mgid()),
                }
            }
        }
        (evicted, homeless)
    }

    fn remove(&mut self, mgid: Gid) {
        let Some(group) = self.by_mgid.remove(&mgid) else { return };
        let mlid = group.record.mlid();
        if group.keepers != 0 {
            self.news.push((TrapNumber::GROUP_DELETED, group.record));
        }
        self.changed.extend(group.members.keys().map(|&port| (mlid, port)));
        self.by_mlid.remove(&mlid);
        self.mlids_in_use = self.mlids_in_use.min(mlid.0 - Lid::FIRST_MULTICAST.0);
    }

    pub(super) fn insert(&mut self, group: Group) {
        self.by_mlid.insert(group.record.mlid(), group.record.mgid());
        self.by_mgid.insert(group.record.mgid(), group);
    }

    /// `wanted` if it is free, or else the lowest that is.
    pub(super) fn free_mlid(&mut self, wanted: Lid) -> Option<Lid> {
        let nth = |index| Lid(Lid::FIRST_MULTICAST.0 + index);
        while self.by_mlid.contains_key(&nth(self.mlids_in_use)) {
            self.mlids_in_use += 1;
        }
        [wanted, nth(self.mlids_in_use)].into_iter().find(|mlid| {
            (nth(0)..nth(MAX_GROUPS)).contains(mlid) && !self.by_mlid.contains_key(mlid)
        })
    }

    /// Sets or ends a membership. With the last that keeps a group alive, the others go too.
    pub(super) fn change(&mut self, mgid: Gid, port: Guid, new: Option<Member>) {
        let Some(group) = self.by_mgid.get_mut(&mgid) else { return };
        let (mlid, was_kept) = (group.record.mlid(), group.keepers != 0);
        let old = match new {
            Some(member) => group.members.insert(port, member),
            None => group.members.remove(&port),
        };
        let keeps = |member: Option<Member>| member.is_some_and(|it| it.state & KEEPING != 0);
        group.keepers = group.keepers + usize::from(keeps(new)) - usize::from(keeps(old));
        self.changed.insert((mlid, port));
        if group.keepers != 0 && !was_kept {
            self.news.push((TrapNumber::GROUP_CREATED, group.record));
        } else if group.keepers == 0 && was_kept {
            self.news.push((TrapNumber::GROUP_DELETED, group.record));
            self.changed
                .extend(std::mem::take(&mut group.members).keys().map(|&port| (mlid, port)));
            if !group.is_permanent {
                self.remove(mgid);
            }
        }
    }

    /// `keep` is given each member, and its group's P_Key.
    pub fn retain_members(&mut self, keep: impl Fn(Guid, PKey) -> bool) {
        let all = self.by_mgid.iter().flat_map(|(&mgid, group)| {
            group.members.keys().map(move |&port| (mgid, port, group.record.pkey()))
        });
        for (mgid, port, _) in Vec::from_iter(all.filter(|&(_, port, pkey)| !keep(port, pkey))) {
            self.change(mgid, port, None);
        }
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

    pub fn take_changed(&mut self) -> BTreeSet<(Lid, Guid)> {
        std::mem::take(&mut self.changed)
    }

    /// The MLIDs of all groups, and of those that have ended since the trees were last changed.
    pub fn take_mlids(&mut self) -> BTreeSet<Lid> {
        let changed = self.take_changed().into_iter().map(|(mlid, _)| mlid);
        changed.chain(self.by_mlid.keys().copied()).collect()
    }

    fn with_mlid(&self, mlid: Lid) -> Option<&Group> {
        self.by_mgid.get(self.by_mlid.get(&mlid)?)
    }

    /// Each member, and whether it receives.
    pub fn members(&self, mlid: Lid) -> impl Iterator<Item = (Guid, bool)> {
        let members = self.with_mlid(mlid).into_iter().flat_map(|group| &group.members);
        members.map(|(&guid, member)| (guid, member.state & RECEIVING != 0))
    }

    /// Whether a port receives, if it is a member.
    pub fn receives(&self, mlid: Lid, port: Guid) -> Option<bool> {
        Some(self.with_mlid(mlid)?.members.get(&port)?.state & RECEIVING != 0)
    }

    /// A trusted request gets a record for each member; any other, one for each group.
    pub(super) fn find(&self, query: &Query<'_>) -> Result<Table, Refusal> {
        given_limits(query)?;
        let (asked, mut table): (Record, _) = (query.mad.record(), Table::default());
        let mgids = match query.has(Record::MGID) {
            true => asked.mgid()..=asked.mgid(),
            false => Gid([0; 16])..=Gid([0xff; 16]),
        };
        for (_, group) in self.by_mgid.range(mgids) {
            let own = group.record;
            if query.has(Record::MLID) && asked.mlid() != own.mlid()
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
                if query.has(Record::JOIN_STATE) && asked.join_state() != state {
                    return Ok(());
                }
                let (port, state, by_proxy) = match query.is_trusted() {
                    true => (Gid::new(Gid::DEFAULT_PREFIX, port), state, by_proxy),
                    false => (Gid::default(), 0, false),
                };
                table
                    .push(&own.with_port_gid(port).with_join_state(state).with_proxy_join(by_proxy))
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
