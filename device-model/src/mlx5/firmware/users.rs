//! User contexts (DEVX). A process writes its own commands, and the kernel only stamps its `uid` on
//! them. So it is the card that keeps it to its own objects.

use ib_protocol::diagnosis::Result;
use ib_protocol::{Severity, bail, ensure, fail};
use rustc_hash::FxHashMap;
use transport::Numbered;

use super::objects::Kind;
use super::{Executor, Outcome, created, done, found};
use crate::codes;
use crate::hca::work::segment;
use crate::mlx5::abi::command::{CONTEXT, Opcode, Status};
use crate::mlx5::abi::context::{QpContext, Service};
use crate::mlx5::abi::devx::{SHARED, UserContext};
use crate::mlx5::abi::flow::FlowCounterQuery;
use crate::mlx5::qp::Transition;
use crate::refusal::{Refusal, require};

pub(super) type Named = (Kind, u32);

/// What is known of an object that is not the kernel's.
struct Owner {
    uid: u16,
    /// Whether the process has made it by a command of its own, and not through verbs.
    is_direct: bool,
    /// The objects that its context names. They must outlive it, or their numbers could come to
    /// mean another process's, and their pages another's memory.
    holds: Vec<Named>,
    holders: u32,
}

#[derive(Default)]
pub(super) struct Users {
    /// Each with the count of its objects.
    pub contexts: Numbered<(UserContext, u32)>,
    owners: FxHashMap<Named, Owner>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Make,
    Use,
    End,
}

/// What a command does to which kind of object, if a user context may have such objects.
fn action(opcode: Opcode) -> Option<(Verb, Kind)> {
    use Opcode as Op;
    macro_rules! kinds {
        ($($kind:ident: $($make:ident)+, $($use:ident)*, $($end:ident)+;)*) => {
            match opcode {
                $(
                    $(Op::$make => Some((Verb::Make, Kind::$kind)),)+
                    $(Op::$use => Some((Verb::Use, Kind::$kind)),)*
                    $(Op::$end => Some((Verb::End, Kind::$kind)),)+
                )*
                _ => Transition::of(opcode).map(|_| (Verb::Use, Kind::Qp)),
            }
        };
    }
    kinds! {
        Uar: ALLOC_UAR, , DEALLOC_UAR;
        Pd: ALLOC_PD, , DEALLOC_PD;
        XrcDomain: ALLOC_XRCD, , DEALLOC_XRCD;
        TransportDomain: ALLOC_TRANSPORT_DOMAIN, , DEALLOC_TRANSPORT_DOMAIN;
        CounterSet: ALLOC_Q_COUNTER, QUERY_Q_COUNTER, DEALLOC_Q_COUNTER;
        Umem: CREATE_UMEM, , DESTROY_UMEM;
        Key: CREATE_MKEY, QUERY_MKEY, DESTROY_MKEY;
        Psv: CREATE_PSV, , DESTROY_PSV;
        Cq: CREATE_CQ, QUERY_CQ MODIFY_CQ, DESTROY_CQ;
        Srq: CREATE_RMP CREATE_XRQ, QUERY_RMP MODIFY_RMP QUERY_XRQ ARM_XRQ ARM_RQ, DESTROY_RMP DESTROY_XRQ;
        Qp: CREATE_QP CREATE_DCT, QUERY_QP QUERY_DCT TO_ERR_QP TO_RST_QP DRAIN_DCT, DESTROY_QP DESTROY_DCT;
        Qp: CREATE_SQ CREATE_RQ, QUERY_SQ QUERY_RQ MODIFY_SQ MODIFY_RQ ATTACH_TO_MCG DETACH_FROM_MCG, DESTROY_SQ DESTROY_RQ;
        Tis: CREATE_TIS, MODIFY_TIS, DESTROY_TIS;
        Tir: CREATE_TIR, MODIFY_TIR, DESTROY_TIR;
        Rqt: CREATE_RQT, , DESTROY_RQT;
        FlowCounter: ALLOC_FLOW_COUNTER, QUERY_FLOW_COUNTER, DEALLOC_FLOW_COUNTER;
    }
}

