//! Work requests, their completions, and the memory that a QP shares with its peer.

use ib_protocol::layout::Layout;
use ib_protocol::packet::Grh;
use ib_protocol::{Lid, Qpn};
use lab::CardId;
use lab::driver::{Completion, Operation, Path, Region, Service, Status, Work};
use serde_json::{Value, json};

use super::queue_pairs::{find, path_between};
use super::vocabulary::map_pattern;
use super::{Body, Call, Function, Rows, function};
use crate::stop::{Result, Stop};
use crate::value::{Argument, Bytes, Pattern, as_test, capitals, integer, memory_text, show};
use crate::world::World;
use crate::world::queue_pair::QueuePair;

pub(super) const FUNCTIONS: &[Function] = &[
    function("post_send(qp, request)", post_send),
    function("post_receive(qp, request?)", post_receive),
    function("wait_completion(qp, pattern?, within?)", wait_completion),
    Function { signature: "poll(qp)", body: Body::Rows(poll) },
    function("read_memory(qp, offset, length)", read_memory),
    function("write_memory(qp, offset, data)", write_memory),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Send,
    Write,
    Read,
    FetchAdd,
    CompareSwap,
}

/// Each operation, with the fields that it takes besides [`EVERY_SEND`].
const KINDS: [(&str, (Kind, &[&str])); 5] = [
    ("SEND", (Kind::Send, &["data", "length", "immediate", "to"])),
    ("WRITE", (Kind::Write, &["data", "length", "immediate", "offset", "rkey"])),
    ("READ", (Kind::Read, &["length", "offset", "rkey"])),
    ("FETCH_ADD", (Kind::FetchAdd, &["add", "offset", "rkey"])),
    ("COMPARE_SWAP", (Kind::CompareSwap, &["compare", "swap", "offset", "rkey"])),
];
const EVERY_SEND: [&str; 4] = ["op", "id", "signaled", "lkey"];
const COMPLETION_FIELDS: [&str; 12] = [
    "id",
    "status",
    "vendor_error",
    "queue",
    "op",
    "length",
    "data",
    "original",
    "immediate",
    "source_qp",
    "source_lid",
    "sl",
];
const USUAL_RECEIVE: u32 = 4096;
const ATOMIC_BYTES: u32 = 8;

/// The room for a GRH, which a datagram's receive starts with.
fn headroom(queue_pair: &QueuePair) -> u32 {
    if queue_pair.service == Service::Ud { Grh::SIZE.try_into().unwrap_or(0) } else { 0 }
}

/// Where a datagram goes: to a QP, to a group as the SA describes it, or to an address.
fn destination(
    world: &mut World,
    to: Argument<'_>,
    own @ (_, port): (lab::CardId, u8),
    own_qkey: u32,
) -> Result<(Path, Qpn, u32)> {
    if to.field("number").given().is_some() {
        let ((card, number), &mut QueuePair { port: peer_port, qkey, .. }) = find(world, to)?;
        return Ok((path_between(world, [own, (card, peer_port)], None)?, number, qkey));
    }
    if to.field("mlid").given().is_some() {
        let path = Path::to(Lid(to.field("mlid").get()?)).port(port).sl(to.field("sl").or(0)?);
        let path = path.dgid(to.field("mgid").get()?);
        return Ok((path, Qpn::MULTICAST, to.field("qkey").or(own_qkey)?));
    }
    if let Some(mgid) = to.field("mgid").get::<Option<ib_protocol::Gid>>()? {
        let [.., a, b, c, d] = mgid.0;
        // An IPv6 group's MAC (RFC 2464), from the link-local address.
        let path = Path::default()
            .port(port)
            .gid_index(1)
            .dgid(mgid)
            .mac(ib_protocol::ethernet::Mac([0x33, 0x33, a, b, c, d]));
        return Ok((path, Qpn::MULTICAST, to.field("qkey").or(own_qkey)?));
    }
    let address = to.options(&["lid", "qp", "qkey", "sl", "gid"])?;
    let mut path = Path::to(Lid(address.at("lid").get()?)).port(port);
    (path.sl, path.dgid) =
        (address.at("sl").between(0, 15)?.unwrap_or(0), address.at("gid").get()?);
    Ok((path, Qpn(address.at("qp").get()?), address.at("qkey").or(own_qkey)?))
}

