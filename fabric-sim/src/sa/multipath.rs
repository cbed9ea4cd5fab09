//! MultiPathRecord (IBA 15.2.5.20): PathRecords between several sources and destinations.

use ib_protocol::Gid;
use ib_protocol::layout::Layout;
use ib_protocol::mad::Status;
use ib_protocol::mad::sa::{MultiPathRecord as Record, PathRecord};

use super::paths::{self, End, MAX_PAIRS};
use super::query::{Query, Refusal, Table, refuse};

/// The most that NumbPath can ask for, and the answer's size without it.
const MAX_PATHS: usize = 127;

pub(super) fn find(query: &Query<'_>) -> Result<Table, Refusal> {
    let Some(asked) = Record::read(query.segments) else {
        return refuse!("it must come by RMPP");
    };
    let counts = Record::SGID_COUNT | Record::DGID_COUNT;
    query.require::<Record>(counts, Status::SA_INSUFFICIENT_COMPONENTS)?;
    let (record, components) = as_path_record(query, &asked);
    let request = query.mad.with_record(&record).with_components(components);
    let query = &Query { mad: &request, ..*query };
    paths::check(query)?;

    let (sources, destinations) =
        (usize::from(asked.sgid_count()), usize::from(asked.dgid_count()));
    let gids = query.segments[Record::SIZE..].as_chunks().0;
    let Some(gids) = gids.get(..sources + destinations) else {
        return refuse!("it holds fewer GIDs than SGIDCount and DGIDCount say");
    };
    let ends: Vec<_> = gids.iter().map(|&gid| end(query, Gid(gid))).collect::<Result<_, _>>()?;
    let wanted = if query.has(PathRecord::PATHS) { asked.paths().into() } else { MAX_PATHS };
    match ends.split_at(sources) {
        ([], _) | (_, []) => refuse!("SGIDCount or DGIDCount is 0"),
        ([a, b], [c, d]) if asked.paths() == 2 => {
            let straight = primary_and_alternate(query, [a, c], [b, d])?;
            let crossed = primary_and_alternate(query, [a, d], [b, c])?;
            Ok(if crossed.len() > straight.len() { crossed } else { straight })
        }
        (sources, destinations) => {
            let (mut table, mut budget) = (Table::default(), MAX_PAIRS);
            let pairs =
                sources.iter().flat_map(|from| destinations.iter().map(move |to| [from, to]));
            for pair in pairs {
                paths::between(query, pair, wanted - table.len(), &mut table, &mut budget)?;
                if table.len() == wanted {
                    break;
                }
            }
            Ok(table)
        }
    }
}

/// Two paths for migration. The second takes its ports' next LIDs, which are routed another way.
fn primary_and_alternate(
    query: &Query<'_>,
    primary: [&End; 2],
    alternate: [&End; 2],
) -> Result<Table, Refusal> {
    let (mut table, mut budget) = (Table::default(), MAX_PAIRS);
    let [from, to] = alternate
        .map(|(station, lids)| (*station, lids.start + u16::from(lids.len() > 1)..lids.end));
    for pair in [primary, [&from, &to]] {
        paths::between(query, pair, 1, &mut table, &mut budget)?;
    }
    Ok(table)
}

fn end(query: &Query<'_>, gid: Gid) -> Result<End, Refusal> {
    match query.subnet.with_gid(gid) {
        Some(station) => Ok((station, query.subnet.stations[station].lids())),
        None => refuse!(SA_INVALID_GID, "the GID {gid} is no port's"),
    }
}

/// What the request asks of each path, as a PathRecord and its components.
fn as_path_record(query: &Query<'_>, asked: &Record) -> (PathRecord, u64) {
    let record = PathRecord::default()
        .with_raw(asked.raw())
        .with_reversible(asked.reversible())
        .with_pkey(asked.pkey())
        .with_sl(asked.sl())
        .with_mtu_selector(asked.mtu_selector())
        .with_mtu(asked.mtu())
        .with_rate_selector(asked.rate_selector())
        .with_rate(asked.rate())
        .with_lifetime_selector(asked.lifetime_selector())
        .with_lifetime(asked.lifetime());
    let components = [
        (Record::RAW, PathRecord::RAW),
        (Record::REVERSIBLE, PathRecord::REVERSIBLE),
        (Record::PATHS, PathRecord::PATHS),
        (Record::PKEY, PathRecord::PKEY),
        (Record::SL, PathRecord::SL),
        (Record::MTU_SELECTOR, PathRecord::MTU_SELECTOR),
        (Record::MTU, PathRecord::MTU),
        (Record::RATE_SELECTOR, PathRecord::RATE_SELECTOR),
        (Record::RATE, PathRecord::RATE),
        (Record::LIFETIME_SELECTOR, PathRecord::LIFETIME_SELECTOR),
        (Record::LIFETIME, PathRecord::LIFETIME),
        (Record::SERVICE_ID_HIGH, PathRecord::SERVICE_ID_HIGH),
        (Record::SERVICE_ID_LOW, PathRecord::SERVICE_ID_LOW),
    ];
    (record, components.iter().filter(|(own, _)| query.has(*own)).map(|(_, path)| path).sum())
}
