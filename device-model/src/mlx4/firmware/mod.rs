//! The firmware's command interface: one command at a time, finished as soon as it is posted.

mod boot;
mod ethernet;
mod icm;
mod multicast;
mod port_settings;
mod ports;
mod query;
mod queues;
mod statistics;
mod translation;

use ib_protocol::diagnosis::{Object, Result};
use ib_protocol::layout::{Layout, Span};
use ib_protocol::{Diagnosis, Qpn, diagnosis, ensure};

use crate::intercept::{Activity, Command, Edit, Named};
use crate::mlx4::Hca;
use crate::mlx4::abi::command::{MODIFIER_FLAG, Opcode, Status, opmod};
use crate::mlx4::abi::context::{QpMailbox, QpState};
use crate::mlx4::abi::entry::{Eqe, Event};
use crate::mlx4::abi::register::Hcr;
use crate::mlx4::memory::BusAddr;
use crate::mlx4::qp::{Qps, Transition};
use crate::refusal::Refusal;

/// How far the driver has brought the firmware up.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Stopped,
    /// After RUN_FW.
    Running,
    /// After INIT_HCA.
    Open,
}

#[derive(Default)]
pub(crate) struct Firmware {
    stage: Stage,
    /// The card keeps its state in its own memory, so it only counts these two kinds of pages.
    firmware_pages: u64,
    auxiliary_pages: u64,
    /// From SET_ICM_SIZE.
    icm_bytes: Option<u64>,
}

/// A command's immediate output; zero for most.
type Outcome = Result<u64, Refusal>;

const LOG: &str = "device_model::firmware";

/// Carries commands out.
pub(super) struct Executor<'a> {
    pub firmware: &'a mut Firmware,
    pub qps: &'a mut Qps,
    pub hca: &'a mut Hca,
}

