//! PathRecord (IBA 15.2.5.16), found by walking the tables that the SM has programmed.

use std::ops::Range;

use ib_protocol::mad::sa::{PathRecord as Record, Rate, Selector};
use ib_protocol::{Gid, Lid, PKey};

use super::groups::{Group, Groups};
use super::limits::{Limit, Quantity};
use super::query::{Query, Refusal, Table, refuse};
use crate::mgid::{self, LINK_LOCAL};
use crate::partitions::opensm_order;
use crate::subnet::{LIFETIME, Place, Station, Subnet};

/// The most pairs of LIDs that one request may ask about: all those of 512 ports.
pub(super) const MAX_PAIRS: usize = 1 << 18;
/// OpenSM's rank for a path that crosses over between two ports' ranges of LIDs.
const CROSSED_PREFERENCE: u8 = 2;

/// One end of a path: a station, and those of its LIDs that may be used.
pub(super) type End = (usize, Range<u16>);

pub(super) fn find(query: &Query<'_>, groups: &Groups) -> Result<Table, Refusal> {
    let (asked, mut table): (Record, _) = (query.mad.record(), Table::default());
    check(query)?;
    if query.has(Record::DGID) && asked.dgid().is_multicast() {
        let dgid = asked.dgid();
        let group = groups.by_mgid.get(&dgid).ok_or_else(|| format!("DGID {dgid} is no group's"));
        match group.and_then(|group| to_group(query, group)) {
            Ok(record) => table.push(&record)?,
            Err(why) => table.explain(|| why),
        }
        return Ok(table);
    }
    let source = Name::new(query, 'S', (Record::SGID, asked.sgid()), (Record::SLID, asked.slid()));
    let destination =
        Name::new(query, 'D', (Record::DGID, asked.dgid()), (Record::DLID, asked.dlid()));
    let (sources, destinations) = match source.and_then(|source| Ok((source, destination?))) {
        Ok((source, destination)) => (source.ends(query.subnet)?, destination.ends(query.subnet)?),
        Err(why) => {
            table.explain(|| why);
            return Ok(table);
        }
    };
    let mut budget = MAX_PAIRS;
    let wanted = match query.has(Record::PATHS) {
        _ if query.is_get() => 1,
        true => asked.paths().into(),
        false => usize::MAX,
    };
    for destination in &destinations {
        for source in &sources {
            between(query, [source, destination], wanted, &mut table, &mut budget)?;
            if query.is_get() && table.len() != 0 {
                return Ok(table);
            }
        }
    }
    Ok(table)
}

pub(super) fn check(query: &Query<'_>) -> Result<(), Refusal> {
    limits(query).iter().flatten().try_for_each(|limit| limit.check())?;
    if query.has(Record::SERVICE_ID_HIGH) != query.has(Record::SERVICE_ID_LOW) {
        return refuse!(
            SA_INSUFFICIENT_COMPONENTS,
            "the component mask has only half of ServiceID"
        );
    }
    Ok(())
}

/// What a request says of one end.
struct Name {
    side: char,
    by_gid: Option<usize>,
    by_lid: Option<(usize, Lid)>,
}

impl Name {
    fn new(
        query: &Query<'_>,
        side: char,
        gid: (u64, Gid),
        lid: (u64, Lid),
    ) -> Result<Self, String> {
        let by_gid = query.has(gid.0).then_some(gid.1).map(|gid| {
            query.subnet.with_gid(gid).ok_or_else(|| format!("{side}GID {gid} is no port's"))
        });
        let by_lid = query.has(lid.0).then_some(lid.1).map(|lid| {
            let station = query.subnet.with_lid(lid).map(|station| (station, lid));
            station.ok_or_else(|| format!("{side}LID {lid} is no port's"))
        });
        Ok(Self { side, by_gid: by_gid.transpose()?, by_lid: by_lid.transpose()? })
    }

    fn ends(self, subnet: &Subnet) -> Result<Vec<End>, Refusal> {
        let whole = |station: usize| (station, subnet.stations[station].lids());
        match (self.by_gid, self.by_lid) {
            (Some(one), Some((other, _))) if one != other => {
                refuse!("{0}GID and {0}LID name different ports", self.side)
            }
            (_, Some((station, lid))) => Ok(vec![(station, lid.0..lid.0 + 1)]),
            (Some(station), None) => Ok(vec![whole(station)]),
            (None, None) => Ok((0..subnet.stations.len()).map(whole).collect()),
        }
    }
}

