//! A recorded lab, run again with no driver.

use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use fabric_sim::{Partitions, Routing};
use ib_protocol::{Gid, Mtu, Time};
use lab::args::Word;
use lab::journal::{Ending, Header, Packer, ReadError, Reader, Replay, ReplayError};
use lab::{CardId, Event, GuestId, Input, Lab, Profile, Region};
use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::bench::*;

const CARDS: [[&str; 2]; 3] =
    [["connectx3", "connectx3"], ["connectx5", "connectx5"], ["connectx3", "connectx6"]];
const LONG: u32 = 600_000;

type Shared<T> = Arc<Mutex<Vec<T>>>;
type Capture = Shared<(Time, Vec<u8>)>;

fn lab_with(profiles: [&str; 2]) -> LabOptions {
    let mut options = lab_of(TREE);
    options.cards.iter_mut().zip(profiles).for_each(|(card, it)| card.profile = Profile::named(it));
    options
}

fn tap() -> (Capture, impl FnMut(Time, lab::LinkLayer, &[u8]) + Send + 'static) {
    let capture = Capture::default();
    (capture.clone(), move |now, _, packet: &[u8]| {
        capture.lock().unwrap().push((now, packet.into()))
    })
}

fn taken<T>(shared: &Shared<T>) -> Vec<T> {
    std::mem::take(&mut shared.lock().unwrap())
}

fn recorded(options: &LabOptions) -> (Lab, Shared<Vec<u8>>) {
    let entries = Shared::default();
    let sink = entries.clone();
    let lab = Lab::journaled(options, move |it| sink.lock().unwrap().push(it.unwrap().to_vec()));
    (lab.unwrap(), entries)
}

fn file_of(options: &LabOptions, entries: &[Vec<u8>]) -> Vec<u8> {
    let mut packer = Packer::new(&Header::new(options.clone(), Duration::ZERO)).unwrap();
    let mut file = packer.pack(&[]).unwrap();
    entries.chunks(100).for_each(|some| file.extend(packer.pack(&some.concat()).unwrap()));
    [file, packer.finish().unwrap()].concat()
}

fn open(file: &[u8]) -> Result<Reader, ReadError> {
    Reader::open(Box::new(Cursor::new(file.to_vec())))
}

struct Played {
    replay: Replay,
    ending: Result<Option<Ending>, ReplayError>,
    packets: Vec<(Time, Vec<u8>)>,
}

fn play(file: &[u8], topics: &[Topic], stop: Option<u64>) -> Result<Played, ReplayError> {
    let (mut replay, (capture, tap)) = (Replay::new(open(file)?, topics, [])?, tap());
    replay.set_tap(tap);
    stop.into_iter().for_each(|sequence| replay.stop_at(sequence));
    let mut ending = Ok(None);
    while matches!(ending, Ok(None)) && !replay.has_stopped() {
        ending = replay.advance();
    }
    Ok(Played { replay, ending, packets: taken(&capture) })
}

#[track_caller]
fn play_whole(file: &[u8], topics: &[Topic]) -> Played {
    let played = play(file, topics, None).unwrap();
    assert!(matches!(played.ending, Ok(Some(Ending::Finished))), "{:?}", played.ending);
    played
}

fn events(lab: &Lab) -> Vec<Event> {
    lab.events().cloned().collect()
}

fn views(lab: &mut Lab) -> Vec<Value> {
    let views = ["qps", "counters", "diagnoses", "faults", "ports", "regions"];
    let mut views = views.map(|view| Value::from(lab.execute(view.parse().unwrap()).unwrap()));
    // This count is in the host's memory, of which a replay has only what the card has read.
    views[0].as_array_mut().unwrap().iter_mut().for_each(|qp| qp["receives"] = Value::Null);
    views.into()
}

