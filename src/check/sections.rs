//! A check's report as tables, for the terminal and for the web page.

use fabric_sim::check::{FailureOutcome, PairBlock, Removal, Report};
use fabric_sim::hostlist;
use ib_protocol::text::{align, printable};

/// How many rows of a list the terminal gets.
const ROWS_AS_TEXT: usize = 10;
const MAX_LIST_CHARS: usize = 60;

pub struct Section {
    pub title: String,
    pub heading: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
    /// How many rows are left out.
    pub more: usize,
}

/// Makes a row of anything that can be shown.
macro_rules! row {
    ($($cell:expr),+) => { vec![$(printable(&$cell.to_string())),+] };
}

pub fn to_text(report: &Report) -> String {
    let mut text = align(summary(report));
    for Section { title, heading, rows, more } in sections(report, ROWS_AS_TEXT) {
        let heading = heading.iter().map(|word| word.to_uppercase()).collect();
        text += &format!("\n{title}\n{}", align([heading].into_iter().chain(rows).collect()));
        if more > 0 {
            text += &format!("and {more} more\n");
        }
    }
    let notes =
        String::from_iter(report.notes.iter().map(|it| format!("Note: {}\n", printable(it))));
    if notes.is_empty() { text } else { format!("{text}\n{notes}") }
}

fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

fn percent(share: Option<f64>) -> String {
    share.map_or("-".to_owned(), |share| format!("{:.0}%", 100.0 * share))
}

fn join(items: impl Iterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.map(|item| item.to_string())).join(", ")
}

/// A label and a value in each row.
pub fn summary(report: &Report) -> Vec<Vec<String>> {
    let without = report.without.as_ref();
    let was = |show: &dyn Fn(&Removal) -> String| {
        without.map(|removal| format!(" (was {})", show(removal))).unwrap_or_default()
    };
    let mut fabric = count(report.host_ports, "host port", "host ports");
    if report.subnets > 1 {
        fabric += &format!(" in {} subnets", report.subnets);
    }
    let mut rows =
        vec![row!("Fabric", fabric + ", " + count(report.switches, "switch", "switches").as_str())];
    rows.extend(
        report.routing.iter().map(|name| row!("Routing", format!("{name}, by the built-in SM"))),
    );
    rows.extend(without.map(|removal| row!("Without", removal.removed.join(", "))));
    rows.extend(report.rerouting.as_deref().map(|name| match name {
        "mend" => row!(
            "Rerouting",
            "routes that still arrive are kept, and broken ones take a shortest way"
        ),
        _ => row!("Rerouting", format!("{name} from scratch, as the built-in SM does")),
    }));
    if let Some(Removal { hit_pairs, moved_pairs, cut_pairs, .. }) = without {
        rows.push(row!("Pairs", format!("{hit_pairs} hit, {moved_pairs} moved, {cut_pairs} cut")));
    }
    rows.push(row!(
        "Unreachable pairs",
        format!("{} of {}", report.unreachable_pairs, report.pairs)
    ));
    rows.push(match report.looping_routes {
        0 => row!("Forwarding loops", "none"),
        routes => row!("Forwarding loops", format!("{routes} routes go round one")),
    });
    let loops = match report.credit_loops.len() {
        0 => "none".to_owned(),
        loops => format!("at least {loops}"),
    };
    let is_mended = without.is_some() && report.rerouting.as_deref() == Some("mend");
    let among = if is_mended { " among the routes that are kept" } else { "" };
    rows.push(row!("Credit loops", loops + among));
    if report.sls.iter().any(|&sl| sl != 0) {
        rows.push(row!("SLs", join(report.sls.iter())));
    }
    if !report.hops.is_empty() {
        let hops = report.hops.iter().map(|it| format!("{}: {}", it.links, it.routes));
        rows.push(row!("Routes by hops", join(hops)));
    }
    if !report.links.is_empty() {
        let (most, host) = (report.max_routes_per_link, report.routes_per_host_link);
        let before = was(&|it| it.max_routes_per_link_before.to_string());
        rows.push(row!(
            "Most routes on a link",
            format!("{most}{before}; a host's link has {host}")
        ));
        let before = was(&|it| format!("{:.2}", it.max_load_before));
        rows.push(row!("Highest load", format!("{:.2}{before}", report.max_load)));
        rows.push(row!("Oversubscribed links", report.oversubscribed_links));
    }
    let before = was(&|it| percent(it.effective_bisection_before));
    rows.push(row!("Effective bisection", percent(report.effective_bisection) + before.as_str()));
    rows.push(row!("Degraded links", report.degraded_links.len()));
    let trees = &report.multicast_trees;
    let broken = trees.iter().filter(|tree| tree.has_loop || !tree.cut_members.is_empty()).count();
    rows.push(match trees.len() {
        0 if !report.has_multicast_tables => row!("Multicast trees", "none in these dumps"),
        0 => row!("Multicast trees", "none"),
        trees => row!("Multicast trees", format!("{trees}, of which {broken} broken")),
    });
    rows
}