impl Executor<'_> {
    /// Returns the command register as the command leaves it.
    pub fn run(&mut self, command: Hcr, last_toggle: bool, edits: &[Edit]) -> Hcr {
        if command.toggle() == last_toggle {
            let diagnosis = diagnosis!(
                STALE_TOGGLE,
                "the toggle bit did not change, so the driver cannot tell when the command is done"
            );
            self.hca.outbox.report_on(named(&command), diagnosis);
        }
        if !only_asks(command.opcode()) {
            self.hca.outbox.tell(Activity::SetUp);
        }
        let (status, output) = self.perform_with(&command, edits);
        tracing::debug!(
            target: LOG,
            guid = %self.hca.agent.node_guid(),
            opmod = command.opmod(),
            modifier = format_args!("{:#x}", command.modifier()),
            %status,
            "{}",
            command.opcode()
        );
        if command.event() {
            self.announce(&command, status, output);
        }
        command.with_output(output).with_status(status).with_go(false)
    }

    fn perform_with(&mut self, command: &Hcr, edits: &[Edit]) -> (Status, u64) {
        let decisive = edits.iter().rfind(|edit| matches!(edit, Edit::Fail(..) | Edit::Output(_)));
        let (status, output) = match decisive {
            Some(&Edit::Fail(status, _)) => (Status(status), 0),
            Some(&Edit::Output(output)) => (self.perform(command).0, output),
            _ => self.perform(command),
        };
        for edit in edits.iter().filter(|_| command.output() != 0) {
            let &Edit::Set(span, value) = edit else { continue };
            let at = BusAddr(command.output()).plus(span.range().start as u64);
            let (bytes, bus) = (&mut [0; 8][..span.range().len()], &mut self.hca.memory.bus);
            if bus.read(at, bytes).is_ok() {
                Span { start: span.start % 8, ..span }.set(bytes, value);
                let _ = bus.write(at, bytes);
            }
        }
        (status, output)
    }

    fn perform(&mut self, command: &Hcr) -> (Status, u64) {
        match self.check_stage(command.opcode()).and_then(|()| self.dispatch(command)) {
            Ok(output) => {
                if matches!(command.opcode(), Opcode::TO_RST_QP | Opcode::HW2SW_CQ) {
                    self.hca.report_destroyed(subject(command));
                }
                (Status::OK, output)
            }
            Err(Refusal { answer, mut diagnosis }) => {
                diagnosis.objects.extend(subject(command));
                self.hca.outbox.report_on(named(command), diagnosis);
                (answer, 0)
            }
        }
    }

    fn announce(&mut self, command: &Hcr, status: Status, output: u64) {
        if !self.hca.eqs.routes.contains_key(&Event::COMMAND) {
            let diagnosis = diagnosis!(
                EVENT_LOST,
                "{} asks for an event, but no EQ is mapped for commands",
                command.opcode()
            );
            self.hca.outbox.report(diagnosis);
        }
        let eqe = Eqe::default().with_event(Event::COMMAND).with_token(command.token());
        self.hca.raise(eqe.with_status(status).with_output(output));
    }

    fn check_stage(&self, opcode: Opcode) -> Result<(), Refusal> {
        use Opcode as Op;
        use Stage::{Open, Running, Stopped};
        let (allowed, when) = match opcode {
            _ if opcode.name().is_none() => return Err(unknown(format_args!("opcode {opcode}"))),
            Op::QUERY_FW | Op::NOP => return Ok(()),
            Op::MAP_FA | Op::RUN_FW => (Stopped..=Stopped, "before the firmware runs"),
            Op::UNMAP_FA => (Stopped..=Running, "while the HCA is closed"),
            Op::SET_ICM_SIZE | Op::MAP_ICM_AUX | Op::INIT_HCA => {
                (Running..=Running, "after RUN_FW, while the HCA is closed")
            }
            Op::QUERY_DEV_CAP
            | Op::QUERY_ADAPTER
            | Op::QUERY_PORT
            | Op::QUERY_HCA
            | Op::SENSE_PORT
            | Op::MOD_STAT_CFG
            | Op::MAP_ICM
            | Op::UNMAP_ICM
            | Op::UNMAP_ICM_AUX => (Running..=Open, "after RUN_FW"),
            _ => (Open..=Open, "between INIT_HCA and CLOSE_HCA"),
        };
        ensure!(
            allowed.contains(&self.firmware.stage),
            COMMAND_OUT_OF_ORDER,
            "the command is valid only {when}"
        );
        Ok(())
    }

    fn dispatch(&mut self, command: &Hcr) -> Outcome {
        use Opcode as Op;
        let qpn = Qpn(command.modifier() & Qpn::MULTICAST.0);
        if let Some(transition) = Transition::of(command.opcode()) {
            let mailbox =
                if transition.has_mailbox() { self.input(command)? } else { QpMailbox::default() };
            let report_drained = command.modifier() & MODIFIER_FLAG != 0;
            return self
                .qps
                .modify(self.hca, qpn, transition, &mailbox, report_drained)
                .map(|()| 0);
        }
        match command.opcode() {
            Op::SET_ICM_SIZE => return self.set_icm_size(command),
            Op::MGID_HASH => return self.hash_mgid(command),
            Op::SENSE_PORT => return self.sense_port(command),

            Op::QUERY_FW => self.output(command, &query::firmware(&self.hca.profile)),
            Op::QUERY_DEV_CAP => self.output(command, &query::capabilities(&self.hca.profile)),
            Op::QUERY_ADAPTER => self.output(command, &query::adapter(&self.hca.profile)),
            Op::QUERY_HCA => self.query_hca(command),
            Op::DIAG_RPRT => self.report_diagnostics(command),
            Op::QUERY_IF_STAT => self.query_counter_set(command),
            Op::MOD_STAT_CFG => self.static_config(command),
            Op::NOP | Op::HW_HEALTH_CHECK => Ok(()),

            Op::MAP_FA | Op::MAP_ICM_AUX | Op::MAP_ICM => self.map_pages(command),
            Op::UNMAP_FA | Op::UNMAP_ICM_AUX => self.unmap_pages(command),
            Op::UNMAP_ICM => self.unmap_icm(command),
            Op::RUN_FW => self.run_firmware(),
            Op::INIT_HCA => self.open_hca(command),
            Op::CLOSE_HCA => self.close_hca(command),

            Op::SW2HW_MPT => self.enable_mpt(command),
            Op::HW2SW_MPT => self.revoke_mpt(command),
            Op::QUERY_MPT => self.query_mpt(command),
            Op::READ_MTT => self.read_mtts(command),
            Op::WRITE_MTT => self.write_mtts(command),
            Op::SYNC_TPT => {
                self.hca.memory.keys.forget_cached();
                Ok(())
            }

            Op::SW2HW_EQ => self.create_eq(command),
            Op::HW2SW_EQ | Op::QUERY_EQ => self.return_eq(command),
            Op::MAP_EQ => self.map_events(command),
            Op::SW2HW_CQ => self.create_cq(command),
            Op::HW2SW_CQ | Op::QUERY_CQ => self.return_cq(command),
            Op::MODIFY_CQ => self.modify_cq(command),
            Op::SW2HW_SRQ => self.create_srq(command),
            Op::HW2SW_SRQ | Op::QUERY_SRQ => self.return_srq(command),
            Op::ARM_SRQ => self.arm_srq(command),

            Op::TO_ERR_QP => self.qps.move_to_error(self.hca, qpn),
            Op::TO_RST_QP => self.reset_qp(command, qpn),
            Op::QUERY_QP => {
                let context = self.qps.query(self.hca, qpn)?;
                self.output(command, &QpMailbox::default().with_context(context))
            }
            Op::CONF_SPECIAL_QP => self.place_special_qps(command),

            Op::READ_MCG => self.read_group(command),
            Op::WRITE_MCG if command.opmod() == opmod::DEFAULT_ENTRY => {
                self.set_promiscuous(command)
            }
            Op::WRITE_MCG => self.write_group(command),

            Op::QUERY_PORT => self.query_port(command),
            Op::SET_PORT if command.opmod() == opmod::SET_PORT_ETHERNET => {
                self.set_ethernet_port(command)
            }
            Op::SET_PORT => self.set_port(command),
            Op::SET_VLAN_FLTR | Op::SET_MCAST_FLTR | Op::DUMP_ETH_STATS
                if !self.hca.profile.has_ethernet() =>
            {
                Err(unknown(format_args!("opcode {} without an Ethernet port", command.opcode())))
            }
            Op::SET_VLAN_FLTR => self.filter_vlans(command),
            // The multicast table decides in its place, as on real cards that steer by it.
            Op::SET_MCAST_FLTR => self.ethernet_port(command.modifier()).map(drop),
            Op::DUMP_ETH_STATS => self.dump_statistics(command),
            Op::CONFIG_DEV => self.configure_device(command),
            Op::INIT_PORT | Op::CLOSE_PORT => self.switch_port(command),
            Op::SET_NODE => self.set_node(command),
            Op::MAD_IFC => self.answer_mad(command),
            opcode => Err(unknown(format_args!("opcode {opcode}"))),
        }
        .map(|()| 0)
    }

    fn reset_qp(&mut self, command: &Hcr, qpn: Qpn) -> Result<(), Refusal> {
        let context = self.qps.query(self.hca, qpn)?;
        if command.opmod() & opmod::DIRECT_RESET == 0 && context.state() != QpState::RESET {
            self.qps.move_to_error(self.hca, qpn)?;
        }
        self.qps.reset(self.hca, qpn)?;
        self.optional_output(command, &QpMailbox::default().with_context(context))
    }

    fn input<L: Layout + std::fmt::Debug>(&self, command: &Hcr) -> Result<L> {
        let mailbox = self.hca.memory.bus.load(BusAddr(command.input()))?;
        tracing::trace!(target: LOG, ?mailbox, "{}", command.opcode());
        Ok(mailbox)
    }

    fn output<L: Layout>(&mut self, command: &Hcr, mailbox: &L) -> Result<(), Refusal> {
        Ok(self.hca.memory.bus.write(BusAddr(command.output()), mailbox.as_bytes())?)
    }

    /// A command that destroys an object returns its context only to a driver that gives it a mailbox.
    fn optional_output<L: Layout>(&mut self, command: &Hcr, mailbox: &L) -> Result<(), Refusal> {
        if command.opmod() & opmod::NO_OUTPUT != 0 || command.output() == 0 {
            return Ok(());
        }
        self.output(command, mailbox)
    }

    /// Reports a mistake that silicon hides. Linux resets the card if a teardown fails.
    fn tolerate(&mut self, command: &Hcr, mut diagnosis: Box<Diagnosis>) {
        diagnosis.objects.extend(subject(command));
        self.hca.outbox.report_on(named(command), diagnosis);
    }
}