fn connected(lab: Lab, bytes: u32, attributes: QpAttributes) -> (Testbed, [Endpoint; 2]) {
    let mut bed = Testbed::on(lab, true, Options::default()).unwrap();
    // A gate may hold a link back for longer than the testbed waits.
    bed.run_for(ms(1000)).unwrap();
    let ends = [0, 1].map(|host| {
        bed.host(host).unwrap().create_endpoint(QpSettings::default(), bytes.into()).unwrap()
    });
    bed.connect(ends[0].qp, ends[1].qp, attributes).unwrap();
    (bed, ends)
}

fn fill(bed: &mut Testbed, end: Endpoint, bytes: u32, seed: u64) {
    let mut data = vec![0; bytes as usize];
    ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut data);
    bed.host_of(end.qp.card).unwrap().write(end.region, 0, &data).unwrap();
}

/// Writes under faults, with a gate and a filter that no replay could guess, until the cable goes.
fn troubled(mut lab: Lab) -> Testbed {
    lab.read(CardId(1), Region::Config, 0, &mut [0; 4]);
    let mut asked = 0;
    let gate = move |_, _| {
        asked += 1;
        asked > 3
    };
    lab.give(Input::GateLinks(CardId(0), Box::new(gate)));
    let (mut bed, [a, b]) = connected(lab, BYTES, QpAttributes::default());
    let mut rng = ChaCha8Rng::seed_from_u64(5);
    let drop = "packet-drop packet=rc".parse().unwrap();
    let drop = bed.lab().inject_where(drop, move |_| rng.random_bool(0.01)).unwrap();
    for fault in ["packet-corrupt packet=rc rate=1%", "packet-duplicate rate=1%"] {
        bed.lab().execute(format!("inject {fault}").parse().unwrap()).unwrap();
    }
    assert!(bed.lab().execute("clear id=99".parse().unwrap()).is_err());
    let write = Work::write(&[a.region.slice(0, BYTES)], b.region.slice(0, BYTES));
    for round in 0..21 {
        if round == 20 {
            bed.lab().clear(drop).unwrap();
            bed.lab().inject("link-down node=node2".parse().unwrap()).unwrap();
        }
        fill(&mut bed, a, BYTES, round);
        bed.host(0).unwrap().post_send(a.qp, &write).unwrap();
        // Both read the host's memory, and only the first is an input.
        bed.lab().execute(format!("wqes node1 {}", a.qp.number.0).parse().unwrap()).unwrap();
        bed.lab().card(CardId(0)).inspect().cq_contexts();
        assert_eq!(bed.wait(a.cq).unwrap().status == Status::Success, round < 20);
    }
    assert!(bed.lab().faults().all(|fault| fault.fired > 0));
    bed
}

#[test]
fn new_partitions_and_a_dead_switch_replay() {
    let options = lab_with(CARDS[2]);
    let (lab, entries) = recorded(&options);
    let (mut bed, _) = connected(lab, BYTES, QpAttributes::default());
    for command in ["inject switch-down spine2", "load-partitions text=blue=0x10:ALL=full;"] {
        bed.lab().execute(command.parse().unwrap()).unwrap();
        bed.run_for(ms(1000)).unwrap();
    }
    let mut played = play_whole(&file_of(&options, &taken(&entries)), &[]);
    let lab = played.replay.lab();
    assert!(lab.card(CardId(0)).port(1).unwrap().pkeys().iter().any(|key| key.0 == 0x8010));
    assert_eq!(views(lab), views(bed.lab()));
}

#[test]
fn a_run_with_faults_replays_to_the_same_packets_events_and_state() {
    for options in CARDS.map(lab_with) {
        let ((mut lab, entries), (capture, tap)) = (recorded(&options), tap());
        lab.set_tap(tap);
        lab.record(Topic::ALL);
        let mut bed = troubled(lab);
        let (mut played, packets) =
            (play_whole(&file_of(&options, &taken(&entries)), Topic::ALL), taken(&capture));
        assert!(packets.len() > 300 && played.packets == packets);
        assert_eq!(events(played.replay.lab()), events(bed.lab()));
        assert_eq!(views(&mut played.replay.into_lab()), views(bed.lab()));

        // A run that kept no packet and no event gives them all the same.
        let (lab, entries) = recorded(&options);
        troubled(lab);
        let mut played = play_whole(&file_of(&options, &taken(&entries)), Topic::ALL);
        assert!(played.packets == packets);
        assert_eq!(events(played.replay.lab()), events(bed.lab()));
    }
}

