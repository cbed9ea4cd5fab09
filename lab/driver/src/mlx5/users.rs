//! What the kernel does for a process that uses DEVX. The process's own commands are
//! [`Command::user`]'s.

use device_model::connectx::{LOG_PAGE, PAGE};
use device_model::mlx5::abi::command::Opcode;
use device_model::mlx5::abi::devx::{Umem, UserContext};
use device_model::mlx5::abi::paging::{PAGE_READ, PAGE_WRITE};

use super::command;
use super::memory::page_list;
use crate::{Buffer, Command, Error, Host, Result};

impl Host<'_> {
    /// On mlx5, creates a user context and returns its `uid`.
    pub fn create_user(&mut self) -> Result<u16> {
        let uid = command::create(self, Opcode::CREATE_UCTX, &UserContext::default().0)?;
        u16::try_from(uid).map_err(|_| Error::Card(format!("it made user context {uid}")))
    }

    /// Makes a buffer a user context's memory, and returns its number.
    pub fn create_user_memory(
        &mut self,
        uid: u16,
        buffer: Buffer,
        is_writable: bool,
    ) -> Result<u32> {
        let log_page = buffer.paging.log_page.checked_sub(LOG_PAGE);
        let log_page = log_page.ok_or(Error::Invalid("user memory has pages of 4 KiB at least"))?;
        let offset = u32::try_from(buffer.address() % (PAGE << log_page)).unwrap_or(u32::MAX);
        let umem = Umem::default()
            .with_log_page(log_page)
            .with_page_offset(offset)
            .with_pages(buffer.page_count());
        let rights = PAGE_READ | if is_writable { PAGE_WRITE } else { 0 };
        let mailbox = [&umem.0[..], &page_list(buffer, |_| rights)].concat();
        let output =
            self.command(Command::new(Opcode::CREATE_UMEM, 0).user(uid).mailbox(&mailbox))?;
        Ok(command::answer(output).number())
    }
}
