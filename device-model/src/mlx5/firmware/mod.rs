//! The firmware: each command is finished as soon as it is rung.

mod boot;
mod caps;
mod ethernet_registers;
mod flows;
mod interfaces;
mod keys;
mod objects;
mod pages;
mod ports;
mod qps;
mod queues;
mod registers;
mod srqs;
mod umems;
mod users;
mod vport;
mod work_queues;

use std::cell::RefCell;

use ib_protocol::diagnosis::{Object, Result};
use ib_protocol::layout::Layout;
use ib_protocol::{Qpn, diagnosis, ensure, fail};

use self::objects::Objects;
use self::pages::Pages;
use self::users::Named;
use super::Hca;
use super::abi::command::{Answer, HEAD, Header, Opcode, RMP_CONTEXT, Status};
use super::abi::paging::Resume;
use super::qp::{Qps, Transition};
use crate::refusal::Refusal;

pub(super) const LOG: &str = "device_model::firmware";

/// How far the driver has brought the function up.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Disabled,
    /// After ENABLE_HCA.
    Enabled,
    /// After INIT_HCA.
    Open,
}

#[derive(Default)]
pub(crate) struct Firmware {
    stage: Stage,
    /// Of the command interface: 0 or 1.
    revision: u16,
    /// As SET_HCA_CAP gave it.
    log_qps: Option<u8>,
    pages: Pages,
    objects: Objects,
}

/// A command's whole output, which starts with an [`Answer`].
type Outcome = Result<Vec<u8>, Refusal>;

fn done() -> Outcome {
    created(0)
}

fn created(number: u32) -> Outcome {
    Ok(Answer::default().with_number(number).0.into())
}

/// An output with `bytes` at an offset.
fn reply(at: usize, bytes: &[u8]) -> Outcome {
    Ok([&vec![0; at], bytes].concat())
}

/// Carries one command out.
pub(super) struct Executor<'a> {
    pub firmware: &'a mut Firmware,
    pub qps: &'a mut Qps,
    pub hca: &'a mut Hca,
    /// It has a header at least.
    pub input: &'a [u8],
    /// How much output the driver takes.
    pub room: usize,
    /// The objects that the command has been found to name.
    named: RefCell<Vec<Named>>,
}

