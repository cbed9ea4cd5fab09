//! MADs and SA requests from built-in hosts.

use std::time::Duration;

use ib_protocol::Lid;
use ib_protocol::mad::sa::{RmppType, SaMad};
use ib_protocol::mad::{Attribute, Class, Counter, Mad, Method, Status};
use lab::CardId;
use lab::driver::Path;
use serde_json::{Value, json};

use super::attributes::{mad_attributes, sa_records};
use super::{Body, Call, Function, Rows, function};
use crate::stop::{Result, Stop};
use crate::value::{Argument, Bytes, choose, integer, named_numbers, read_fields, write_fields};
use crate::world::World;

pub(super) const FUNCTIONS: &[Function] = &[
    function("mad(host, request)", mad),
    Function { signature: "sa(host, request)", body: Body::Rows(sa) },
];

const ANSWER_TIME: Duration = Duration::from_secs(1);
const NO_ANSWER: &str = "TIMEOUT";
const SMP_DATA_BYTES: usize = 64;
/// How many segments of a table the SA may send ahead.
const WINDOW: u32 = 16;
const MAX_SEGMENTS: u32 = 1 << 16;

fn method(given: Argument<'_>) -> Result<Method> {
    let names = named_numbers(0..=u8::MAX, |code| Method(code).name());
    given.given().map_or(Ok(Method::GET), |given| Ok(Method(given.code(&names)?)))
}

/// One request, and the answers that it gets.
struct Exchange {
    card: CardId,
    path: Path,
    tid: u64,
    within: Duration,
    answers: std::collections::VecDeque<Mad>,
}

impl Exchange {
    fn new(world: &mut World, card: CardId, path: Path, within: Duration) -> Self {
        world.last_tid += 1;
        Self { card, path, tid: world.last_tid, within, answers: Default::default() }
    }

    fn send(&self, world: &mut World, mad: &Mad) -> Result<()> {
        let (path, mad) = (self.path, mad.with_tid(self.tid));
        world.drive(self.card, move |host| host.send_mad(path, &mad))
    }

    fn next(&mut self, world: &mut World) -> Result<Option<Mad>> {
        world.wait(self.within, |world| {
            let came = world.drive(self.card, |host| Ok(host.take_mads()))?.into_iter();
            let is_ours = |mad: &Mad| mad.tid() == self.tid && mad.method().is_response();
            self.answers.extend(came.map(|received| received.mad).filter(is_ours));
            Ok(self.answers.pop_front())
        })
    }

    /// The records of a table that starts with `segment`, or `None` if the transfer breaks off.
    fn table(&mut self, world: &mut World, mut segment: SaMad) -> Result<Option<Vec<u8>>> {
        let (mut data, mut taken) = (Vec::new(), 0);
        while segment.rmpp_type() == RmppType::DATA && taken < MAX_SEGMENTS {
            let is_next = segment.segment() == taken + 1;
            let is_last = is_next && segment.rmpp_last();
            if is_next {
                let length = (segment.payload_len() as usize).saturating_sub(SaMad::HEADER_LEN);
                data.extend(segment.data().iter().take(if is_last { length } else { usize::MAX }));
                taken += 1;
            }
            if is_last || !is_next || taken % WINDOW == 1 {
                let ack = SaMad(segment.mad().with_method(Method::GET_TABLE).0).with_records(&[]);
                let ack =
                    ack.with_rmpp_type(RmppType::ACK).with_rmpp_first(false).with_rmpp_last(false);
                let window = taken.saturating_sub(1) / WINDOW * WINDOW + 1 + WINDOW;
                self.send(world, &ack.with_segment(taken).with_window_last(window).mad())?;
            }
            if is_last {
                return Ok(Some(data));
            }
            let Some(next) = self.next(world)? else { break };
            segment = SaMad(next.0);
        }
        Ok(None)
    }
}