/// The MTU, rate and packet lifetime, if the request gives them in full.
fn limits(query: &Query<'_>) -> [Option<Limit>; 3] {
    let asked: Record = query.mad.record();
    let mtu = Quantity::Mtu.limit(asked.mtu_selector(), asked.mtu());
    let rate = Quantity::Rate.limit(asked.rate_selector(), asked.rate().0);
    let lifetime = Quantity::Lifetime.limit(asked.lifetime_selector(), asked.lifetime());
    [
        (Record::MTU_SELECTOR | Record::MTU, mtu),
        (Record::RATE_SELECTOR | Record::RATE, rate),
        (Record::LIFETIME_SELECTOR | Record::LIFETIME, lifetime),
    ]
    .map(|(components, limit)| query.has(components).then_some(limit))
}

/// Adds up to `wanted` paths, and takes each pair of LIDs that it tries from `budget`.
pub(super) fn between(
    query: &Query<'_>,
    [source, destination]: [&End; 2],
    mut wanted: usize,
    table: &mut Table,
    budget: &mut usize,
) -> Result<(), Refusal> {
    let (from, to) = (&query.subnet.stations[source.0], &query.subnet.stations[destination.0]);
    let ends = Record::default().with_sgid(from.gid()).with_dgid(to.gid());
    let (slids, dlids) = (&source.1, &destination.1);
    let straight = slids.clone().zip(dlids.clone()).map(|(slid, dlid)| (slid, dlid, 0));
    let all = slids
        .clone()
        .flat_map(|slid| dlids.clone().map(move |dlid| (slid, dlid, CROSSED_PREFERENCE)));
    let crossed = all.filter(|(slid, dlid, _)| slid - slids.start != dlid - dlids.start);
    for (slid, dlid, preference) in straight.chain(crossed) {
        if *budget == 0 {
            return refuse!(SA_NO_RESOURCES, "it asks about more than {MAX_PAIRS} pairs of LIDs");
        }
        *budget -= 1;
        if wanted == 0 {
            table.explain(|| "NumbPath is 0".into());
            break;
        }
        let record = ends.with_slid(Lid(slid)).with_dlid(Lid(dlid)).with_preference(preference);
        if let Some(record) = path(query, record, [source.0, destination.0], table) {
            table.push(&record)?;
            wanted -= 1;
        }
    }
    Ok(())
}

/// Fills in a record that has its addresses, or tells the table why it cannot.
fn path(query: &Query<'_>, record: Record, ends: [usize; 2], table: &mut Table) -> Option<Record> {
    let (subnet, asked): (_, Record) = (query.subnet, query.mad.record());
    let [from, to] = ends.map(|end| &subnet.stations[end]);
    let mut none = |why: &dyn Fn() -> String| {
        table.explain(why);
        None
    };
    if let Some(hidden) = [from, to].into_iter().find(|end| !query.requester.sees(end)) {
        return none(&|| format!("it shares no P_Key with {}", hidden.name()));
    }
    let is_raw = query.has(Record::RAW) && asked.raw();
    let Some(pkey) = pkey(query, from, to, is_raw) else {
        let which = || match query.has(Record::PKEY) {
            true => format!("the P_Key {}", asked.pkey()),
            false => "a P_Key".into(),
        };
        return none(&|| format!("{} and {} do not share {}", from.name(), to.name(), which()));
    };
    let Some((mtu, rate)) = walk(subnet, ends[0], ends[1], record.dlid()) else {
        return none(&|| format!("no route leads from {} to DLID {}", from.name(), record.dlid()));
    };
    let lifetime = if ends[0] == ends[1] { 0 } else { LIFETIME };
    let [mtu, rate, lifetime] = match narrow(query, [mtu, rate.0, lifetime]) {
        Ok(values) => values,
        Err((limit, most)) => return none(&|| limit.unmet("the path", most)),
    };
    let back = walk(subnet, ends[1], ends[0], record.slid());
    let reversible = back.is_some_and(|(mtu, rate)| narrow(query, [mtu, rate.0, lifetime]).is_ok());
    if query.has(Record::REVERSIBLE) && asked.reversible() && !reversible {
        return none(&|| "Reversible is set, but the way back does not meet the request".into());
    }
    let record = record.with_pkey(pkey).with_reversible(reversible);
    let record = record.with_sl(if query.has(Record::SL) { asked.sl() } else { 0 });
    Some(with_exactly(record, mtu, Rate(rate), lifetime))
}

