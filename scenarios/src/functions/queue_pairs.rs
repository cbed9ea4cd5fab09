//! Making, connecting and changing the QPs of built-in hosts.

use ib_protocol::mad::sa::Rate;
use ib_protocol::{Mtu, Psn, Qpn};
use lab::driver::{
    Access, CqSettings, DEFAULT_QKEY, Migration, Path, QpAttributes, QpSettings, QpState, Service,
};
use lab::{CardId, LinkLayer};
use serde_json::{Value, json};

use super::{Call, Function, function};
use crate::stop::{Result, Stop};
use crate::value::{Argument, Options, choose};
use crate::world::World;
use crate::world::queue_pair::{QueuePair, Requests};

pub(super) const FUNCTIONS: &[Function] = &[
    function("qp(host, options?)", create),
    function("connect(qp, peer, attributes?)", connect),
    function("modify(qp, attributes)", modify),
    function("query(qp)", query),
    function("attach(qp, mgid)", |world, call| change_groups(world, call, true)),
    function("detach(qp, mgid)", |world, call| change_groups(world, call, false)),
];

const MAX_QPS: usize = 4096;
const USUAL_MEMORY: u32 = 1 << 20;
const MAX_MEMORY: u32 = 256 << 20;
const SERVICES: [(&str, Service); 3] =
    [("RC", Service::Rc), ("UC", Service::Uc), ("UD", Service::Ud)];
pub(super) const STATES: [(&str, QpState); 8] = [
    ("RESET", QpState::Reset),
    ("INIT", QpState::Init),
    ("RTR", QpState::ReadyToReceive),
    ("RTS", QpState::ReadyToSend),
    ("SQ_DRAINING", QpState::Draining),
    ("SQ_DRAINED", QpState::Drained),
    ("SQ_ERROR", QpState::SendError),
    ("ERROR", QpState::Error),
];
pub(super) const MIGRATIONS: [(&str, Migration); 3] =
    [("MIGRATED", Migration::Migrated), ("REARM", Migration::Rearm), ("ARMED", Migration::Armed)];
const RIGHTS: [(&str, Access); 3] =
    [("READ", Access::REMOTE_READ), ("WRITE", Access::REMOTE_WRITE), ("ATOMIC", Access::ATOMIC)];
const ATTRIBUTES: [&str; 13] = [
    "mtu",
    "rate",
    "psn",
    "sl",
    "pkey_index",
    "qkey",
    "access",
    "ack_timeout",
    "retries",
    "rnr_retries",
    "rnr_timer",
    "reads",
    "alternate_port",
];

pub(super) type Key = (CardId, Qpn);

/// The QP that an argument stands for.
pub(super) fn find<'a>(
    world: &'a mut World,
    given: Argument<'_>,
) -> Result<(Key, &'a mut QueuePair)> {
    let key = world.host(given.field("node")).ok().zip(given.field("number").get().ok());
    let key = key.map(|(host, number)| (world.hosts[host].card, Qpn(number)));
    let found = key.and_then(|key| Some((key, world.queue_pairs.get_mut(&key)?)));
    found.ok_or_else(|| given.must_be("a QP, from qp() since its host's last boot").into())
}

fn rights(given: Argument<'_>) -> Result<Option<Access>> {
    let add = |all, name: &String| Ok(all | choose("access", name, &RIGHTS)?);
    let names = given.get::<Option<Vec<String>>>()?;
    names.map(|names| names.iter().try_fold(Access::LOCAL_WRITE, add)).transpose()
}

fn create(world: &mut World, call: Call<'_>) -> Result<Value> {
    let card = world.builtin(call.at("host"))?;
    if world.queue_pairs.len() >= MAX_QPS {
        return Err(Stop::invalid(format!("a script can have at most {MAX_QPS} QPs")));
    }
    let known = [
        "service",
        "port",
        "memory",
        "access",
        "depth",
        "cq_entries",
        "qkey",
        "pkey_index",
        "inline",
    ];
    let options = call.at("options").options(&known)?;
    let service = options.at("service").choice(&SERVICES)?.unwrap_or(Service::Rc);
    let port = options.at("port").between(1, 2)?.unwrap_or(1);
    let memory = options.at("memory").between(1, MAX_MEMORY)?.unwrap_or(USUAL_MEMORY);
    let access = rights(options.at("access"))?.unwrap_or(Access::ALL);
    let depth = options.at("depth").between(1, 8192)?.unwrap_or(64);
    let entries = options.at("cq_entries").between(1, 1 << 16)?.unwrap_or(4 * depth);
    let inline = options.at("inline").between(0, 900)?.unwrap_or(0);
    let (qkey, pkey_index) =
        (options.at("qkey").or(DEFAULT_QKEY)?, options.at("pkey_index").or(0)?);

    let queue_pair = world.drive(card, move |host| {
        let (pd, cq) = (host.create_pd()?, host.create_cq(CqSettings::default().entries(entries))?);
        let settings =
            QpSettings::default().service(service).send_depth(depth).receive_depth(depth);
        let qp = host.create_qp(pd, cq, settings.inline_bytes(inline))?;
        if service == Service::Ud {
            let attributes = QpAttributes::default().qkey(qkey).pkey_index(pkey_index);
            host.bring_up(qp, QpState::ReadyToSend, attributes.path(Path::default().port(port)))?;
        }
        Ok(QueuePair {
            qp,
            cq,
            shared: host.create_region(pd, memory.into(), access)?,
            buffers: host.create_region(pd, memory.into(), Access::LOCAL_WRITE)?,
            memory,
            inline,
            service,
            port,
            qkey,
            pkey_index,
            peer: None,
            requests: Requests::new(memory),
        })
    })?;
    let (number, cq, rkey) = (queue_pair.qp.number, queue_pair.cq.number, queue_pair.shared.key);
    world.queue_pairs.insert((card, number), queue_pair);
    // Its errors are noted from now on.
    let node = world.host_name(card);
    world.bench()?.journal().unpolled.of(&node, number);
    Ok(json!({ "node": call.at("host").value, "number": number.0, "cq": cq, "rkey": rkey }))
}