fn unknown(what: std::fmt::Arguments<'_>) -> Refusal {
    diagnosis!(UNKNOWN_COMMAND, "this card does not implement {what}").into()
}

fn unknown_opmod(command: &Hcr) -> Refusal {
    unknown(format_args!("opcode modifier {} of this command", command.opmod()))
}

fn named(command: &Hcr) -> Object {
    Object::Command(command.opcode().name().unwrap_or("command"))
}

/// The object that a command's modifier names.
fn subject(command: &Hcr) -> Option<Object> {
    use Opcode as Op;
    let (opcode, number) = (command.opcode(), command.modifier() & !MODIFIER_FLAG);
    let qp = Object::Qp(Qpn(number & Qpn::MULTICAST.0));
    match opcode {
        Op::TO_ERR_QP | Op::TO_RST_QP | Op::QUERY_QP => Some(qp),
        Op::SW2HW_CQ | Op::HW2SW_CQ | Op::QUERY_CQ | Op::MODIFY_CQ => Some(Object::Cq(number)),
        Op::SW2HW_EQ | Op::HW2SW_EQ | Op::QUERY_EQ | Op::MAP_EQ => Some(Object::Eq(number)),
        Op::SW2HW_SRQ | Op::HW2SW_SRQ | Op::QUERY_SRQ | Op::ARM_SRQ => Some(Object::Srq(number)),
        _ => Transition::of(opcode).map(|_| qp),
    }
}

