//! Rhai's values to plain data, and back.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rhai::{Array, Blob, Dynamic, Engine, ImmutableString, Map};
use serde_json::{Value, json};

use crate::functions::Names;
use crate::stop::{Result, Stop};
use crate::value::Vocabulary;
use crate::world::World;

const MAX_DEPTH: usize = 32;

/// A control command's answer that the lab's state allows no other. Patterns see a map of `error`.
/// It is no map to Rhai, so that a script that takes it for a list of rows cannot count it.
#[derive(Clone)]
pub(super) struct Refusal(pub String);

impl Refusal {
    pub fn register(engine: &mut Engine) {
        engine
            .register_type_with_name::<Self>("refusal")
            .register_get("error", |refusal: &mut Self| refusal.0.clone())
            .register_get("error", |_: &mut Array| ())
            .register_fn("to_string", |refusal: &mut Self| refusal.0.clone())
            .register_fn("to_debug", |refusal: &mut Self| refusal.0.clone())
            .register_fn("print", |refusal: &mut Self| refusal.0.clone());
    }
}

pub(super) fn to_data(value: &Dynamic) -> Result<Value> {
    to_data_within(value, MAX_DEPTH)
}

fn to_data_within(value: &Dynamic, depth: usize) -> Result<Value> {
    let too_deep = || Stop::invalid(format!("a value is nested more than {MAX_DEPTH} deep"));
    let depth = depth.checked_sub(1).ok_or_else(too_deep)?;
    Ok(if value.is_unit() {
        Value::Null
    } else if let Ok(flag) = value.as_bool() {
        flag.into()
    } else if let Ok(number) = value.as_int() {
        number.into()
    } else if let Ok(number) = value.as_float() {
        let finite = serde_json::Number::from_f64(number);
        finite.ok_or_else(|| Stop::invalid(format!("{number} is no number to work with")))?.into()
    } else if value.is_string() || value.is_char() {
        value.to_string().into()
    } else if let Some(bytes) = value.read_lock::<Blob>() {
        bytes.as_slice().into()
    } else if let Some(items) = value.read_lock::<Array>() {
        items.iter().map(|item| to_data_within(item, depth)).collect::<Result<_>>()?
    } else if let Some(map) = value.read_lock::<Map>() {
        let fields = map.iter().map(|(name, v)| Ok((name.to_string(), to_data_within(v, depth)?)));
        Value::Object(fields.collect::<Result<_>>()?)
    } else if let Some(refusal) = value.read_lock::<Refusal>() {
        json!({ "error": refusal.0 })
    } else {
        return Err(Stop::invalid(
            "only numbers, text, true, false, lists and maps can be given to this function",
        ));
    })
}

/// What the lab has given the script.
#[derive(Default)]
pub(super) struct Given {
    /// To suggest from.
    pub field_names: BTreeSet<String>,
    /// One copy of each of the lab's names. The script's values share it until they are changed, so
    /// its address tells a port's state from other text that happens to read "DOWN".
    names: BTreeMap<(Names, String), ImmutableString>,
    addresses: BTreeMap<usize, Names>,
}

impl Given {
    /// Which fields hold names depends on the value's `source`, as in [`Names::of`].
    pub fn convert(&mut self, value: Value, source: Option<&str>) -> Dynamic {
        match value {
            Value::Null => Dynamic::UNIT,
            Value::Bool(flag) => flag.into(),
            Value::Number(number) => {
                let whole = number.as_i64().or(number.as_u64().map(u64::cast_signed));
                whole.map_or_else(|| number.as_f64().unwrap_or_default().into(), Dynamic::from_int)
            }
            Value::String(text) => text.into(),
            Value::Array(items) => {
                Dynamic::from_array(items.into_iter().map(|it| self.convert(it, source)).collect())
            }
            Value::Object(fields) => {
                let is_event = source.is_some_and(|source| source.contains("event"));
                let kind = fields.get("kind").and_then(Value::as_str).filter(|_| is_event);
                let source = kind.or(source).map(str::to_owned);
                let field = |(name, value): (String, Value)| {
                    // A request's `id` is the script's own.
                    let source = source.as_deref().filter(|_| name != "id");
                    let value = match (source.and_then(|source| Names::of(source, &name)), value) {
                        (Some(names), Value::String(text)) => self.name(names, text).into(),
                        (_, value) => self.convert(value, source),
                    };
                    let key = name.as_str().into();
                    self.field_names.insert(name);
                    (key, value)
                };
                // Collecting fills the tree's nodes, where inserting would leave them half empty.
                Dynamic::from_map(fields.into_iter().map(field).collect())
            }
        }
    }

    fn name(&mut self, names: Names, text: String) -> ImmutableString {
        let name = self.names.entry((names, text)).or_insert_with_key(|key| key.1.as_str().into());
        self.addresses.insert(name.as_ptr().addr(), names);
        name.clone()
    }

    /// The set of names that a value is from, if the lab gave it.
    pub fn set_of(&self, value: &Dynamic) -> Option<Names> {
        self.addresses.get(&value.read_lock::<ImmutableString>()?.as_ptr().addr()).copied()
    }

    /// The names in that set, unless the value shows that some are missing.
    pub fn vocabulary(&self, world: &mut World, value: &Dynamic) -> Result<Option<Rc<Vocabulary>>> {
        let (Some(names), Some(text)) = (self.set_of(value), value.read_lock::<ImmutableString>())
        else {
            return Ok(None);
        };
        Ok(Some(names.in_world(world)?).filter(|vocabulary| vocabulary.knows(&text)))
    }
}
