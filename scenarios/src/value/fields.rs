//! Binary layouts as maps of their fields.

use std::net::Ipv6Addr;

use ib_protocol::Gid;
use ib_protocol::layout::{Layout, Span};
use serde_json::{Map, Value};

use super::{Argument, Bytes, integer, unknown};
use crate::stop::Result;

const GID_BITS: usize = 128;
/// Fields that hold text, padded with zeros.
const TEXTS: [&str; 2] = ["description", "name"];

/// Each field's name and place. Reserved ones are here too, as component masks count them.
#[derive(Clone, Default)]
pub(crate) struct Fields(Vec<(&'static str, Span)>);

impl Fields {
    pub fn of<L: Layout>() -> Self {
        Self(L::FIELDS.to_vec())
    }

    pub fn one(name: &'static str, span: Span) -> Self {
        Self(vec![(name, span)])
    }

    /// Puts the fields of `inner` in place of the field that holds them.
    pub fn nesting(mut self, name: &str, inner: Self) -> Self {
        if let Some(index) = self.0.iter().position(|field| field.0 == name) {
            let start = self.0[index].1.start;
            let moved =
                |(name, span): (_, Span)| (name, Span { start: start + span.start, ..span });
            self.0.splice(index..=index, inner.0.into_iter().map(moved));
        }
        self
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|field| field.0).filter(|name| !name.starts_with("reserved"))
    }

    /// The bytes that the fields reach.
    pub fn size(&self) -> usize {
        self.0.iter().map(|field| field.1.range().end).max().unwrap_or(0)
    }

    fn find(&self, name: &str) -> Option<(usize, Span)> {
        self.0.iter().position(|field| field.0 == name).map(|index| (index, self.0[index].1))
    }
}

/// The fields that lie within `bytes`.
pub(crate) fn read_fields(fields: &Fields, bytes: &[u8]) -> Map<String, Value> {
    let read = |name: &str| {
        let (_, span) = fields.find(name)?;
        let whole = bytes.get(span.range())?;
        let value = match span.width {
            1 => (span.get(bytes) == 1).into(),
            ..=64 => integer(span.get(bytes)),
            GID_BITS if name.ends_with("gid") => {
                Ipv6Addr::from(<[u8; 16]>::try_from(whole).ok()?).to_string().into()
            }
            _ if TEXTS.contains(&name) => {
                String::from_utf8_lossy(whole.split(|&byte| byte == 0).next()?).into()
            }
            _ => whole.into(),
        };
        Some((name.to_owned(), value))
    };
    fields.names().filter_map(read).collect()
}

/// Stores the fields of a map in `bytes`, and returns a mask with a bit for each.
pub(crate) fn write_fields(fields: &Fields, map: Argument<'_>, bytes: &mut [u8]) -> Result<u64> {
    let mut components = 0;
    for (name, value) in map.map()?.into_iter().flatten() {
        let (index, span) =
            fields.find(name).ok_or_else(|| unknown("field", name, fields.names()))?;
        let given = Argument { name, value };
        match span.width {
            1 => span.set(bytes, given.get::<bool>()?.into()),
            ..=64 => {
                span.set(bytes, given.between(0, u64::MAX >> (64 - span.width))?.unwrap_or(0));
            }
            GID_BITS if name.ends_with("gid") => {
                bytes[span.range()].copy_from_slice(&given.get::<Gid>()?.0);
            }
            _ => {
                let (Bytes(content), place) = (given.get()?, &mut bytes[span.range()]);
                if content.len() > place.len() {
                    return Err(given.must_be(&format!("at most {} bytes", place.len())).into());
                }
                place.fill(0);
                place[..content.len()].copy_from_slice(&content);
            }
        }
        components |= 1_u64.checked_shl(index.try_into().unwrap_or(u32::MAX)).unwrap_or(0);
    }
    Ok(components)
}
