//! Random faults.

use lab::Lab;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

/// Those that leave a driver able to go on. Packet faults are listed twice, to be common.
pub const FAULTS: &[&str] = &[
    "packet-drop",
    "packet-drop",
    "packet-delay",
    "packet-delay",
    "packet-duplicate",
    "packet-duplicate",
    "packet-reorder",
    "packet-reorder",
    "packet-corrupt",
    "packet-corrupt",
    "link-down",
    "link-flap",
    "link-retrain",
    "recable",
    "switch-reboot",
    "switch-down",
    "sm-down",
    "sm-moves",
    "lid-change",
    "counter-grows",
    "completions-held",
    "completion-error",
    "async-event",
    "command-late",
    "command-hangs",
    "interrupts-lost",
    "spurious-interrupt",
    "catastrophic-error",
];

/// Those that only timed links have.
pub const TIMED_FAULTS: &[&str] = &["credits-withheld", "slow-receiver"];

pub const INFINIBAND_FAULTS: &[&str] =
    &["sm-down", "sm-moves", "lid-change", "counter-grows", "credits-withheld"];

pub fn pick<T: Clone>(rng: &mut ChaCha8Rng, choices: &[T]) -> T {
    choices[rng.random_range(0..choices.len())].clone()
}

pub fn ask(lab: &mut Lab, line: &str) -> Vec<Value> {
    lab.execute(line.parse().unwrap()).unwrap().as_array().unwrap().clone()
}

/// From a microsecond, which is ten packets, to a quarter of a second, with each scale as likely.
pub fn micros(rng: &mut ChaCha8Rng) -> u64 {
    let scale = 1 << rng.random_range(0..18);
    rng.random_range(scale..2 * scale)
}

/// One fault as a user would write it. `qps` are the cards' names with a QP of each.
pub fn fault(lab: &mut Lab, rng: &mut ChaCha8Rng, qps: &[(String, u32)]) -> String {
    let mut names = [FAULTS, if lab.is_timed() { TIMED_FAULTS } else { &[] }].concat();
    if lab.runs(lab::LinkLayer::Ethernet) {
        names.retain(|name| !INFINIBAND_FAULTS.contains(name));
        names.extend(lab.is_timed().then_some("pause-storm"));
    }
    let (name, (card, qp)) = (pick(rng, &names), pick(rng, qps));
    let port = pick(rng, &ask(lab, "ports"));
    let cable = format!("{} {}", port["node"], port["port"]);
    let mut switches = ask(lab, "nodes");
    switches.retain(|node| node["kind"] == "switch");
    let switch = pick(rng, &switches);
    let (far_port, switch) =
        (rng.random_range(1..=switch["ports"].as_u64().unwrap()), &switch["node"]);
    let (delay, lasting) = (micros(rng), format!("for={}us", micros(rng)));
    let occasions = match rng.random_range(0..4) {
        0 => format!("nth={} times={}", rng.random_range(1..20), rng.random_range(1..4)),
        1 => lasting.clone(),
        _ => format!("rate={}%", pick(rng, &[1, 5, 20, 50])),
    };
    let on_card = format!("{card} 1");
    let packets = format!(
        "{} {} {occasions}",
        pick(rng, &["", &cable, &on_card, &format!("{on_card} direction=in")]),
        pick(rng, &["", "", "packet=data", "packet=response", "packet=request", "packet=smp"]),
    );
    let repeats = format!("every={}us times={}", delay + 10 + micros(rng), rng.random_range(1..5));
    let fields = match name {
        "packet-delay" => format!("{packets} delay={delay}us"),
        "slow-receiver" => format!("{card} mbps={} {lasting}", pick(rng, &[10, 1000])),
        "link-down" | "credits-withheld" | "pause-storm" => format!("{cable} {lasting}"),
        "link-flap" => format!("{cable} down={delay}us {repeats}"),
        "link-retrain" => format!("{cable} {} {lasting}", pick(rng, &["width=1x", "speed=SDR"])),
        "recable" => format!("{cable} to={switch} to_port={far_port}"),
        "switch-reboot" => format!("{switch} down={delay}us {repeats}"),
        "switch-down" => format!("{switch} {lasting}"),
        "sm-down" => lasting,
        "sm-moves" => format!("to={switch} reregister={}", rng.random::<bool>()),
        "lid-change" => format!("{} lid={}", port["node"], rng.random_range(100..400)),
        "counter-grows" => format!("{cable} counter=SymbolErrorCounter by=9999 {repeats}"),
        "completions-held" | "interrupts-lost" => format!("{card} {occasions}"),
        "completion-error" => format!("{card} nth={}", rng.random_range(1..20)),
        "async-event" => format!("{card} event=QP_CATASTROPHIC qp={qp}"),
        "command-late" => format!("{card} delay={delay}us {occasions}"),
        "command-hangs" => format!("{card} {lasting}"),
        "spurious-interrupt" => format!("{card} {repeats}"),
        "catastrophic-error" => card,
        _ => packets,
    };
    format!("{name} {fields} after={}us", pick(rng, &[0, 0, 1]) * micros(rng))
}
