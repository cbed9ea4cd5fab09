//! Firmware commands.

use std::time::Duration;

use device_model::connectx::Status;
use ib_protocol::layout::Layout;

use crate::{Error, Host, Result, by_family};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);

/// A firmware command, right or wrong.
///
/// On mlx5, the modifier and the input are the last two dwords of the input's head, and the
/// mailboxes are what follows each head.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Command<'a> {
    pub(crate) opcode: u16,
    pub(crate) modifier: u32,
    pub(crate) opmod: u8,
    pub(crate) uid: u16,
    pub(crate) input: u64,
    pub(crate) output: u64,
    pub(crate) mailbox: Option<&'a [u8]>,
}

impl<'a> Command<'a> {
    /// A command with this input modifier, and no input or output.
    pub fn new(opcode: impl Into<u16>, modifier: u32) -> Self {
        Self { opcode: opcode.into(), modifier, ..Self::default() }
    }

    /// Sets the opcode modifier.
    pub fn opmod(self, opmod: u8) -> Self {
        Self { opmod, ..self }
    }

    /// On mlx5, gives the command for this user context, as a process does through DEVX.
    pub fn user(self, uid: u16) -> Self {
        Self { uid, ..self }
    }

    /// An immediate value, or on mlx4 the address of a mailbox of the caller's own.
    pub fn input(self, input: u64) -> Self {
        Self { input, ..self }
    }

    /// On mlx4, the address of the output mailbox.
    pub fn output(self, output: u64) -> Self {
        Self { output, ..self }
    }

    /// The input mailbox. On mlx4, zeros follow it.
    pub fn mailbox(self, bytes: &'a [u8]) -> Self {
        Self { mailbox: Some(bytes), ..self }
    }
}

impl Host<'_> {
    /// Runs a command, and returns its immediate output.
    pub fn command(&mut self, command: Command<'_>) -> Result<u64> {
        self.exchange(command, &mut [])
    }

    /// Runs a command, and returns its output mailbox.
    pub fn query<T: Layout>(&mut self, command: Command<'_>) -> Result<T> {
        let mut answer = T::default();
        self.exchange(command, answer.as_bytes_mut()).map(|_| answer)
    }

    /// Runs a command, fills `mailbox` from its output, and returns its immediate output.
    pub fn exchange(&mut self, command: Command<'_>, mailbox: &mut [u8]) -> Result<u64> {
        match by_family!(self, command::execute(command, mailbox))? {
            (Status::OK, output) => Ok(output),
            (Status(status), _) => {
                Err(Error::Command { family: self.driver.family, opcode: command.opcode, status })
            }
        }
    }

    pub(crate) fn run(&mut self, opcode: impl Into<u16>, modifier: u32) -> Result<()> {
        self.command(Command::new(opcode, modifier)).map(drop)
    }

    pub(crate) fn run_with(
        &mut self,
        opcode: impl Into<u16>,
        modifier: u32,
        mailbox: &[u8],
    ) -> Result<()> {
        self.command(Command::new(opcode, modifier).mailbox(mailbox)).map(drop)
    }
}