fn recorded_bench(options: &LabOptions) -> (Bench, Shared<Vec<u8>>) {
    let (mut lab, entries) = recorded(options);
    lab.record(Topic::ALL);
    lab.give(Input::InGuest(CardId(1), GuestId(1)));
    (Bench::around(Testbed::on(lab, true, Options::default()).unwrap()), entries)
}

/// Gives the replayed lab.
#[track_caller]
fn check_replay(options: &LabOptions, entries: &Shared<Vec<u8>>, lab: &mut Lab) -> Lab {
    let played = play_whole(&file_of(options, &taken(entries)), Topic::ALL);
    let mut again = played.replay.into_lab();
    assert_eq!(events(&again), events(lab));
    assert_eq!(views(&mut again), views(lab));
    again
}

#[test]
fn every_fault_of_the_manual_replays() {
    for profile in ["connectx3", "connectx5"] {
        let mut options = lab_of("star:3");
        options.profile = Profile::named(profile).unwrap();
        let (mut bench, entries) = recorded_bench(&options);
        let (own, far) = ([bench.a.region.slice(0, BYTES)], bench.b.region.slice(0, BYTES));
        for example in crate::manual::examples_of_faults() {
            // Some faults are for one family, and some leave a driver with a dead card.
            let _ = bench.bed.lab().inject(example.parse().unwrap());
            let qp = bench.a.qp;
            let _ = bench.host(0).post_send(qp, &Work::write(&own, far));
            let _ = bench.bed.run_for(ms(10));
            bench.ctl("clear");
        }
        let fired = bench.bed.lab().faults().filter(|fault| fault.fired > 0).count();
        assert!(fired > 10, "{fired}");
        check_replay(&options, &entries, bench.bed.lab());
    }
}

#[test]
fn guests_power_their_processes_and_the_check_of_send_buffers_replay() {
    for mut options in CARDS.map(lab_with) {
        options.check_send_buffers = true;
        let (mut bench, entries) = recorded_bench(&options);
        let (a, b) = (bench.a, bench.b);
        for end in [a, b] {
            bench.bed.lab().give(Input::TellsOwners(end.qp.card, true));
        }
        bench.send(1);
        bench.host(0).write(a.region, 0, b"x").unwrap();
        bench.pass(ms(100));
        bench.bed.lab().give(Input::Owner(a.qp.card, a.qp.number, "client (pid 7)"));
        let commands = ["freeze node2", "thaw node2", "power-off node2", "power-on node2"];
        for command in commands.into_iter().chain(["check each_failure=true", "sweep"]) {
            bench.ctl(command);
            bench.pass(ms(500));
        }
        let mut again = check_replay(&options, &entries, bench.bed.lab());
        let mut ctl = |line: &str| again.execute(line.parse().unwrap()).map(Value::from);
        let told = ctl("diagnoses code=send-buffer-changed").unwrap().to_string();
        assert!(told.contains("the QP belongs to client (pid 7)"), "{told}");
        assert_eq!(ctl("check").unwrap(), bench.ctl("check"));
        assert!(ctl("power-off node2").unwrap_err().to_string().contains("not changed"));
    }
}

#[test]
fn a_diagnosis_that_waits_for_a_name_when_the_recording_ends_is_still_told() {
    let options = lab_with(CARDS[0]);
    let (mut bench, entries) = recorded_bench(&options);
    bench.bed.lab().give(Input::TellsOwners(CardId(0), true));
    bench.inject("packet-drop packet=rc");
    assert_ne!(bench.write(), Status::Success);
    let is_told = |lab: &mut Lab| {
        let mut news = std::iter::from_fn(|| lab.poll_diagnosis());
        news.any(|logged| logged.diagnosis.code.name == "retries-exceeded")
    };
    assert!(!is_told(bench.bed.lab()));
    assert!(is_told(play_whole(&file_of(&options, &taken(&entries)), &[]).replay.lab()));
}