fn with_exactly(record: Record, mtu: u8, rate: Rate, lifetime: u8) -> Record {
    let record = record.with_mtu_selector(Selector::EXACTLY).with_mtu(mtu);
    let record = record.with_rate_selector(Selector::EXACTLY).with_rate(rate);
    record.with_lifetime_selector(Selector::EXACTLY).with_lifetime(lifetime)
}

fn pkey(query: &Query<'_>, from: &Station, to: &Station, is_raw: bool) -> Option<PKey> {
    let (asked, mut shared) = (query.mad.record::<Record>().pkey(), from.keys_shared_with(to));
    if is_raw {
        from.sees(to).then_some(PKey(0))
    } else if query.has(Record::PKEY) {
        shared.any(|key| key.partition() == asked.partition()).then_some(asked)
    } else {
        shared.min_by_key(|&key| opensm_order(key))
    }
}

/// Lowers a path's MTU, rate and packet lifetime to what the request allows.
fn narrow(query: &Query<'_>, mut values: [u8; 3]) -> Result<[u8; 3], (Limit, u8)> {
    for (limit, value) in limits(query).into_iter().zip(&mut values) {
        let Some(limit) = limit else { continue };
        // OpenSM gives no path at exactly a rate that is slower than the path's own.
        let is_refused = limit.quantity == Quantity::Rate
            && limit.selector == Selector::EXACTLY
            && !limit.admits(*value);
        *value = limit.best_up_to(*value).filter(|_| !is_refused).ok_or((limit, *value))?;
    }
    Ok(values)
}

/// The smallest MTU and the slowest rate of the ports on the way.
fn walk(subnet: &Subnet, from: usize, to: usize, dlid: Lid) -> Option<(u8, Rate)> {
    let (mut mtu, mut mbps) = (u8::MAX, u32::MAX);
    let mut pass = |place: Place| {
        let port = subnet.port(place);
        (mtu, mbps) = (mtu.min(port.info.mtu_cap()), mbps.min(port.mbps()));
        port.peer
    };
    let end_of = |station: usize| Place { station, port: subnet.stations[station].end_number() };
    pass(end_of(from));
    pass(end_of(to));
    let mut at = from;
    for _ in 0..=u8::MAX {
        let station = &subnet.stations[at];
        let port = match station.is_switch() {
            _ if at == to => return Some((mtu, Rate::at_most(mbps)?)),
            true => {
                Some(subnet.tables[at].route(dlid)).filter(|&port| port <= station.node.ports())?
            }
            false => (at == from).then(|| station.end_number())?,
        };
        let next = pass(Place { station: at, port })?;
        pass(next);
        at = next.station;
    }
    None
}

fn to_group(query: &Query<'_>, group: &Group) -> Result<Record, String> {
    let (asked, own): (Record, _) = (query.mad.record(), &group.record);
    let source = query.subnet.station_with_lid(asked.slid()).map(Station::guid);
    let is_member = |guid| group.members.contains_key(&guid);
    let checks = [
        (Record::DLID, "DLID", asked.dlid() == own.mlid()),
        (Record::SGID, "SGID, which is no member's,", is_member(asked.sgid().guid())),
        (Record::SLID, "SLID, which is no member's,", source.is_some_and(is_member)),
        (Record::PKEY, "P_Key", asked.pkey() == own.pkey()),
        (Record::SL, "SL", asked.sl() == own.sl()),
        (Record::PATHS, "NumbPath", query.is_get() || asked.paths() != 0),
        (Record::FLOW_LABEL, "FlowLabel", asked.flow_label() == own.flow_label()),
        (Record::HOP_LIMIT, "HopLimit", asked.hop_limit() == own.hop_limit()),
        (Record::TRAFFIC_CLASS, "TClass", asked.traffic_class() == own.traffic_class()),
    ];
    if let Some((_, field, _)) =
        checks.iter().find(|&&(component, _, holds)| query.has(component) && !holds)
    {
        return Err(format!("{field} does not fit group {}", own.mgid()));
    }
    let is_local = mgid::scope(own.mgid()) == LINK_LOCAL;
    let record = asked
        .with_dlid(own.mlid())
        .with_raw(false)
        .with_reserved(0)
        .with_flow_label(own.flow_label())
        .with_hop_limit(if is_local { own.hop_limit() } else { u8::MAX })
        .with_traffic_class(own.traffic_class())
        .with_reversible(false)
        .with_paths(1)
        .with_pkey(own.pkey())
        .with_qos_class(0)
        .with_sl(own.sl());
    Ok(with_exactly(record, own.mtu(), own.rate(), own.lifetime()))
}