/// The attributes that do not depend on the peer.
fn attributes(options: Options<'_>) -> Result<QpAttributes> {
    let mut attributes = QpAttributes::default();
    if let Some(bytes) = options.at("mtu").get::<Option<u32>>()? {
        let mtu = (1..=5).filter_map(Mtu::from_code).find(|mtu| mtu.bytes() == bytes);
        let refuse = || options.at("mtu").must_be("256, 512, 1024, 2048 or 4096");
        attributes.mtu = Some(mtu.ok_or_else(refuse)?);
    }
    attributes.send_psn = options.at("psn").between(0, 0xff_ffff)?.map(Psn);
    attributes.receive_psn = attributes.send_psn;
    attributes.pkey_index = options.at("pkey_index").between(0, 127)?;
    attributes.qkey = options.at("qkey").get()?;
    attributes.access = rights(options.at("access"))?;
    attributes.ack_timeout = options.at("ack_timeout").between(0, 31)?;
    attributes.retries = options.at("retries").between(0, 7)?;
    attributes.rnr_retries = options.at("rnr_retries").between(0, 7)?;
    attributes.rnr_timer = options.at("rnr_timer").between(0, 31)?;
    attributes.requester_reads = options.at("reads").between(1, 128)?;
    attributes.responder_reads = attributes.requester_reads;
    Ok(attributes)
}

/// The path from one card's port to another's, as its addresses are now. On Ethernet, it is by
/// default that of the latest version of RoCE that both have.
pub(super) fn path_between(
    world: &mut World,
    [(own, exit), (card, port)]: [(CardId, u8); 2],
    gid_index: Option<u8>,
) -> Result<Path> {
    world.bench()?.with(move |lab, _| {
        let peer = lab.card(card).port(port);
        let layers = [(own, exit), (card, port)]
            .map(|(card, port)| lab.card(card).profile().link_layer(port));
        let [near, far] = [own, card].map(|card| lab.card(card).profile().roce_version());
        let usual =
            if near == far || layers[0] == LinkLayer::InfiniBand { 0 } else { Path::ROCE_V1 };
        let path = Path::default().port(exit).gid_index(gid_index.unwrap_or(usual));
        let (name, lacks) =
            (lab.name(card), if layers[1] == LinkLayer::Ethernet { "GID" } else { "LID" });
        if layers[0] != layers[1] {
            return Err(Stop::invalid(format!(
                "port {port} of {name} runs {}, and its peer {}",
                layers[1], layers[0]
            )));
        }
        let path = peer.and_then(|peer| path.leading_to(peer).ok());
        let path = path.filter(|path| path.mac.is_some() || path.dlid.is_unicast());
        path.ok_or_else(|| Stop::failed(format!("port {port} of {name} has no {lacks}")))
    })
}

/// The path from a port to the one of the same number on the peer's card, if the options name one.
fn alternate_path(
    world: &mut World,
    options: Options<'_>,
    cards: [CardId; 2],
) -> Result<Option<Path>> {
    let Some(port) = options.at("alternate_port").between(1, 2)? else { return Ok(None) };
    let sl = options.at("sl").between(0, 15)?.unwrap_or(0);
    Ok(Some(path_between(world, cards.map(|card| (card, port)), None)?.sl(sl)))
}

fn static_rate(given: Argument<'_>) -> Result<Rate> {
    let gbps = |rate: &Rate| rate.mbps().map(|mbps| f64::from(mbps) / 1000.0);
    let rate = (2..=10).map(Rate).find(|rate| gbps(rate) == given.value.as_f64());
    Ok(rate.ok_or_else(|| given.must_be("2.5, 5, 10, 20, 30, 40, 60, 80 or 120"))?)
}