fn post_send(world: &mut World, call: Call<'_>) -> Result<Value> {
    let request = call.at("request");
    let op = Argument { name: "op", ..request.field("op") };
    let (kind, fields) = op.choice(&KINDS)?.unwrap_or(KINDS[0].1);
    let request = request.options(&[&EVERY_SEND, fields].concat())?;
    let data = request.at("data").get::<Option<Bytes>>()?.map(|bytes| bytes.0);
    let length = match (kind, &data, request.at("length").get()?) {
        (Kind::FetchAdd | Kind::CompareSwap, ..) => ATOMIC_BYTES,
        (_, Some(_), Some(_)) => return Err(Stop::invalid("give `data` or `length`, not both")),
        (_, Some(data), None) => data.len().try_into().unwrap_or(u32::MAX),
        (_, None, length) => length.unwrap_or(0),
    };
    let ((card, _), &mut QueuePair { service, port, qkey, peer, .. }) = find(world, call.at("qp"))?;
    let to = match (service, request.at("to").given()) {
        (Service::Ud, Some(to)) => Some(destination(world, to, (card, port), qkey)?),
        (Service::Ud, None) => return Err(Stop::invalid("a UD QP can only send, and needs `to`")),
        (_, Some(_)) => return Err(Stop::invalid("`to` is for a UD QP")),
        (_, None) => None,
    };
    let remote = || {
        let (.., memory) = peer.ok_or_else(|| Stop::invalid("the QP has no peer: connect() it"))?;
        let slice = memory.slice(request.at("offset").or(0_u32)?.into(), length);
        Ok::<_, Stop>(slice.with_key(request.at("rkey").or(slice.key)?))
    };
    let position = world.position;
    let own = find(world, call.at("qp"))?.1;
    let (id, offset) = own.requests.admit(request.at("id").value, true, length, position)?;
    let (qp, buffers) = (own.qp, own.buffers);
    let local = buffers.slice(offset, length).with_key(request.at("lkey").or(buffers.key)?);
    let data = data.unwrap_or_else(|| vec![0; length as usize]);
    let is_inline = (1..=own.inline).contains(&length);
    let mut work = match kind {
        Kind::Send if is_inline => Work::send(&[]).inline(&data),
        Kind::Write if is_inline => Work::write(&[], remote()?).inline(&data),
        Kind::Send => Work::send(&[local]),
        Kind::Write => Work::write(&[local], remote()?),
        Kind::Read => Work::read(&[local], remote()?),
        Kind::FetchAdd => Work::fetch_add(local, remote()?, request.at("add").get()?),
        Kind::CompareSwap => {
            let (compare, swap) = (request.at("compare").get()?, request.at("swap").get()?);
            Work::compare_swap(local, remote()?, compare, swap)
        }
    }
    .id(id);
    if let Some(value) = request.at("immediate").get()? {
        work = work.immediate(value);
    }
    if let Some((path, number, qkey)) = to {
        work = work.to(path, number, qkey);
    }
    if !request.at("signaled").or(true)? {
        work = work.unsignaled();
    }
    world.drive(card, move |host| {
        host.write(buffers, offset, &data)?;
        host.post_send(qp, &work).map(|()| Value::Null)
    })
}

fn post_receive(world: &mut World, call: Call<'_>) -> Result<Value> {
    let request = call.at("request").options(&["id", "length", "lkey"])?;
    let position = world.position;
    let ((card, _), own) = find(world, call.at("qp"))?;
    let length = request.at("length").or(USUAL_RECEIVE)?.saturating_add(headroom(own));
    let (id, offset) = own.requests.admit(request.at("id").value, false, length, position)?;
    let (qp, buffers) = (own.qp, own.buffers);
    let slice = buffers.slice(offset, length).with_key(request.at("lkey").or(buffers.key)?);
    world.drive(card, move |host| host.post_receive(qp, id, &[slice]).map(|()| Value::Null))
}

