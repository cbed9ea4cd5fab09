//! Selectors: how a request limits an MTU, a rate or a packet lifetime.

use std::fmt;

use ib_protocol::Mtu;
use ib_protocol::mad::sa::{Rate, Selector};

use super::query::{Refusal, refuse};

/// 28 and 50 Gb/s. Older ports do not know these codes, so the SA never picks them unasked.
const RATES_OF_2X_LINKS: [Rate; 2] = [Rate(19), Rate(20)];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quantity {
    Mtu,
    Rate,
    Lifetime,
}

/// A selector with its value, which like all values here is a code.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub quantity: Quantity,
    pub selector: Selector,
    pub code: u8,
}

impl Quantity {
    pub fn limit(self, selector: Selector, code: u8) -> Limit {
        Limit { quantity: self, selector, code }
    }

    /// Orders the codes.
    pub fn size(self, code: u8) -> u32 {
        if self == Self::Rate { Rate(code).mbps().unwrap_or(0) } else { code.into() }
    }

    fn below(self, code: u8) -> Option<u8> {
        match self {
            Self::Rate => {
                let mut slower =
                    std::iter::successors(Rate(code).previous(), |rate| rate.previous());
                slower.find(|rate| !RATES_OF_2X_LINKS.contains(rate)).map(|rate| rate.0)
            }
            _ => code.checked_sub(1).filter(|&code| code != 0),
        }
    }

    pub fn show(self, code: u8) -> String {
        match (self, Mtu::from_code(code)) {
            (Self::Mtu, Some(mtu)) => mtu.bytes().to_string(),
            (Self::Rate, _) => Rate(code).to_string(),
            _ => format!("code {code}"),
        }
    }
}

impl Limit {
    pub fn check(self) -> Result<(), Refusal> {
        let is_known = match self.quantity {
            Quantity::Mtu => Mtu::from_code(self.code).is_some(),
            Quantity::Rate => Rate(self.code).mbps().is_some(),
            Quantity::Lifetime => true,
        };
        if is_known { Ok(()) } else { refuse!("{} has no code {}", self.quantity, self.code) }
    }

    pub fn admits(self, code: u8) -> bool {
        let (value, limit) = (self.quantity.size(code), self.quantity.size(self.code));
        match self.selector {
            Selector::GREATER => value > limit,
            Selector::LESS => value < limit,
            Selector::EXACTLY => value == limit,
            _ => true,
        }
    }

    /// The greatest value up to `most` that it admits.
    pub fn best_up_to(self, most: u8) -> Option<u8> {
        match self.selector {
            _ if self.admits(most) => Some(most),
            Selector::LESS => self.quantity.below(self.code),
            Selector::EXACTLY if self.quantity.size(self.code) < self.quantity.size(most) => {
                Some(self.code)
            }
            _ => None,
        }
    }

    /// Says that `owner`, which has `code`, does not meet it.
    pub fn unmet(self, owner: &str, code: u8) -> String {
        let relation = match self.selector {
            Selector::GREATER => "more than",
            Selector::LESS => "less than",
            _ => "exactly",
        };
        let (asked, own) = (self.quantity.show(self.code), self.quantity.show(code));
        format!("{} must be {relation} {asked}, but {owner} has {own}", self.quantity)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mtu => "MTU",
            Self::Rate => "Rate",
            Self::Lifetime => "PacketLifeTime",
        })
    }
}
