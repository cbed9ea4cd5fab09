//! A request, the records that answer it, and the reason when there are none.

use ib_protocol::Time;
use ib_protocol::layout::{Layout, bits};
use ib_protocol::mad::sa::{self, Record, SaMad};
use ib_protocol::mad::{Address, Attribute, Method, Status};

use crate::subnet::{Station, Subnet};

/// Room for every forwarding table of a subnet of 12,000 hosts.
const MAX_TABLE_BYTES: usize = 32 << 20;

pub(super) struct Query<'a> {
    pub mad: &'a SaMad,
    /// The data of all its segments, if it came by RMPP.
    pub segments: &'a [u8],
    pub from: Address,
    pub subnet: &'a Subnet,
    pub requester: &'a Station,
    pub now: Time,
}

pub(super) struct Refusal {
    pub status: Status,
    pub why: String,
}

/// An `Err` with a status and a formatted reason. With no status, the request is invalid.
macro_rules! refuse {
    ($status:ident, $($why:tt)+) => {
        Err($crate::sa::query::Refusal {
            status: ib_protocol::mad::Status::$status,
            why: format!($($why)+),
        })
    };
    ($($why:tt)+) => { refuse!(SA_REQUEST_INVALID, $($why)+) };
}
pub(super) use refuse;

impl Query<'_> {
    /// Whether the request gives all of these components.
    pub fn has(&self, components: u64) -> bool {
        self.mad.components() & components == components
    }

    pub fn is_get(&self) -> bool {
        self.mad.mad().method() == Method::GET
    }

    /// Whether it holds the SM_Key. One with a wrong key does not get this far.
    pub fn is_trusted(&self) -> bool {
        self.mad.sm_key() != 0
    }

    /// Refuses the request unless it gives these components of `R`.
    pub fn require<R: Record>(&self, components: u64, status: Status) -> Result<(), Refusal> {
        let missing = (0..)
            .zip(R::FIELDS)
            .filter(|(bit, _)| (components & !self.mad.components()) >> bit & 1 != 0);
        let names: Vec<_> = missing.map(|(_, (name, _))| *name).collect();
        let why = || format!("the component mask lacks {}", names.join(", "));
        if names.is_empty() { Ok(()) } else { Err(Refusal { status, why: why() }) }
    }

    /// Whether `record` agrees with the request's in each component that it gives, but `ignored`.
    /// `widths` has each component's bits, in order.
    pub fn matches<R: Layout>(&self, record: &R, widths: &[usize], ignored: u64) -> bool {
        let (asked, own) = (self.mad.data(), record.as_bytes());
        let components = self.mad.components() & !ignored;
        let mut end = 0;
        widths.iter().enumerate().all(|(component, &width)| {
            let span = bits(end, width);
            end += width;
            match width {
                _ if components >> component & 1 == 0 => true,
                ..=64 => span.get(&asked) == span.get(own),
                _ => asked[span.range()] == own[span.range()],
            }
        })
    }
}

/// Records, each padded to a multiple of 8 bytes.
#[derive(Default)]
pub(super) struct Table {
    pub bytes: Vec<u8>,
    stride: usize,
    pub why_empty: Option<String>,
}

impl Table {
    pub fn of<R: Layout>(record: &R) -> Self {
        let (mut bytes, stride) = (record.as_bytes().to_vec(), R::SIZE.next_multiple_of(8));
        bytes.resize(stride, 0);
        Self { bytes, stride, why_empty: None }
    }

    pub fn push<R: Layout>(&mut self, record: &R) -> Result<(), Refusal> {
        if self.bytes.len() >= MAX_TABLE_BYTES {
            let limit = MAX_TABLE_BYTES >> 20;
            return refuse!(SA_NO_RESOURCES, "the table is larger than {limit} MiB");
        }
        self.stride = R::SIZE.next_multiple_of(8);
        self.bytes.extend(record.as_bytes());
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        Ok(())
    }

    /// Notes why a record was passed over, in case none is found. The first reason stands.
    pub fn explain(&mut self, why: impl FnOnce() -> String) {
        self.why_empty.get_or_insert_with(why);
    }

    pub fn len(&self) -> usize {
        self.bytes.len().checked_div(self.stride).unwrap_or(0)
    }

    pub fn attribute_offset(&self) -> u16 {
        u16::try_from(self.stride / 8).unwrap_or(0)
    }
}

pub(super) fn name(attribute: Attribute) -> String {
    match sa::record_name(attribute) {
        _ if attribute == Attribute::CLASS_PORT_INFO => "ClassPortInfo".into(),
        Some(name) => name.into(),
        None => format!("attribute {:#x}", attribute.0),
    }
}
