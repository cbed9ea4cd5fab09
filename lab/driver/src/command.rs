//! Firmware commands, through the host command register.

use std::time::Duration;

use device_model::Region::Bar0;
use device_model::mlx4::abi::command::{MAILBOX, Opcode, Status};
use device_model::mlx4::abi::register::{Hcr, bar0};
use ib_protocol::layout::Layout;

use crate::{Error, Host, Result, ram};

const INBOX: u64 = ram::ADDRESSES.start;
const OUTBOX: u64 = INBOX + MAILBOX as u64;
/// The RAM after the two mailboxes.
pub(crate) const FIRST_FREE_ADDRESS: u64 = OUTBOX + MAILBOX as u64;
const TIMEOUT: Duration = Duration::from_secs(60);

/// A firmware command, right or wrong.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Command<'a> {
    hcr: Hcr,
    mailbox: Option<&'a [u8]>,
}

impl<'a> Command<'a> {
    /// A command with this input modifier, and no input or output.
    pub fn new(opcode: Opcode, modifier: u32) -> Self {
        Self { hcr: Hcr::default().with_opcode(opcode).with_modifier(modifier), mailbox: None }
    }

    /// Sets the opcode modifier.
    pub fn opmod(self, opmod: u8) -> Self {
        Self { hcr: self.hcr.with_opmod(opmod), ..self }
    }

    /// An immediate value, or the address of a mailbox of the caller's own.
    pub fn input(self, input: u64) -> Self {
        Self { hcr: self.hcr.with_input(input), ..self }
    }

    /// The address of the output mailbox.
    pub fn output(self, address: u64) -> Self {
        Self { hcr: self.hcr.with_output(address), ..self }
    }

    /// The start of the input mailbox; zeros follow.
    pub fn mailbox(self, bytes: &'a [u8]) -> Self {
        Self { mailbox: Some(bytes), ..self.input(INBOX) }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Commands {
    toggle: bool,
    token: u16,
    pub by_event: bool,
    /// What the latest command event held: token, status and output.
    pub finished: Option<(u16, Status, u64)>,
}

impl Host<'_> {
    /// Runs a command, and returns its immediate output.
    pub fn command(&mut self, command: Command<'_>) -> Result<u64> {
        if let Some(bytes) = command.mailbox {
            let mut mailbox = [0; MAILBOX];
            let head = mailbox.get_mut(..bytes.len()).ok_or(Error::Full("the mailbox"))?;
            head.copy_from_slice(bytes);
            self.driver.ram.store(INBOX, &mailbox);
        }
        self.wait_for("the command register", TIMEOUT, Self::idle_hcr)?;

        let commands = &mut self.driver.state.commands;
        commands.toggle = !commands.toggle;
        commands.token = commands.token.wrapping_add(1);
        commands.finished = None;
        let hcr = command.hcr.with_token(commands.token).with_toggle(commands.toggle);
        let hcr = hcr.with_event(commands.by_event).with_go(true);
        for (at, dword) in (bar0::HCR..).step_by(4).zip(hcr.0.chunks(4)) {
            self.write_register(Bar0, at, dword);
        }

        let (status, output) = self.wait_for("a firmware command", TIMEOUT, |host| {
            if !hcr.event() {
                return host.idle_hcr().map(|done| (done.status(), done.output()));
            }
            host.take_async_entries();
            let (token, status, output) = host.driver.state.commands.finished?;
            (token == hcr.token()).then_some((status, output))
        })?;
        match status {
            Status::OK => Ok(output),
            _ => Err(Error::Command { opcode: hcr.opcode().0, status: status.0 }),
        }
    }

    /// Runs a command, and returns its output mailbox.
    pub fn query<T: Layout>(&mut self, command: Command<'_>) -> Result<T> {
        let mut answer = T::default();
        self.driver.ram.store(OUTBOX, answer.as_bytes());
        self.command(command.output(OUTBOX))?;
        self.driver.ram.load(OUTBOX, answer.as_bytes_mut());
        Ok(answer)
    }

    pub(crate) fn run(&mut self, opcode: Opcode, modifier: u32) -> Result<()> {
        self.command(Command::new(opcode, modifier)).map(drop)
    }

    pub(crate) fn run_with(&mut self, opcode: Opcode, modifier: u32, mailbox: &[u8]) -> Result<()> {
        self.command(Command::new(opcode, modifier).mailbox(mailbox)).map(drop)
    }

    fn idle_hcr(&mut self) -> Option<Hcr> {
        let mut hcr = Hcr::default();
        // The control dword first: the others count only once it says so.
        for (index, dword) in hcr.0.chunks_mut(4).enumerate().rev() {
            self.read_register(Bar0, bar0::HCR + 4 * index as u64, dword);
        }
        (!hcr.go() && hcr.toggle() == self.driver.state.commands.toggle).then_some(hcr)
    }
}
