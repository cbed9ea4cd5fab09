//! The numbers of all objects, which the card chooses, and the objects that have no queue.

use ib_protocol::diagnosis::Result;
use ib_protocol::{diagnosis, fail};
use transport::Numbered;

use super::caps::{
    COUNTER_SETS, LOG_INTERFACES, LOG_TABLES, LOG_UMEMS, LOG_USER_CONTEXTS, LOG_XRC_DOMAINS,
};
use super::users::Users;
use super::{Executor, Outcome, created, done, found, reply};
use crate::connectx::PAGE;
use crate::mlx5::abi::command::{CounterQuery, HEAD, Opcode, Status};
use crate::mlx5::abi::register::uar;
use crate::mlx5::memory::{DeviceMemory, UserMemory};
use crate::refusal::{Refusal, require};

/// Of each kind but keys, whatever the profile allows.
const MAX_ALIVE: u32 = 1 << 18;
const MAX_KEYS: u32 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub(super) enum Kind {
    Uar,
    Pd,
    #[strum(to_string = "XRC domain")]
    XrcDomain,
    #[strum(to_string = "transport domain")]
    TransportDomain,
    #[strum(to_string = "counter set")]
    CounterSet,
    #[strum(to_string = "key")]
    Key,
    Eq,
    Cq,
    Srq,
    Qp,
    Tis,
    Tir,
    Rqt,
    Psv,
    Umem,
    #[strum(to_string = "user context")]
    UserContext,
    #[strum(to_string = "flow counter")]
    FlowCounter,
    #[strum(to_string = "flow table")]
    FlowTable,
}

#[derive(Default)]
pub(super) struct Objects {
    /// The first four kinds, which are no more than their numbers.
    plain: [Numbered<()>; 4],
    /// By kind, where the search for a free number goes on, so that none comes straight back.
    next: [u32; Kind::FlowTable as usize + 1],
    pub umems: Numbered<UserMemory>,
    pub users: Users,
}

impl Executor<'_> {
    pub(super) fn exists(&self, kind: Kind, number: u32) -> bool {
        match kind {
            Kind::Uar | Kind::Pd | Kind::XrcDomain | Kind::TransportDomain => {
                self.firmware.objects.plain[kind as usize].contains(number)
            }
            Kind::CounterSet => self.hca.counters.sets.contains(number),
            Kind::Key => self.hca.memory.keys.by_index.contains(number),
            Kind::Eq => self.hca.eqs.by_number.contains(number),
            Kind::Cq => self.hca.cqs.contains(number),
            Kind::Srq => self.hca.srqs.contains(number),
            Kind::Qp => self.qps.contains(ib_protocol::Qpn(number)),
            Kind::Tis => self.hca.setup.steering.tises.contains(number),
            Kind::Tir => self.hca.setup.steering.tirs.contains(number),
            Kind::Rqt => self.hca.setup.steering.rqts.contains(number),
            Kind::Psv => self.hca.setup.signature_vectors.contains(number),
            Kind::Umem => self.firmware.objects.umems.contains(number),
            Kind::UserContext => self.firmware.objects.users.contexts.contains(number),
            Kind::FlowCounter => self.hca.setup.steering.counters.contains(number),
            Kind::FlowTable => self.hca.setup.steering.tables.contains(number),
        }
    }

    /// Checks an object that a context names.
    pub(super) fn check(&self, kind: Kind, number: u32) -> Result<(), Refusal> {
        self.named.borrow_mut().push((kind, number));
        if !self.exists(kind, number) {
            fail!(Status::BAD_RESOURCE, BAD_OBJECT, "{kind} {number:#x} does not exist");
        }
        self.check_owner((kind, number))
    }

    /// A number that no object of the kind has. Zero stands for none in several contexts.
    pub(super) fn free_number(&mut self, kind: Kind) -> Result<u32> {
        let (profile, limits) = (&self.hca.profile, &self.hca.profile.limits);
        let pages = u32::try_from(DeviceMemory::window(profile).start / PAGE).unwrap_or(0);
        let (first, count) = match kind {
            Kind::Uar => (uar::FIRST, pages - uar::FIRST),
            Kind::Pd => (1, limits.pds.min(MAX_ALIVE)),
            Kind::XrcDomain => (1, MAX_ALIVE.min(1 << LOG_XRC_DOMAINS)),
            Kind::CounterSet => (1, COUNTER_SETS.into()),
            Kind::Key => (limits.reserved_mpts, (limits.mpts - limits.reserved_mpts).min(MAX_KEYS)),
            Kind::Eq => (1, limits.eqs - 1),
            Kind::Cq => (1, limits.cqs.min(MAX_ALIVE)),
            Kind::Srq => (1, limits.srqs.min(MAX_ALIVE)),
            Kind::Qp => (0x40, limits.qps.min(MAX_ALIVE)),
            Kind::TransportDomain | Kind::Tis | Kind::Tir => (1, 1 << LOG_INTERFACES),
            Kind::Psv | Kind::FlowCounter => (1, MAX_ALIVE),
            Kind::Umem => (1, 1 << LOG_UMEMS),
            Kind::UserContext => (1, 1 << LOG_USER_CONTEXTS),
            Kind::Rqt | Kind::FlowTable => (1, 1 << LOG_TABLES),
        };
        let start = self.firmware.objects.next[kind as usize];
        let mut places = (start..start + count).map(|place| place % count);
        let place = places.find(|place| !self.exists(kind, first + place));
        let place =
            place.ok_or_else(|| diagnosis!(LIMIT_EXCEEDED, "{count} {kind}s are already alive"))?;
        self.firmware.objects.next[kind as usize] = place + 1;
        Ok(first + place)
    }

    fn plain_kind(&self) -> Kind {
        match self.opcode() {
            Opcode::ALLOC_UAR | Opcode::DEALLOC_UAR => Kind::Uar,
            Opcode::ALLOC_PD | Opcode::DEALLOC_PD => Kind::Pd,
            Opcode::ALLOC_XRCD | Opcode::DEALLOC_XRCD => Kind::XrcDomain,
            _ => Kind::TransportDomain,
        }
    }

    pub(super) fn allocate(&mut self) -> Outcome {
        let kind = self.plain_kind();
        let number = self.free_number(kind)?;
        self.firmware.objects.plain[kind as usize].insert(number, ());
        created(number)
    }

    pub(super) fn deallocate(&mut self, number: u32) -> Outcome {
        let kind = self.plain_kind();
        self.check(kind, number)?;
        self.firmware.objects.plain[kind as usize].remove(number);
        done()
    }

    pub(super) fn allocate_counters(&mut self) -> Outcome {
        require(self.hca.profile.features.counters, "counter sets")?;
        let number = self.free_number(Kind::CounterSet)?;
        self.hca.counters.begin(number);
        created(number)
    }

    pub(super) fn query_counters(&mut self) -> Outcome {
        let query: CounterQuery = self.read(HEAD)?;
        let counters = found(self.hca.counters.report(query.set()))?;
        if query.clear() {
            self.hca.counters.begin(query.set().into());
        }
        reply(HEAD, &counters.0)
    }
}