fn hosts(names: &[String]) -> String {
    let list = hostlist::fold(names);
    match list.char_indices().nth(MAX_LIST_CHARS) {
        Some((end, _)) => format!("{}… ({} in all)", &list[..end], names.len()),
        None => list,
    }
}

fn section<T>(
    (title, heading): (&str, &'static [&'static str]),
    items: &[T],
    most: usize,
    row: impl Fn(&T) -> Vec<String>,
) -> Section {
    let rows = items.iter().take(most).map(row).collect();
    Section { title: title.to_owned(), heading, rows, more: items.len().saturating_sub(most) }
}

/// The lists that are not empty, each with `most` rows at most.
pub fn sections(report: &Report, most: usize) -> Vec<Section> {
    let pairs = |title: &str, blocks: &[PairBlock]| {
        section((title, &["Pairs", "From", "To"]), blocks, most, |block| {
            row!(block.pairs, hosts(&block.from), hosts(&block.to))
        })
    };
    let mut all = Vec::new();
    if let Some(removal) = &report.without {
        all.extend([pairs("Cut pairs", &removal.cut), pairs("Moved pairs", &removal.moved)]);
    }
    if report.without.as_ref().is_none_or(|it| it.cut_pairs != report.unreachable_pairs) {
        all.push(pairs("Unreachable pairs", &report.unreachable));
    }
    all.push(section(("Broken routes", &["Routes", "Cause"]), &report.causes, most, |it| {
        row!(it.routes, it.cause)
    }));
    let loops = &report.forwarding_loops;
    all.push(section(("Forwarding loops", &["To", "LID", "Round"]), loops, most, |it| {
        row!(it.to, it.lid, it.ports.join(" → "))
    }));
    for (cycle, number) in report.credit_loops.iter().take(most / ROWS_AS_TEXT).zip(1..) {
        let title = format!(
            "Credit loop {number}: each link waits for the next, and the last for the first"
        );
        let heading = &["From", "To", "VL", "By the route to", "LID", "SL"];
        all.push(section((&title, heading), cycle, usize::MAX, |it| {
            row!(format!("{}:{}", it.node, it.port), it.peer, it.vl, it.to, it.lid, it.sl)
        }));
    }
    if let Some(failures) = &report.failures {
        all.push(failure_section(failures, 2 * most));
    }
    let heading = &["From", "To", "Rate", "Routes", "Load"];
    let busiest = &report.links[..report.links.len().min(most / 2)];
    all.push(section(("Busiest links", heading), busiest, most, |it| {
        let ends = [(&it.node, it.port), (&it.peer, it.peer_port)];
        let [from, to] = ends.map(|(node, port)| format!("{node}:{port}"));
        row!(from, to, it.rate, it.routes, format!("{:.2}", it.load))
    }));
    let heading = &["Port", "Peer", "Rate", "Could be"];
    all.push(section(("Degraded links", heading), &report.degraded_links, most, |it| {
        let ends = [(&it.node, it.port), (&it.peer, it.peer_port)];
        let [port, peer] = ends.map(|(node, port)| format!("{node}:{port}"));
        row!(port, peer, it.rate.as_deref().unwrap_or("down"), it.could_be)
    }));
    let heading = &["MLID", "Switches", "Members", "Loop", "Cut off"];
    all.push(section(("Multicast trees", heading), &report.multicast_trees, most, |it| {
        let cut = if it.cut_members.is_empty() { "-".to_owned() } else { hosts(&it.cut_members) };
        row!(format!("{:#x}", it.mlid), it.switches, it.members, yes_or_no(Some(it.has_loop)), cut)
    }));
    all.retain(|section| !section.rows.is_empty());
    all
}

fn yes_or_no(truth: Option<bool>) -> &'static str {
    truth.map_or("-", |truth| if truth { "yes" } else { "no" })
}

/// Failures of one kind that cut as many pairs share a row, which shows the worst of them.
fn failure_section(failures: &[FailureOutcome], most: usize) -> Section {
    let mut alike: Vec<(&FailureOutcome, usize)> = Vec::new();
    let mut places = std::collections::HashMap::new();
    for failure in failures {
        // The loads tell apart those that cut nothing.
        let load = (failure.cut_pairs == 0).then_some(failure.max_load.to_bits());
        let key = (&failure.kind, failure.cut_pairs, failure.credit_loop, load);
        let place = *places.entry(key).or_insert(alike.len());
        match alike.get_mut(place) {
            Some((_, others)) => *others += 1,
            None => alike.push((failure, 0)),
        }
    }
    let heading = &[
        "Kind",
        "Failure",
        "Cut",
        "Hit",
        "Moved",
        "Highest load",
        "Credit loop",
        "Others like it",
    ];
    section(("Single failures, worst first", heading), &alike, most, |(it, others)| {
        let name =
            it.peer.as_ref().map_or(it.name.clone(), |peer| format!("{} to {peer}", it.name));
        let (load, has_loop) = (format!("{:.2}", it.max_load), yes_or_no(it.credit_loop));
        row!(it.kind, name, it.cut_pairs, it.hit_pairs, it.moved_pairs, load, has_loop, others)
    })
}