/// The commands that change nothing, and tell of no object.
fn is_public(opcode: Opcode) -> bool {
    use Opcode as Op;
    matches!(
        opcode,
        Op::NOP
            | Op::QUERY_HCA_CAP
            | Op::QUERY_ADAPTER
            | Op::QUERY_ISSI
            | Op::QUERY_LAG
            | Op::QUERY_HCA_VPORT_CONTEXT
            | Op::QUERY_VPORT_STATE
            | Op::QUERY_NIC_VPORT_CONTEXT
            | Op::QUERY_VPORT_COUNTER
            | Op::QUERY_CONG_STATISTICS
    )
}

impl Executor<'_> {
    pub(super) fn create_user_context(&mut self) -> Outcome {
        require(self.hca.profile.features.devx, "DEVX")?;
        let (context, uid) = (self.read(CONTEXT)?, self.free_number(Kind::UserContext)?);
        self.firmware.objects.users.contexts.insert(uid, (context, 0));
        created(uid)
    }

    pub(super) fn destroy_user_context(&mut self) -> Outcome {
        let (uid, contexts) =
            (self.header().low().into(), &mut self.firmware.objects.users.contexts);
        if let &(_, objects @ 1..) = found(contexts.get(uid))? {
            fail!(
                Status::BAD_RESOURCE_STATE,
                STILL_IN_USE,
                "user context {uid} still has {objects} objects"
            );
        }
        contexts.remove(uid);
        done()
    }

    /// The user context that the command is from, unless it is the kernel's own.
    pub(super) fn user(&self) -> Option<u16> {
        Some(self.header().uid()).filter(|&uid| uid != 0 && uid != SHARED)
    }

    /// The object that the command uses or ends.
    fn target(&self, kind: Kind) -> Named {
        match self.opcode() {
            Opcode::QUERY_Q_COUNTER => (kind, self.input.get(0x1f).map_or(0, |&set| set.into())),
            Opcode::QUERY_FLOW_COUNTER => {
                (kind, segment::<FlowCounterQuery>(self.input, 0).counter())
            }
            _ => (kind, self.header().number()),
        }
    }

    fn owner(&self, object: Named) -> Option<&Owner> {
        self.firmware.objects.users.owners.get(&object)
    }

    /// Checks that the command's sender may give it at all, and on that object.
    pub(super) fn check_user(&self) -> Result<(), Refusal> {
        require(self.header().uid() == 0 || self.hca.profile.features.devx, "DEVX")?;
        let (Some(uid), opcode) = (self.user(), self.opcode()) else { return Ok(()) };
        let Some((context, _)) = self.firmware.objects.users.contexts.get(uid.into()) else {
            fail!(Status::BAD_PARAMETER, BAD_OBJECT, "user context {uid} does not exist");
        };
        if opcode == Opcode::CREATE_SQ && !context.may_send_frames() {
            bail!(DEVX_REFUSED, "a process needs CAP_NET_RAW to send frames");
        }
        let (verb, object @ (kind, number)) = match action(opcode) {
            Some((Verb::Make, _)) => return Ok(()),
            Some((verb, kind)) => (verb, self.target(kind)),
            None if is_public(opcode) => return Ok(()),
            None => {
                fail!(Status::BAD_OPCODE, DEVX_REFUSED, "only the kernel may give this command")
            }
        };
        match self.owner(object).filter(|owner| owner.uid == uid) {
            None if self.exists(kind, number) => Err(foreign(object)),
            // Linux frees the rings of its own QPs even if the card refuses to end them.
            Some(Owner { is_direct: false, .. }) if kind == Kind::Qp => Ok(()),
            Some(&Owner { holders: holders @ 1.., .. }) if verb == Verb::End => {
                fail!(
                    Status::BAD_RESOURCE_STATE,
                    STILL_IN_USE,
                    "{holders} other objects still name it"
                )
            }
            _ => Ok(()),
        }
    }

    /// Checks that the command's sender may name an object in a context.
    pub(super) fn check_owner(&self, object @ (kind, number): Named) -> Result<(), Refusal> {
        let may_name = |uid| match self.owner(object) {
            Some(owner) => owner.uid == uid,
            // The kernel has its counter sets and its EQs for completions for everyone.
            None if kind == Kind::Eq => self.hca.eqs.routes.values().all(|&eqn| eqn != number),
            None => kind == Kind::CounterSet,
        };
        if self.user().is_none_or(may_name) { Ok(()) } else { Err(foreign(object)) }
    }

    /// Refuses a process what would let it name bus addresses, or speak as the port.
    pub(super) fn check_privileges(&self, context: &QpContext) -> Result<(), Refusal> {
        let is_privileged = matches!(context.service(), Service::QP0 | Service::QP1 | Service::UMR)
            || context.reserved_lkey()
            || context.fast_registration()
            || context.source_qp().0 != 0;
        ensure!(
            !is_privileged || self.user().is_none(),
            DEVX_REFUSED,
            "only the kernel's QPs are special ones, use the reserved lkey, give keys pages, or send as another"
        );
        self.check_owner((Kind::CounterSet, context.counter_set().into()))
    }

    /// Whether the process wrote the command. Otherwise the kernel did, for one of its verbs.
    fn is_direct(&self) -> bool {
        let is_direct = |object: Named| self.owner(object).is_some_and(|owner| owner.is_direct);
        match action(self.opcode()) {
            None | Some((Verb::Make, Kind::Key | Kind::Psv | Kind::FlowCounter)) => true,
            Some((Verb::Make, _)) => {
                self.is_in_umem() || self.named.borrow().iter().any(|&object| is_direct(object))
            }
            Some((_, kind)) => {
                let owner = self.owner(self.target(kind));
                owner.is_some_and(|it| it.is_direct || it.holders > 0)
            }
        }
    }

    /// A process's mistake is not its driver's.
    pub(super) fn blame_user(&self, refusal: &mut Refusal) {
        let is_drivers = refusal.diagnosis.code.severity == Severity::DriverMistake;
        let is_cut_short = refusal.answer == Status::BAD_INPUT_LENGTH;
        if is_drivers && self.user().is_some() && (is_cut_short || self.is_direct()) {
            refusal.diagnosis.code = codes::DEVX_REFUSED;
        }
    }

    /// Notes what a command that has succeeded has made or ended. A new object has this `number`.
    pub(super) fn follow_owners(&mut self, number: u32) {
        let (owner, change) = match (action(self.opcode()), self.user()) {
            (Some((Verb::Make, kind)), Some(uid)) => {
                let (is_direct, mut holds) = (self.is_direct(), self.named.take());
                // A UAR that has become another's only lets that one ring this one's doorbell.
                holds.retain(|&object| object.0 != Kind::Uar && self.owner(object).is_some());
                let owner = Owner { uid, is_direct, holds: holds.clone(), holders: 0 };
                self.firmware.objects.users.owners.insert((kind, number), owner);
                (Some((uid, holds)), 1)
            }
            (Some((Verb::End, kind)), _) => {
                let object = self.target(kind);
                (
                    self.firmware.objects.users.owners.remove(&object).map(|it| (it.uid, it.holds)),
                    -1,
                )
            }
            _ => return,
        };
        let (Some((uid, holds)), users) = (owner, &mut self.firmware.objects.users) else { return };
        let add = |count: &mut u32| *count = count.saturating_add_signed(change);
        users.contexts.get_mut(uid.into()).into_iter().for_each(|(_, objects)| add(objects));
        for object in holds {
            users.owners.get_mut(&object).into_iter().for_each(|owner| add(&mut owner.holders));
        }
    }
}

fn foreign((kind, number): Named) -> Refusal {
    let diagnosis = ib_protocol::diagnosis!(
        FOREIGN_OBJECT,
        "{kind} {number:#x} belongs to another process, or to the kernel"
    );
    Refusal { answer: Status::BAD_RESOURCE, diagnosis }
}