fn take_completion(world: &mut World, qp: Argument<'_>) -> Result<Option<Value>> {
    let (key @ (card, _), &mut QueuePair { cq, .. }) = find(world, qp)?;
    let Some(done) = world.drive(card, move |host| host.poll(cq))? else { return Ok(None) };
    if done.status != Status::Success && done.status != Status::Flushed {
        world.polled_error(key)?;
    }
    let own = find(world, qp)?.1;
    let (buffers, headroom) = (own.buffers, if done.is_send { 0 } else { headroom(own) });
    let request = own.requests.retire(done.id);
    let request =
        request.ok_or_else(|| Stop::failed(format!("no request is under way for {done:?}")))?;
    let length = match done.operation {
        Some(Operation::Receive | Operation::ReceiveWrite | Operation::Read) => {
            done.length.saturating_sub(headroom)
        }
        _ => request.length.saturating_sub(headroom),
    };
    let came = match done.operation {
        Some(
            Operation::Receive | Operation::Read | Operation::FetchAdd | Operation::CompareSwap,
        ) => {
            let start = (request.offset + headroom).into();
            Some(world.drive(card, move |host| host.read(buffers, start, length as usize))?)
        }
        _ => None,
    };
    Ok(Some(completion_value(&done, request.id, length, came, headroom > 0)))
}

fn completion_value(
    done: &Completion,
    id: Value,
    length: u32,
    came: Option<Vec<u8>>,
    is_datagram: bool,
) -> Value {
    let is_ok = done.status == Status::Success;
    let is_atomic = matches!(done.operation, Some(Operation::FetchAdd | Operation::CompareSwap));
    let word = came.as_deref().filter(|_| is_atomic).and_then(|bytes| bytes.try_into().ok());
    let sender = |field: u32| (is_ok && is_datagram).then_some(field);
    json!({
        "id": id,
        "status": done.status.syndrome().map_or("OK".to_owned(), |syndrome| syndrome.to_string()),
        "vendor_error": (!is_ok).then_some(done.vendor_syndrome),
        "queue": if done.is_send { "send" } else { "receive" },
        "op": done.operation.as_ref().map(capitals),
        "length": is_ok.then_some(length),
        "data": came.as_deref().filter(|_| !is_atomic).map(memory_text),
        "original": word.map(|word| integer(u64::from_le_bytes(word))),
        "immediate": done.immediate,
        "source_qp": sender(done.source_qp.0),
        "source_lid": sender(done.source_lid.0.into()),
        "sl": sender(done.sl.into()),
    })
}

fn wait_completion(world: &mut World, call: Call<'_>) -> Result<Value> {
    let (given, within) = (call.at("pattern"), call.within()?);
    map_pattern(world, call.function.name(), &COMPLETION_FIELDS, given)?;
    let mut expected = given.given().map_or_else(|| json!({}), |given| given.value.clone());
    if as_test(&expected).is_none() && expected.get("status").is_none() {
        expected["status"] = "OK".into();
    }
    world.expectations += 1;
    let Some(done) = world.wait(within, |world| take_completion(world, call.at("qp")))? else {
        let headline = format!("no completion came within {within:?}");
        let state = find(world, call.at("qp"))?.1.requests.count();
        let actual = format!("none; requests under way on this QP: {state}");
        return Err(Stop::mismatch(&headline, show(&expected), actual));
    };
    Pattern::require("the next completion is another", "", &expected, &done).map(|()| done)
}

fn poll(world: &mut World, call: Call<'_>, rows: Rows<'_>) -> Result<Value> {
    while let Some(done) = take_completion(world, call.at("qp"))? {
        rows(done);
    }
    Ok(Value::Null)
}

/// The memory that a QP shares, if it reaches as far as `end`.
fn shared_memory(world: &mut World, qp: Argument<'_>, end: u64) -> Result<(CardId, Region)> {
    let ((card, _), &mut QueuePair { shared, memory, .. }) = find(world, qp)?;
    if end > memory.into() {
        return Err(Stop::invalid(format!("that is past the end of the QP's {memory} bytes")));
    }
    Ok((card, shared))
}

fn read_memory(world: &mut World, call: Call<'_>) -> Result<Value> {
    let offset = u64::from(call.at("offset").get::<u32>()?);
    let length = call.at("length").get::<u32>()? as usize;
    let (card, shared) = shared_memory(world, call.at("qp"), offset + length as u64)?;
    world.drive(card, move |host| Ok(memory_text(&host.read(shared, offset, length)?).into()))
}

fn write_memory(world: &mut World, call: Call<'_>) -> Result<Value> {
    let (offset, Bytes(data)) =
        (u64::from(call.at("offset").get::<u32>()?), call.at("data").get()?);
    let (card, shared) = shared_memory(world, call.at("qp"), offset + data.len() as u64)?;
    world.drive(card, move |host| host.write(shared, offset, &data).map(|()| Value::Null))
}
