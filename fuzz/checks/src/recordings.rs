//! Recordings, for the `files` target.

use std::io::{Cursor, Read, Write};
use std::sync::mpsc;
use std::time::Duration;

use ib_protocol::mad::{Address, Mad};
use lab::args::Word;
use lab::driver::{Options, QpAttributes, QpSettings, Testbed, Work};
use lab::journal::{Header, Packer, Reader, Replay, ReplayError};
use lab::{CardId, Input, Lab, LabOptions, NodeId, Profile, Region, Topic, Topology};
use lz4_flex::frame::{FrameDecoder, FrameEncoder};

use crate::files::MAX_PORTS;

const FIRST_LINE: &[u8] = b"hcasim recording 1\n";
/// Anybody can compute digests, so a divergence guards nothing, and the replay goes on past these.
const MAX_DIVERGENCES: usize = 200;

pub(crate) fn packed(journal: &[u8]) -> Vec<u8> {
    let mut frame = FrameEncoder::new(FIRST_LINE.to_vec());
    frame.write_all(journal).expect("memory takes it");
    frame.finish().expect("memory takes it")
}

pub(crate) fn replay(file: Vec<u8>) -> Result<&'static str, String> {
    let open = || Reader::open(Box::new(Cursor::new(file.clone()))).map_err(|it| it.to_string());
    let _ = open()?.skim(|_, _| {});
    let reader = open()?;
    let nodes = reader.header().lab.topology.nodes().iter();
    if nodes.map(|node| usize::from(node.ports)).sum::<usize>() > MAX_PORTS {
        return Ok("skipped");
    }
    let codes = fabric_sim::codes::ALL.iter().copied();
    let mut replay = Replay::new(reader, Topic::ALL, codes).map_err(|it| it.to_string())?;
    replay.set_tap(|_, _, _| {});
    let mut divergences = 0;
    while divergences < MAX_DIVERGENCES {
        match replay.advance() {
            Ok(None) => {}
            Ok(Some(_)) => break,
            Err(ReplayError::Diverged { .. }) => divergences += 1,
            Err(error) => return Err(error.to_string()),
        }
    }
    let mut lab = replay.into_lab();
    for view in ["status", "ports", "qps", "cqs", "regions", "diagnoses"] {
        lab.execute(view.parse().expect("a command")).expect("a stopped replay can be looked at");
    }
    Ok(if divergences == 0 { "replayed" } else { "diverged" })
}

/// A short one with most kinds of input, and a send between cards of both families.
pub(crate) fn journals() -> [Vec<u8>; 2] {
    let mut options = LabOptions::new(Topology::star(3, 1).expect("a small star"), 2);
    let short = journal(&options, |mut lab| {
        lab.inject("link-flap node=node3 after=1ms".parse().ok()?).ok()?;
        lab.write(CardId(0), Region::Config, 4, &[6, 0]);
        lab.read(CardId(0), Region::Bar0, 0, &mut [0; 4]);
        lab.give(Input::Listen(NodeId(2).port(1), true));
        lab.give(Input::Mad(NodeId(2).port(1), &Mad::default(), Address::DIRECTED));
        lab.run_for(Duration::from_millis(2));
        lab.execute("clear".parse().ok()?).ok().map(drop)
    });
    options.cards[1].profile = Profile::named("connectx5");
    let long = journal(&options, |lab| {
        let mut bed = Testbed::on(lab, true, Options::default()).ok()?;
        let a = bed.host(0).ok()?.create_endpoint(QpSettings::default(), 4096).ok()?;
        let b = bed.host(1).ok()?.create_endpoint(QpSettings::default(), 4096).ok()?;
        bed.connect(a.qp, b.qp, QpAttributes::default()).ok()?;
        bed.host(1).ok()?.post_receive(b.qp, 1, &[b.region.slice(0, 4096)]).ok()?;
        bed.host(0).ok()?.post_send(a.qp, &Work::send(&[a.region.slice(0, 3000)])).ok()?;
        bed.wait(b.cq).ok().map(drop)
    });
    [short, long]
}

fn journal(options: &LabOptions, work: impl FnOnce(Lab) -> Option<()>) -> Vec<u8> {
    let (sender, entries) = mpsc::channel();
    let sink = move |entry: Result<&[u8], _>| _ = sender.send(entry.expect("an entry").to_vec());
    work(Lab::journaled(options, sink).expect("a valid lab")).expect("the work succeeds");
    let mut packer = Packer::new(&Header::new(options.clone(), Duration::ZERO)).expect("a header");
    let file = packer.pack(&entries.try_iter().flatten().collect::<Vec<_>>()).expect("a file");
    let mut journal = Vec::new();
    FrameDecoder::new(&file[FIRST_LINE.len()..]).read_to_end(&mut journal).expect("a frame");
    journal
}
