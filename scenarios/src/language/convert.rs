//! Rhai's values to plain data, and back.

use std::collections::BTreeSet;

use rhai::{Array, Blob, Dynamic, Map};
use serde_json::Value;

use crate::stop::{Result, Stop};

const DEEPEST: usize = 32;

pub(super) fn to_data(value: &Dynamic) -> Result<Value> {
    to_data_within(value, DEEPEST)
}

fn to_data_within(value: &Dynamic, depth: usize) -> Result<Value> {
    let too_deep = || Stop::invalid(format!("a value is nested more than {DEEPEST} deep"));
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
    } else {
        return Err(Stop::invalid(
            "only numbers, text, true, false, lists and maps can be given to this function",
        ));
    })
}

/// Notes the name of each field in `field_names`.
pub(super) fn from_data(value: Value, field_names: &mut BTreeSet<String>) -> Dynamic {
    match value {
        Value::Null => Dynamic::UNIT,
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => match number.as_i64().or(number.as_u64().map(u64::cast_signed)) {
            Some(whole) => whole.into(),
            None => number.as_f64().unwrap_or_default().into(),
        },
        Value::String(text) => text.into(),
        Value::Array(items) => Dynamic::from_array(
            items.into_iter().map(|item| from_data(item, field_names)).collect(),
        ),
        Value::Object(fields) => {
            let mut map = Map::new();
            for (name, value) in fields {
                map.insert(name.as_str().into(), from_data(value, field_names));
                field_names.insert(name);
            }
            Dynamic::from_map(map)
        }
    }
}