#[test]
fn a_run_on_timed_links_replays_with_its_flows() {
    for mut options in CARDS.map(lab_with) {
        let settings = lab::TimingSettings::from_words(&["fetch_ns=3000".to_owned()]).unwrap();
        options.time_links(3, &settings);
        options.fabric.congestion_control = true;
        let ((mut lab, entries), (capture, tap)) = (recorded(&options), tap());
        lab.set_tap(tap);
        lab.record(Topic::ALL);
        let (mut bed, [a, b]) = connected(lab, LONG, QpAttributes::default());
        for line in [
            "set-cable node1 1 300",
            "start-traffic permutation bytes=300000",
            "start-traffic incast to=node2",
        ] {
            bed.lab().execute(line.parse().unwrap()).unwrap();
        }
        let write = Work::write(&[a.region.slice(0, LONG)], b.region.slice(0, LONG));
        bed.host(0).unwrap().post_send(a.qp, &write).unwrap();
        // Looking is no input, and must not matter.
        let look = |bed: &mut Testbed| {
            bed.lab().update_counters();
            bed.host(0)?.poll(a.cq)
        };
        assert_eq!(bed.run_until(ms(1000), look).unwrap().unwrap().status, Status::Success);

        let mut played = play_whole(&file_of(&options, &taken(&entries)), Topic::ALL);
        assert!(played.packets.len() > 300 && played.packets == taken(&capture));
        assert_eq!(events(played.replay.lab()), events(bed.lab()));
        let mut replayed = played.replay.into_lab();
        assert_eq!(views(&mut replayed), views(bed.lab()));
        let flows =
            [&mut replayed, bed.lab()].map(|lab| lab.execute("flows".parse().unwrap()).unwrap());
        assert!(flows[0] == flows[1] && flows[0][0]["delivered"].as_u64() > Some(0));
    }
}

/// Long messages of each kind, from buffers that change under the card's hands.
fn long_messages(lab: Lab, attributes: QpAttributes) -> Testbed {
    let (mut bed, [a, b]) = connected(lab, LONG, attributes);
    let (own, far) = ([a.region.slice(3, LONG - 100)], b.region.slice(7, LONG - 100));
    bed.host(1).unwrap().post_receive(b.qp, 1, &[far]).unwrap();
    for (work, source) in
        [(Work::write(&own, far), a), (Work::send(&own), a), (Work::read(&own, far), b)]
    {
        bed.host(0).unwrap().post_send(a.qp, &work).unwrap();
        for seed in 0..2 {
            fill(&mut bed, source, LONG, seed);
            bed.lab().step(50);
        }
        bed.lab().step(5000);
        assert_eq!(bed.wait(a.cq).unwrap().status, Status::Success);
    }
    bed
}

#[test]
fn bursts_replay_as_the_packets_that_a_capture_would_have_had() {
    let usual = QpAttributes::default().mtu(Mtu::B4096);
    let global = QpAttributes::default().path(Path::default().dgid(Gid::default()));
    for (options, attributes) in CARDS.map(lab_with).into_iter().zip([usual, global, usual]) {
        let (lab, entries) = recorded(&options);
        let bursts = long_messages(lab, attributes).lab().burst_packets();
        assert!(bursts > 300, "{bursts}");
        let ((mut watched, _), (capture, tap)) = (recorded(&options), tap());
        watched.set_tap(tap);
        watched.record(Topic::ALL);
        let mut watched = long_messages(watched, attributes);
        assert_eq!(watched.lab().burst_packets(), 0);

        let mut played = play_whole(&file_of(&options, &taken(&entries)), Topic::ALL);
        assert_eq!(played.replay.lab().burst_packets(), bursts);
        assert!(played.packets == taken(&capture));
        assert_eq!(events(played.replay.lab()), events(watched.lab()));
    }
}

