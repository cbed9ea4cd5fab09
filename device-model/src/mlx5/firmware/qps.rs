//! The commands on QPs, DC targets and multicast groups.

use ib_protocol::{Gid, Qpn, bail, ensure, fail};
use transport::GroupMember;

use super::caps::{LOG_GROUPS, QPS_PER_GROUP};
use super::objects::Kind;
use super::umems::QueuePlace;
use super::{Executor, Outcome, created, done, reply};
use crate::connectx::Event;
use crate::mlx5::abi::command::{CONTEXT, Opcode, QP_CONTEXT, Status};
use crate::mlx5::abi::context::{QpChanges, QpContext, Service};
use crate::mlx5::abi::devx::{QP_MEMORY, QP_RECORD};
use crate::mlx5::qp::{Transition, dct_context, dct_view, srq_of};
use crate::refusal::{Refusal, require};

impl Executor<'_> {
    pub(super) fn create_qp(&mut self) -> Outcome {
        let is_target = self.opcode() == Opcode::CREATE_DCT;
        let context: QpContext = if is_target {
            dct_context(&self.read(CONTEXT)?, &self.hca.profile)
        } else {
            self.read(QP_CONTEXT)?
        };
        let user = self.user_rings(QP_MEMORY, QP_CONTEXT + QP_RECORD).filter(|_| !is_target);
        let place =
            QueuePlace::new(context.log_page(), context.page_offset(), context.doorbell_record());
        let ((placement, record), service) = (self.place(place, user, false)?, context.service());
        self.check_privileges(&context)?;
        ensure!(is_target == (service == Service::DCT), BAD_PARAMETER, "a DC target is no QP");
        ensure!(
            service != Service::RAW,
            BAD_PARAMETER,
            "frames have queues of their own, and no QP"
        );
        ensure!(self.header().number() == 0, UNSUPPORTED, "the card chooses each QP's number");
        // A QP for UMRs gets its PD on the way to INIT.
        for (kind, number, counts) in [
            (Kind::Pd, context.pd(), service != Service::UMR),
            (Kind::Uar, context.uar(), !context.no_sq()),
            (Kind::XrcDomain, context.xrcd(), service == Service::XRC),
            (Kind::Cq, context.send_cq(), true),
            (Kind::Cq, context.receive_cq(), true),
            (Kind::Srq, context.srq(), srq_of(&context).is_some()),
        ] {
            counts.then(|| self.check(kind, number)).transpose()?;
        }
        let number = self.free_number(Kind::Qp)?;
        self.qps.create(self.hca, Qpn(number), context.with_doorbell_record(record), placement)?;
        created(number)
    }

    pub(super) fn modify_qp(&mut self, qpn: Qpn, transition: Transition) -> Outcome {
        let (changes, context): (QpChanges, _) = (self.read(CONTEXT)?, self.read(QP_CONTEXT)?);
        self.check_privileges(&context)?;
        self.qps.modify(self.hca, (qpn, transition), &context, changes.optional())?;
        done()
    }

    pub(super) fn query_qp(&mut self, qpn: Qpn) -> Outcome {
        match self.opcode() {
            Opcode::QUERY_DCT => reply(CONTEXT, &dct_view(&self.qps.query(qpn, true)?).0),
            _ => reply(QP_CONTEXT, &self.qps.query(qpn, false)?.0),
        }
    }

    pub(super) fn drain_dct(&mut self, number: Qpn) -> Outcome {
        self.qps.drain(self.hca, number)?;
        self.hca.raise_about(Event::DCT_DRAINED, number.0);
        done()
    }

    fn mgid(&self) -> Result<Gid, Refusal> {
        Ok(Gid(self.bytes(CONTEXT, size_of::<Gid>())?.try_into().unwrap_or_default()))
    }

    /// Attaching twice is as attaching once.
    pub(super) fn attach(&mut self, qpn: Qpn) -> Outcome {
        require(self.hca.profile.features.multicast, "multicast")?;
        let (mgid, context, setup) =
            (self.mgid()?, self.qps.query(qpn, false)?, &mut self.hca.setup);
        ensure!(
            context.service() == Service::UD,
            BAD_OPERATION,
            "only a UD QP can join a multicast group"
        );
        let members = setup.groups.get(&mgid).map_or(&[][..], Vec::as_slice);
        if members.iter().any(|member| member.qpn == qpn) {
            return done();
        } else if members.len() >= QPS_PER_GROUP as usize || setup.attachments >> LOG_GROUPS != 0 {
            bail!(
                LIMIT_EXCEEDED,
                "a group may have {QPS_PER_GROUP} QPs, and all groups together 2^{LOG_GROUPS}"
            );
        }
        let member = GroupMember { qpn, blocks_loopback: context.blocks_loopback() };
        setup.groups.entry(mgid).or_default().push(member);
        setup.attachments += 1;
        done()
    }

    pub(super) fn detach(&mut self, qpn: Qpn) -> Outcome {
        let (mgid, setup) = (self.mgid()?, &mut self.hca.setup);
        let place =
            |members: &Vec<GroupMember>| members.iter().position(|member| member.qpn == qpn);
        let Some((place, members)) =
            setup.groups.get_mut(&mgid).and_then(|it| Some((place(it)?, it)))
        else {
            fail!(Status::BAD_RESOURCE, BAD_OPERATION, "it is not attached to {mgid}");
        };
        members.remove(place);
        if members.is_empty() {
            setup.groups.remove(&mgid);
        }
        setup.attachments -= 1;
        done()
    }
}
