//! M_Key protection and its lease (IBA 14.2.4).

use std::time::Duration;

use super::{Agent, Arrival};
use crate::Time;
use crate::mad::{Class, Mad, Method, Notice, TrapNumber};

impl Agent {
    pub(super) fn admits_m_key(&mut self, request: &Mad, arrival: Arrival, now: Time) -> bool {
        let port = self.end_port(arrival.port);
        if self.leases.get(&port).is_some_and(|&ends| ends <= now) {
            self.leases.remove(&port);
            self.port_mut(port).info.set_m_key_protection(0);
        }
        let info = &self.port(port).info;
        if !arrival.check_m_key || info.m_key() == 0 {
            return true;
        }
        if info.m_key() == request.m_key() {
            self.leases.remove(&port);
            return true;
        }
        if request.method() == Method::GET && info.m_key_protection() < 2 {
            return true;
        }
        let lease = Duration::from_secs(info.m_key_lease().into());
        if !lease.is_zero() {
            self.leases.entry(port).or_insert(now + lease);
        }
        let info = &mut self.port_mut(port).info;
        info.set_m_key_violations(info.m_key_violations().saturating_add(1));
        self.raise(port, bad_m_key(request, arrival), now);
        false
    }

    /// Whether this request's answer must show zero in place of `port`'s M_Key.
    pub(super) fn hides_m_key(&self, port: u8, request: &Mad, arrival: Arrival) -> bool {
        let info = &self.port(port).info;
        arrival.check_m_key
            && request.method() == Method::GET
            && info.m_key_protection() != 0
            && info.m_key() != request.m_key()
    }
}

fn bad_m_key(request: &Mad, arrival: Arrival) -> Notice {
    let notice = Notice::generic(TrapNumber::BAD_M_KEY)
        .with_lid(arrival.slid)
        .with_method(request.method())
        .with_attribute(request.attribute())
        .with_modifier(request.modifier())
        .with_m_key(request.m_key());
    if request.class() != Class::SUBNET_DIRECTED {
        return notice;
    }
    let path: [u8; 30] = std::array::from_fn(|hop| request.return_path()[hop + 1]);
    notice
        .with_is_directed(true)
        .with_dr_slid(request.dr_slid())
        .with_hop_count(request.hop_count())
        .with_path_truncated(usize::from(request.hop_count()) > path.len())
        .with_return_path(path)
}