impl<'a> Executor<'a> {
    pub fn new(
        (firmware, qps, hca): (&'a mut Firmware, &'a mut Qps, &'a mut Hca),
        input: &'a [u8],
        room: usize,
    ) -> Self {
        Self { firmware, qps, hca, input, room, named: RefCell::default() }
    }

    pub fn run(mut self) -> Vec<u8> {
        let header = self.header();
        let admitted = self.check_stage(&header).and_then(|()| self.check_user());
        match admitted.and_then(|()| self.dispatch(&header)) {
            Ok(output) => {
                self.follow_owners(Answer::read(&output).unwrap_or_default().number());
                if matches!(
                    header.opcode(),
                    Opcode::TO_RST_QP
                        | Opcode::DESTROY_QP
                        | Opcode::DESTROY_DCT
                        | Opcode::DESTROY_SQ
                        | Opcode::DESTROY_RQ
                        | Opcode::DESTROY_CQ
                ) {
                    self.hca.report_destroyed(subject(&header));
                }
                self.follow_demand_for_pages();
                output
            }
            Err(mut refusal) => {
                self.blame_user(&mut refusal);
                let Refusal { answer, mut diagnosis } = refusal;
                diagnosis.objects.extend(subject(&header));
                self.hca.outbox.report_on(named(&header), diagnosis);
                Answer::default().with_status(answer).0.into()
            }
        }
    }

    fn check_stage(&self, header: &Header) -> Result<(), Refusal> {
        use Opcode as Op;
        use Stage::{Enabled, Open};
        let (allowed, when) = match header.opcode() {
            opcode if opcode.name().is_none() => {
                return Err(unknown(format_args!("opcode {opcode}")));
            }
            Op::ENABLE_HCA | Op::NOP | Op::QUERY_ISSI => return Ok(()),
            Op::SET_ISSI | Op::SET_HCA_CAP | Op::INIT_HCA => {
                (Enabled..=Enabled, "after ENABLE_HCA, while the HCA is closed")
            }
            Op::QUERY_HCA_CAP
            | Op::QUERY_ADAPTER
            | Op::QUERY_PAGES
            | Op::MANAGE_PAGES
            | Op::ACCESS_REG
            | Op::DISABLE_HCA => (Enabled..=Open, "after ENABLE_HCA"),
            _ => (Open..=Open, "between INIT_HCA and TEARDOWN_HCA"),
        };
        ensure!(
            allowed.contains(&self.firmware.stage),
            COMMAND_OUT_OF_ORDER,
            "the command is valid only {when}"
        );
        Ok(())
    }

    fn dispatch(&mut self, header: &Header) -> Outcome {
        use Opcode as Op;
        let (number, qpn) = (header.number(), Qpn(header.number()));
        if let Some(transition) = Transition::of(header.opcode()) {
            return self.modify_qp(qpn, transition);
        }
        match header.opcode() {
            Op::NOP => done(),
            Op::ENABLE_HCA => self.enable(),
            Op::DISABLE_HCA => self.disable(),
            Op::INIT_HCA => self.open(),
            Op::TEARDOWN_HCA => self.close(),
            Op::QUERY_ISSI | Op::SET_ISSI => self.choose_revision(),
            Op::QUERY_HCA_CAP => self.query_caps(),
            Op::SET_HCA_CAP => self.set_caps(),
            Op::QUERY_ADAPTER => reply(HEAD, &caps::adapter(&self.hca.profile).0),
            Op::QUERY_PAGES => self.query_pages(),
            Op::MANAGE_PAGES => self.manage_pages(),

            Op::ALLOC_UAR | Op::ALLOC_PD | Op::ALLOC_XRCD => self.allocate(),
            Op::DEALLOC_UAR | Op::DEALLOC_PD | Op::DEALLOC_XRCD => self.deallocate(number),
            Op::ALLOC_Q_COUNTER => self.allocate_counters(),
            Op::DEALLOC_Q_COUNTER => found(self.hca.counters.sets.remove(number)).and(done()),
            Op::QUERY_Q_COUNTER => self.query_counters(),
            Op::CREATE_MKEY => self.create_key(),
            Op::QUERY_MKEY => self.query_key(number),
            Op::DESTROY_MKEY => self.destroy_key(number),
            Op::QUERY_SPECIAL_CONTEXTS => self.query_special_keys(),
            Op::ALLOC_MEMIC => self.allocate_device_memory(),
            Op::DEALLOC_MEMIC => self.free_device_memory(),
            Op::CREATE_PSV => self.create_signature_vectors(),
            Op::DESTROY_PSV => found(self.hca.setup.signature_vectors.remove(number)).and(done()),
            Op::PAGE_FAULT_RESUME => {
                let resume = Resume(header.0);
                self.qps.end_page_fault(self.hca, resume.token(), resume.has_failed());
                done()
            }

            Op::CREATE_UCTX => self.create_user_context(),
            Op::DESTROY_UCTX => self.destroy_user_context(),
            Op::CREATE_UMEM => self.create_umem(),
            Op::DESTROY_UMEM => found(self.firmware.objects.umems.remove(number)).and(done()),
            // The card's functions are never bonded.
            Op::QUERY_LAG => done(),

            Op::CREATE_EQ => self.create_eq(),
            Op::QUERY_EQ => reply(HEAD, &found(self.hca.eqs.by_number.get(number))?.context().0),
            Op::DESTROY_EQ => self.destroy_eq(number),
            Op::CREATE_CQ => self.create_cq(),
            Op::QUERY_CQ => self.query_cq(number),
            Op::MODIFY_CQ => self.modify_cq(number),
            Op::DESTROY_CQ => self.destroy_cq(number),
            Op::CREATE_RMP | Op::CREATE_XRC_SRQ | Op::CREATE_XRQ => self.create_srq(),
            Op::QUERY_RMP | Op::QUERY_XRC_SRQ | Op::QUERY_XRQ => self.query_srq(),
            Op::MODIFY_RMP | Op::ARM_XRC_SRQ | Op::ARM_XRQ | Op::ARM_RQ => self.arm_srq(),
            Op::DESTROY_RMP | Op::DESTROY_XRC_SRQ | Op::DESTROY_XRQ => self.destroy_srq(),

            Op::CREATE_QP | Op::CREATE_DCT => self.create_qp(),
            Op::QUERY_QP | Op::QUERY_DCT => self.query_qp(qpn),
            Op::TO_ERR_QP => self.qps.move_to_error(self.hca, qpn).and(done()),
            Op::TO_RST_QP => self.qps.reset(self.hca, qpn).and(done()),
            Op::DESTROY_QP => self.qps.destroy(self.hca, qpn, false).and(done()),
            Op::DESTROY_DCT => self.qps.destroy(self.hca, qpn, true).and(done()),
            Op::DRAIN_DCT => self.drain_dct(qpn),
            Op::ATTACH_TO_MCG => self.attach(qpn),
            Op::DETACH_FROM_MCG => self.detach(qpn),

            Op::MAD_IFC => self.answer_mad(),
            Op::ACCESS_REG => self.access_register(),
            Op::QUERY_HCA_VPORT_CONTEXT => self.query_port(),
            Op::MODIFY_HCA_VPORT_CONTEXT => self.modify_port(),
            Op::QUERY_HCA_VPORT_GID | Op::QUERY_HCA_VPORT_PKEY => self.query_table(),
            _ if self.hca.profile.has_ethernet() => self.dispatch_ethernet(header),
            opcode => Err(unknown(format_args!("{opcode} on InfiniBand"))),
        }
    }

    fn dispatch_ethernet(&mut self, header: &Header) -> Outcome {
        use Opcode as Op;
        let (number, steering) = (header.number(), &mut self.hca.setup.steering);
        match header.opcode() {
            Op::QUERY_VPORT_STATE => self.query_vport_state(),
            Op::QUERY_NIC_VPORT_CONTEXT => self.query_vport(),
            Op::MODIFY_NIC_VPORT_CONTEXT => self.modify_vport(),
            Op::QUERY_VPORT_COUNTER => self.query_vport_counters(),
            Op::QUERY_CONG_STATISTICS => self.query_congestion(),
            Op::SET_ROCE_ADDRESS => self.set_roce_address(),

            Op::ALLOC_TRANSPORT_DOMAIN => self.allocate(),
            Op::DEALLOC_TRANSPORT_DOMAIN => self.deallocate(number),
            Op::CREATE_TIS => self.create_tis(),
            // Its priority chooses a queue for the link, and here a frame's own does.
            Op::MODIFY_TIS => found(steering.tises.get(number)).and(done()),
            Op::DESTROY_TIS => found(steering.tises.remove(number)).and(done()),
            Op::CREATE_TIR => self.create_tir(),
            Op::MODIFY_TIR => self.modify_tir(number),
            Op::DESTROY_TIR => found(steering.tirs.remove(number)).and(done()),
            Op::CREATE_RQT => self.create_rqt(),
            Op::MODIFY_RQT => self.modify_rqt(number),
            Op::DESTROY_RQT => found(steering.rqts.remove(number)).and(done()),

            Op::CREATE_SQ | Op::CREATE_RQ => self.create_work_queue(),
            Op::MODIFY_SQ | Op::MODIFY_RQ => self.modify_work_queue(Qpn(number)),
            Op::QUERY_SQ | Op::QUERY_RQ => reply(RMP_CONTEXT, &self.work_queue(Qpn(number))?.0),
            Op::DESTROY_SQ | Op::DESTROY_RQ => self.destroy_work_queue(Qpn(number)),

            Op::CREATE_FLOW_TABLE => self.create_flow_table(),
            Op::MODIFY_FLOW_TABLE => self.modify_flow_table(),
            Op::DESTROY_FLOW_TABLE => self.destroy_flow_table(),
            Op::SET_FLOW_TABLE_ROOT => self.set_root(),
            Op::CREATE_FLOW_GROUP => self.create_flow_group(),
            Op::DESTROY_FLOW_GROUP => self.destroy_flow_group(),
            Op::SET_FLOW_TABLE_ENTRY => self.set_rule(),
            Op::DELETE_FLOW_TABLE_ENTRY => self.delete_rule(),
            Op::ALLOC_FLOW_COUNTER => self.allocate_flow_counter(),
            Op::QUERY_FLOW_COUNTER => self.query_flow_counter(),
            Op::DEALLOC_FLOW_COUNTER => found(steering.counters.remove(number)).and(done()),
            opcode => Err(unknown(format_args!("opcode {opcode}"))),
        }
    }

    fn header(&self) -> Header {
        Header::read(self.input).unwrap_or_default()
    }

    fn opcode(&self) -> Opcode {
        self.header().opcode()
    }

    /// `len` bytes of the input.
    fn bytes(&self, at: usize, len: usize) -> Result<&'a [u8], Refusal> {
        let (needed, given) = (at.saturating_add(len), self.input.len());
        match self.input.get(at..needed) {
            Some(bytes) => Ok(bytes),
            None => fail!(
                Status::BAD_INPUT_LENGTH,
                BAD_PARAMETER,
                "the command needs {needed} bytes of input, and has {given}"
            ),
        }
    }