#[test]
fn a_buffer_that_is_sent_again_is_not_stored_again() {
    let (lab, entries) = recorded(&lab_with(CARDS[2]));
    let (mut bed, [a, b]) = connected(lab, LONG, QpAttributes::default().mtu(Mtu::B4096));
    fill(&mut bed, a, LONG, 0);
    let [first, second] = [(); 2].map(|()| {
        taken(&entries);
        let write = Work::write(&[a.region.slice(0, LONG)], b.region.slice(0, LONG));
        bed.host(0).unwrap().post_send(a.qp, &write).unwrap();
        bed.lab().step(1000);
        assert_eq!(bed.wait(a.cq).unwrap().status, Status::Success);
        taken(&entries).concat().len()
    });
    assert!(first > LONG as usize && second < 1000, "{first}, {second}");
}

fn troubled_entries(options: &LabOptions) -> Vec<Vec<u8>> {
    let (lab, entries) = recorded(options);
    troubled(lab);
    taken(&entries)
}

#[test]
fn a_lab_that_acts_otherwise_is_told_from_the_recorded_one_before_a_packet_differs() {
    let options = lab_with(CARDS[0]);
    let entries = troubled_entries(&options);
    let packets = play_whole(&file_of(&options, &entries), &[]).packets;
    let card = |text: &str| Profile::from_toml(text.as_bytes()).ok();
    type Change<'a> = &'a dyn Fn(&mut LabOptions);
    let changes: [(Change<'_>, &str); 5] = [
        (&|lab| lab.cards[1].profile = card("identity.device_id = 5"), "the lab's replies"),
        (&|lab| lab.cards[0].profile = card("limits.qp_wqes = 64"), "their hosts' memory"),
        (&|lab| lab.fabric.m_key = 1, "the packets"),
        (
            &|lab| lab.fabric.partitions = Partitions::parse(b"a=1 : ALL ;\r\n").ok(),
            "the diagnoses",
        ),
        (&|lab| lab.seed = 1, "differ"),
    ];
    for (change, aspect) in changes {
        let mut other = options.clone();
        change(&mut other);
        let played = play(&file_of(&other, &entries), &[], None).unwrap();
        let error = played.ending.unwrap_err().to_string();
        assert!(error.starts_with("the replay diverges") && error.contains(aspect), "{error}");
        assert!(packets.starts_with(&played.packets));
    }
}

#[test]
fn a_replay_stops_in_the_middle_of_a_turn_and_can_then_only_be_looked_at() {
    for options in CARDS.map(lab_with) {
        let (mut lab, entries) = recorded(&options);
        lab.record(Topic::ALL);
        let (mut bed, [a, b]) = connected(lab, BYTES, QpAttributes::default().mtu(Mtu::B1024));
        let write = Work::write(&[a.region.slice(0, BYTES)], b.region.slice(0, BYTES));
        for _ in 0..2 {
            bed.host(0).unwrap().post_send(a.qp, &write).unwrap();
            bed.lab().step(100);
        }
        let middle =
            events(bed.lab()).into_iter().rfind(|it| it.to_string().contains("WRITE_FIRST"));
        let middle = middle.unwrap().sequence + 3;
        let played = play(&file_of(&options, &taken(&entries)), Topic::ALL, Some(middle)).unwrap();
        let mut lab = played.replay.into_lab();
        assert_eq!(lab.events().last().unwrap().sequence, middle);

        let mut ctl = |line: String| lab.execute(line.parse().unwrap()).map(Value::from);
        let wqes = ctl(format!("wqes node1 {}", a.qp.number.0)).unwrap();
        assert_eq!(
            (column(&wqes, "started"), column(&wqes, "length")),
            (json!([true]), json!([BYTES]))
        );
        let cqes = ctl(format!("cqes node1 {}", a.cq.number)).unwrap();
        assert_eq!(column(&cqes, "status"), json!(["OK"]));
        let refusal = ctl("inject link-down node=node1".into()).unwrap_err();
        assert!(refusal.to_string().contains("looked at, not changed"), "{refusal}");
        lab.step(100);
        assert_eq!(lab.events().last().unwrap().sequence, middle);
    }
}

#[test]
fn a_file_that_is_cut_or_spoiled_gives_the_true_start_or_an_error() {
    let options = lab_with(CARDS[2]);
    let entries = troubled_entries(&options);
    let file = file_of(&options, &entries);
    let packets = play_whole(&file, &[]).packets;
    let (mut rng, mut errors) = (ChaCha8Rng::seed_from_u64(0), 0);
    for _ in 0..8 {
        let played =
            play(&file[..rng.random_range(file.len() / 4..file.len() - 20)], &[], None).unwrap();
        assert_eq!(played.ending.unwrap(), Some(Ending::Cut));
        assert!(!played.packets.is_empty() && packets.starts_with(&played.packets));
    }
    for round in 0..120 {
        let spoiled = if round % 3 == 0 {
            let mut file = file.clone();
            let at = rng.random_range(0..file.len() >> (round % 8));
            file[at] ^= 1 << rng.random_range(0..8);
            file
        } else {
            // Behind good checksums.
            let mut entries = entries.clone();
            for _ in 0..3 {
                let place = rng.random_range(0..entries.len());
                let at = rng.random_range(0..entries[place].len().min(24));
                entries[place][at] = rng.random();
            }
            file_of(&options, &entries)
        };
        let Ok(played) = play(&spoiled, &[], None) else {
            errors += 1;
            continue;
        };
        errors += u32::from(played.ending.is_err());
        assert!(round % 3 != 0 || packets.starts_with(&played.packets), "round {round}");
    }
    assert!(errors > 60, "{errors}");
}

#[test]
fn inputs_that_no_lab_can_take_are_refused() {
    let options = lab_of("star:2");
    let long_command = [vec![16, 0x81, 0x80, 0x80, 4], vec![b' '; (8 << 20) + 1]].concat();
    for (entry, cause) in [
        (&[5, 2][..], "the lab has no card number 2"),
        (&[13, 9, 1, 1], "the lab has no node number 9"),
        (&[1, 0xff, 0x7f, 1], "a turn has at most 1024 steps"),
        (&[23, 2, 0, 0], "the lab has no card number 2"),
        (&long_command, "a command has more than 8 MiB"),
        (&[120], "its form is unknown"),
        (&[2, 3, 99, 0, 0, 0, 0], "a digest's kind is unknown"),
        (b"\x10\x11{\"command\":\"\x7f\x7fx\"}", "there is no command `\\u{7f}\\u{7f}x`"),
    ] {
        let entry = [&u32::try_from(entry.len()).unwrap().to_le_bytes(), entry].concat();
        let error = play(&file_of(&options, &[entry]), &[], None).unwrap().ending.unwrap_err();
        assert!(error.to_string().starts_with("input 1 is damaged"), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    let error = play(&file_of(&options, &[vec![0xff; 4]]), &[], None).unwrap().ending.unwrap_err();
    assert!(error.to_string().ends_with("an entry has more than 128 MiB"), "{error}");
}

#[test]
fn the_header_gives_the_options_back() {
    let mut options = lab_of("torus:2x2,width=1x,speed=QDR");
    options.cards[0].node = options.topology.host_cas().last();
    (options.seed, options.fabric.m_key, options.fabric.lmc) = (u64::MAX, u64::MAX - 1, Some(2));
    (options.fabric.routing, options.check_send_buffers) = (Routing::UpDown, true);
    let own = b"features.blueflame = true\nidentity.board_id = 'a\"b\\c'";
    let profiles = Profile::names().flat_map(Profile::named).chain(Profile::from_toml(own));
    let partitions = Partitions::parse("\u{feff}a=0x1,ipoib : ALL=full ;\r\n".as_bytes()).ok();
    for (profile, partitions) in
        profiles.zip([partitions, Some(Partitions::default()), None].iter().cycle())
    {
        (options.profile, options.fabric.partitions) = (profile, partitions.clone());
        let reader = open(&file_of(&options, &[])).unwrap();
        assert_eq!(format!("{:?}", reader.header().lab), format!("{options:?}"));
    }
    assert!(format!("{:?}", options.profile).contains(r#"a\"b\\c"#));

    for (name, cause) in [
        ("\x1b[2J".into(), "a card is named \\u{1b}[2J"),
        ("x".repeat(1025), "a name has more than 1024 bytes"),
    ] {
        options.cards[0].name = name;
        let refusal = Packer::new(&Header::new(options.clone(), Duration::ZERO)).err().unwrap();
        assert_eq!(refusal.to_string(), cause);
    }
}

/// So an option that is added later leaves the recordings before it readable.
#[test]
fn an_option_that_a_header_lacks_has_its_usual_value() {
    let options = lab_of("star:2");
    let stored = json!({"topology": options.topology, "cards": options.cards, "fabric": {}});
    let read: LabOptions = serde_json::from_value(stored).unwrap();
    assert_eq!(format!("{read:?}"), format!("{options:?}"));
}

#[test]
fn a_front_ends_message_takes_bounded_room_in_a_replay() {
    let (options, code) = (lab_of("star:2"), fabric_sim::codes::NO_SM);
    let (mut lab, entries) = recorded(&options);
    lab.diagnose(None, ib_protocol::Diagnosis::new(code, "é".repeat(1 << 16)));
    let file = file_of(&options, &taken(&entries));
    let mut replay = Replay::new(open(&file).unwrap(), &[], [code]).unwrap();
    assert_eq!(replay.advance().unwrap(), None);
    assert_eq!(replay.lab().diagnoses()[0].diagnosis.message, "é".repeat(2048));
}

#[test]
fn the_input_on_which_a_lab_panics_is_kept() {
    let options = lab_with(CARDS[0]);
    let (mut lab, entries) = recorded(&options);
    lab.inject_where("packet-drop".parse().unwrap(), |_| panic!("a bug")).unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| lab.run_for(ms(10)))).is_err());
    let played = play(&file_of(&options, &taken(&entries)), &[], None).unwrap();
    assert_eq!(played.ending.unwrap(), Some(Ending::Panicked));
}

#[test]
fn what_cannot_be_recorded_ends_the_recording_and_not_the_lab() {
    let outcomes = Shared::default();
    let sink = outcomes.clone();
    let sink = move |entry: Result<&[u8], _>| sink.lock().unwrap().push(entry.is_ok());
    let (mut lab, mut vendor) = (Lab::journaled(&lab_of("star:2"), sink).unwrap(), [0; 2]);
    lab.step(1);
    lab.give(Input::Divert(CardId(0)));
    lab.read(CardId(0), Region::Config, 0, &mut vendor);
    assert_eq!((taken(&outcomes), vendor), (vec![true, false], [0xb3, 0x15]));
}

#[test]
fn a_step_of_the_clock_over_endless_traffic_is_damage() {
    let mut options = lab_with(CARDS[0]);
    options.time_links(1, &Default::default());
    let (lab, entries) = recorded(&options);
    let (mut bed, _) = connected(lab, BYTES, QpAttributes::default());
    bed.lab().execute("start-traffic incast to=node2".parse().unwrap()).unwrap();
    let mut entries = taken(&entries);
    // Its length, its kind, and 2⁴² nanoseconds.
    entries.push(vec![8, 0, 0, 0, 0, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 1]);
    let error = play(&file_of(&options, &entries), &[], None).unwrap().ending.unwrap_err();
    assert!(error.to_string().contains("more traffic than a lab runs at once"), "{error}");
}
