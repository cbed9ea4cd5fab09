//! The checks of a key that all generations make, and their words.

use std::ops::Range;

use ib_protocol::diagnosis::{Object, Result};
use ib_protocol::{Diagnosis, Qpn, diagnosis, ensure};
use transport::Access;

use crate::profile::{Limits, log2};

/// Who presents a key.
#[derive(Clone, Copy)]
pub(crate) struct Principal {
    pub pd: u32,
    pub qpn: Qpn,
    pub may_use_reserved_lkey: bool,
}

impl Principal {
    pub fn check_pd(self, key: u32, pd: u32, key_name: &str) -> Result<()> {
        ensure!(
            pd == self.pd,
            WRONG_DOMAIN,
            "{key_name} {key:#x} belongs to PD {pd:#x}, not to PD {:#x}",
            self.pd
        );
        Ok(())
    }
}

/// Why a key is not valid.
#[derive(Clone, Copy)]
pub enum Invalid {
    Unknown,
    Free,
    /// Its entry now has this key.
    Stale(u32),
}

#[cold]
pub fn invalid(key_name: &str, key: u32, why: Invalid) -> Box<Diagnosis> {
    let why = match why {
        Invalid::Unknown => "names no region or window".to_owned(),
        Invalid::Free => "is free: it was invalidated, or never bound or registered".to_owned(),
        Invalid::Stale(current) => format!("is stale: its entry now has key {current:#x}"),
    };
    about_key(diagnosis!(BAD_KEY, "{key_name} {key:#x} {why}"), key)
}

#[cold]
pub fn about_key(mut diagnosis: Box<Diagnosis>, key: u32) -> Box<Diagnosis> {
    if !diagnosis.objects.contains(&Object::Key(key)) {
        diagnosis.objects.push(Object::Key(key));
    }
    diagnosis
}

pub fn is_local(purpose: Access) -> bool {
    matches!(purpose, Access::Gather | Access::Scatter | Access::Fetch)
}

pub fn action(purpose: Access) -> &'static str {
    match purpose {
        Access::Gather => "the WQE reads",
        Access::Scatter | Access::Fetch => "the WQE writes",
        Access::RemoteRead => "the request reads",
        Access::RemoteWrite => "the request writes",
        Access::Atomic => "the atomic request reaches",
    }
}

/// Checks that bytes lie among the addresses that a key answers to.
#[inline]
pub fn check_bounds(
    (key, Range { start, end }): (u32, Range<u128>),
    address: u64,
    len: u64,
    (key_name, action): (&str, &str),
) -> Result<()> {
    let (first, last) = (u128::from(address), u128::from(address) + u128::from(len));
    if first >= start && last <= end {
        return Ok(());
    }
    let (excess, side) = if first < start {
        (start - first, "before its start")
    } else {
        (last - end, "past its end")
    };
    Err(diagnosis!(
        OUT_OF_BOUNDS,
        "{key_name} {key:#x} covers {start:#x}..{end:#x}; {action} {excess} bytes {side}"
    ))
}

impl Limits {
    /// Checks the length and page size of a region.
    pub fn check_region(&self, length: u64, log_page_bytes: Option<u32>) -> Result<()> {
        let most = self.region_bytes();
        ensure!(
            length <= most,
            LIMIT_EXCEEDED,
            "a region or window may have {most} bytes, and this has {length}"
        );
        match log_page_bytes {
            Some(log) if log < log2(self.min_page_bytes).into() || log >= u64::BITS => {
                Err(diagnosis!(LIMIT_EXCEEDED, "a region cannot have pages of 2^{log} bytes"))
            }
            _ => Ok(()),
        }
    }
}