fn mad(world: &mut World, call: Call<'_>) -> Result<Value> {
    let card = world.builtin(call.at("host"))?;
    let request = call.at("request").options(&[
        "attribute",
        "class",
        "method",
        "modifier",
        "lid",
        "path",
        "port",
        "m_key",
        "data",
        "fields",
        "within",
    ])?;
    let attributes = mad_attributes();
    let (class, attribute, fields) = match request.at("attribute").value {
        Value::Number(_) => {
            let class = Class(request.at("class").or(Class::SUBNET.0)?);
            (class, Attribute(request.at("attribute").get()?), Default::default())
        }
        _ if request.at("class").given().is_some() => {
            return Err(Stop::invalid("`class` is for an attribute that is given by its number"));
        }
        _ => {
            let names: Vec<_> = attributes.iter().map(|known| (known.name, known)).collect();
            let known = choose("attribute", &request.at("attribute").get::<String>()?, &names)?;
            (known.class, known.number, known.fields.clone())
        }
    };
    let (method, modifier) = (method(request.at("method"))?, request.at("modifier").or(0)?);
    let (lid, hops) = (request.at("lid").get()?, request.at("path").get::<Option<Vec<u8>>>()?);
    let (mut mad, dlid) = match (lid, &hops) {
        (Some(lid), None) => (Mad::request(class, method, attribute, modifier), Lid(lid)),
        (None, Some(hops)) if class.is_subnet() && hops.len() <= Mad::MAX_HOPS.into() => {
            (Mad::directed(method, attribute, modifier, hops), Lid::PERMISSIVE)
        }
        _ => return Err(Stop::invalid("give `lid`, or for an SMP a `path` of up to 63 ports")),
    };
    let room = if class.is_subnet() { SMP_DATA_BYTES } else { mad.data_bytes().len() };
    let Bytes(data) = request.at("data").or(Bytes(Vec::new()))?;
    if data.len() > room {
        return Err(request.at("data").must_be(&format!("at most {room} bytes")).into());
    }
    mad.set_m_key(request.at("m_key").or(0)?);
    mad.data_bytes_mut()[..data.len()].copy_from_slice(&data);
    write_fields(&fields, request.at("fields"), mad.data_bytes_mut())?;

    let first_hop = hops.and_then(|hops| hops.first().copied());
    let path = Path::to(dlid).port(request.at("port").or(first_hop.unwrap_or(1))?);
    let mut exchange = Exchange::new(world, card, path, request.at("within").or(ANSWER_TIME)?);
    exchange.send(world, &mad)?;
    let Some(answer) = exchange.next(world)? else {
        return Ok(json!({ "status": NO_ANSWER, "fields": null, "data": null }));
    };
    let mut fields = read_fields(&fields, answer.data_bytes());
    let counters =
        Counter::ALL.iter().filter(|c| class == Class::PERFORMANCE && c.attribute() == attribute);
    fields.extend(counters.map(|c| (c.name().to_owned(), integer(c.read(&answer)))));
    let (status, data) = (answer.status().to_string(), &answer.data_bytes()[..room]);
    Ok(json!({ "status": status, "fields": fields, "data": data }))
}

fn sa(world: &mut World, call: Call<'_>, rows: Rows<'_>) -> Result<Value> {
    let card = world.builtin(call.at("host"))?;
    let known = ["attribute", "method", "fields", "components", "port", "sm_key", "within"];
    let request = call.at("request").options(&known)?;
    let records = sa_records();
    let names: Vec<_> = records.iter().map(|known| (known.name, known)).collect();
    let record = choose("attribute", &request.at("attribute").get::<String>()?, &names)?;
    let mut data = [0; SaMad::DATA_LEN];
    let components = write_fields(&record.fields, request.at("fields"), &mut data)?;
    let components = request.at("components").or(components)?;
    let mad = Mad::request(record.class, method(request.at("method"))?, record.number, 0);
    let mad = SaMad(mad.0).with_components(components).with_data(data);
    let mad = mad.with_sm_key(request.at("sm_key").or(0)?).mad();

    let port = request.at("port").between(1, 2)?.unwrap_or(1);
    let path = world.bench()?.with(move |lab, _| {
        let to_sm = lab.card(card).port(port).filter(|own| own.sm_lid().is_unicast());
        let path = to_sm.map(|own| Path::to(own.sm_lid()).port(port).sl(own.sm_sl()));
        path.ok_or_else(|| Stop::failed(format!("port {port} of {} knows no SM", lab.name(card))))
    })?;
    let mut exchange = Exchange::new(world, card, path, request.at("within").or(ANSWER_TIME)?);
    exchange.send(world, &mad)?;
    let unanswered = json!({ "status": NO_ANSWER });
    let Some(answer) = exchange.next(world)?.map(|answer| SaMad(answer.0)) else {
        return Ok(unanswered);
    };
    let (status, stride) = (answer.mad().status(), 8 * usize::from(answer.attribute_offset()));
    let (data, stride) = match answer.rmpp_active() {
        true => match exchange.table(world, answer)? {
            Some(data) => (data, stride.max(record.fields.size())),
            None => return Ok(unanswered),
        },
        false => (answer.data().to_vec(), SaMad::DATA_LEN),
    };
    // A join is answered before the switches have their new tables.
    world.settle()?;
    let records = data.chunks(stride).filter(|_| status == Status::OK);
    records.for_each(|bytes| rows(read_fields(&record.fields, bytes).into()));
    Ok(json!({ "status": status.to_string() }))
}