/// Whoever waits for a link polls with these, so they are no sign of a driver that is setting up.
fn only_asks(opcode: Opcode) -> bool {
    use Opcode as Op;
    const PORTS: [Op; 4] = [Op::MAD_IFC, Op::SENSE_PORT, Op::QUERY_PORT, Op::INIT_PORT];
    const CARD: [Op; 4] = [Op::QUERY_FW, Op::QUERY_DEV_CAP, Op::QUERY_ADAPTER, Op::QUERY_HCA];
    const QUEUES: [Op; 4] = [Op::QUERY_QP, Op::QUERY_CQ, Op::QUERY_EQ, Op::QUERY_SRQ];
    const OTHERS: [Op; 4] = [Op::QUERY_MPT, Op::READ_MTT, Op::READ_MCG, Op::NOP];
    opcode.name().is_none()
        || [PORTS, CARD, QUEUES, OTHERS].as_flattened().contains(&opcode)
        || matches!(opcode, Op::DIAG_RPRT | Op::QUERY_IF_STAT | Op::DUMP_ETH_STATS)
}

pub(super) fn summarize(command: &Hcr) -> Command {
    Command {
        opcode: Named { number: command.opcode().0, name: command.opcode().name() },
        modifier: command.modifier(),
        subject: subject(command),
        input: BusAddr(command.input()),
        slot: 0,
    }
}