    fn read<L: Layout + std::fmt::Debug>(&self, at: usize) -> Result<L, Refusal> {
        let input = L::read(self.bytes(at, L::SIZE)?).unwrap_or_default();
        tracing::trace!(target: LOG, ?input, "{}", self.opcode());
        Ok(input)
    }

    fn unknown_opmod(&self) -> Refusal {
        unknown(format_args!("opcode modifier {} of this command", self.header().opmod()))
    }
}

/// The object that a command is about, or its refusal.
fn found<T>(object: Option<T>) -> Result<T, Refusal> {
    match object {
        Some(object) => Ok(object),
        None => fail!(Status::BAD_RESOURCE, BAD_OBJECT, "it does not exist"),
    }
}

fn unknown(what: std::fmt::Arguments<'_>) -> Refusal {
    diagnosis!(UNKNOWN_COMMAND, "this card does not implement {what}").into()
}

pub(super) fn named(header: &Header) -> Object {
    Object::Command(header.opcode().name().unwrap_or("command"))
}

/// The object that a command names.
pub(super) fn subject(header: &Header) -> Option<Object> {
    use Opcode as Op;
    let (opcode, number) = (header.opcode(), header.number());
    Some(match opcode {
        Op::TO_ERR_QP
        | Op::TO_RST_QP
        | Op::QUERY_QP
        | Op::DESTROY_QP
        | Op::ATTACH_TO_MCG
        | Op::DETACH_FROM_MCG
        | Op::DRAIN_DCT
        | Op::QUERY_DCT
        | Op::MODIFY_SQ
        | Op::QUERY_SQ
        | Op::DESTROY_SQ
        | Op::MODIFY_RQ
        | Op::QUERY_RQ
        | Op::DESTROY_RQ
        | Op::DESTROY_DCT => Object::Qp(Qpn(number)),
        Op::DESTROY_CQ | Op::QUERY_CQ | Op::MODIFY_CQ => Object::Cq(number),
        Op::DESTROY_EQ | Op::QUERY_EQ => Object::Eq(number),
        Op::DESTROY_RMP
        | Op::QUERY_RMP
        | Op::MODIFY_RMP
        | Op::DESTROY_XRC_SRQ
        | Op::QUERY_XRC_SRQ
        | Op::DESTROY_XRQ
        | Op::QUERY_XRQ
        | Op::ARM_XRQ
        | Op::ARM_RQ
        | Op::ARM_XRC_SRQ => Object::Srq(number),
        Op::DESTROY_MKEY | Op::QUERY_MKEY => Object::Key(number << 8),
        _ => Transition::of(opcode).map(|_| Object::Qp(Qpn(number)))?,
    })
}