fn connect(world: &mut World, call: Call<'_>) -> Result<Value> {
    let options = call.at("attributes").options(&[&ATTRIBUTES[..], &["gid_index"]].concat())?;
    let gid_indexes = match options.at("gid_index") {
        pair if pair.value.is_array() => {
            let indexes = <[u8; 2]>::try_from(pair.get::<Vec<u8>>()?);
            indexes.map_err(|_| pair.must_be("a number, or one for each QP"))?.map(Some)
        }
        both => [both.get()?; 2],
    };
    let (common, sl) = (attributes(options)?, options.at("sl").between(0, 15)?.unwrap_or(0));
    let rate = options.at("rate").given().map(static_rate).transpose()?.unwrap_or_default();
    for ([own, other], gid_index) in [["qp", "peer"], ["peer", "qp"]].into_iter().zip(gid_indexes) {
        let ((peer_card, peer_number), peer) = find(world, call.at(other))?;
        let (peer_port, peer_memory) = (peer.port, peer.shared);
        let ((card, _), &mut QueuePair { port, .. }) = find(world, call.at(own))?;
        let path = path_between(world, [(card, port), (peer_card, peer_port)], gid_index)?;
        if path.mac.is_some() && sl > 7 {
            return Err(options.at("sl").must_be("a priority from 0 to 7 on Ethernet").into());
        }
        let mut attributes = common.remote_qp(peer_number);
        attributes.alternate_path = alternate_path(world, options, [card, peer_card])?;
        attributes.migration = attributes.alternate_path.map(|_| Migration::Rearm);

        let (_, own) = find(world, call.at(own))?;
        if own.service == Service::Ud {
            return Err(Stop::invalid("a UD QP is not connected: give each request its `to`"));
        }
        attributes.path = Some(path.sl(sl).rate(rate));
        attributes.pkey_index.get_or_insert(own.pkey_index);
        own.peer = Some((peer_card, peer_number, peer_memory));
        own.requests.clear();
        let qp = own.qp;
        world.drive(card, move |host| {
            host.modify_qp(qp, QpState::Reset, QpAttributes::default())?;
            host.bring_up(qp, QpState::ReadyToSend, attributes)
        })?;
    }
    Ok(Value::Null)
}

fn modify(world: &mut World, call: Call<'_>) -> Result<Value> {
    let known = ATTRIBUTES.into_iter().filter(|name| !["mtu", "psn", "rate"].contains(name));
    let known: Vec<_> = known.chain(["state", "migration"]).collect();
    let options = call.at("attributes").options(&known)?;
    let (state, mut attributes) = (options.at("state").choice(&STATES)?, attributes(options)?);
    attributes.migration = options.at("migration").choice(&MIGRATIONS)?;
    let ((card, _), own) = find(world, call.at("qp"))?;
    let (qp, peer) = (own.qp, own.peer);
    own.qkey = attributes.qkey.unwrap_or(own.qkey);
    if state == Some(QpState::Reset) {
        own.requests.clear();
    }
    match (options.at("alternate_port").given(), peer) {
        (Some(_), Some((peer, ..))) => {
            attributes.alternate_path = alternate_path(world, options, [card, peer])?
        }
        (Some(_), None) => return Err(Stop::invalid("`alternate_port` needs a connected QP")),
        (None, _) if options.at("sl").given().is_some() => {
            return Err(Stop::invalid("modify() takes `sl` only for an `alternate_port`"));
        }
        (None, _) => {}
    }
    world.drive(card, move |host| {
        let (now, current) = host.query_qp(qp)?;
        if attributes.alternate_path.is_some() {
            attributes.ack_timeout = attributes.ack_timeout.or(current.ack_timeout);
            attributes.pkey_index = attributes.pkey_index.or(current.pkey_index);
        }
        host.modify_qp(qp, state.unwrap_or(now), attributes).map(|()| Value::Null)
    })
}

fn name_of<T: PartialEq + Copy>(choices: &[(&'static str, T)], value: Option<T>) -> Value {
    choices.iter().find(|choice| Some(choice.1) == value).map(|choice| choice.0).into()
}

fn query(world: &mut World, call: Call<'_>) -> Result<Value> {
    let ((card, _), &mut QueuePair { qp, .. }) = find(world, call.at("qp"))?;
    let (state, attributes) = world.drive(card, move |host| host.query_qp(qp))?;
    Ok(json!({
        "state": name_of(&STATES, Some(state)),
        "migration": name_of(&MIGRATIONS, attributes.migration),
        "port": attributes.path.map(|path| path.port),
        "dlid": attributes.path.map(|path| path.dlid.0),
        "sl": attributes.path.map(|path| path.sl),
        "mtu": attributes.mtu.map(Mtu::bytes),
        "send_psn": attributes.send_psn.map(|psn| psn.0),
        "receive_psn": attributes.receive_psn.map(|psn| psn.0),
    }))
}

fn change_groups(world: &mut World, call: Call<'_>, attach: bool) -> Result<Value> {
    let ((card, _), &mut QueuePair { qp, .. }) = find(world, call.at("qp"))?;
    let mgid = call.at("mgid").get()?;
    let change = move |host: &mut lab::driver::Host<'_>| match attach {
        true => host.attach(qp, mgid, false),
        false => host.detach(qp, mgid),
    };
    world.drive(card, change).map(|()| Value::Null)
}
