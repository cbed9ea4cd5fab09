//! The seccomp filter: which system calls fail, and which go to the supervisor.

#![allow(unsafe_code, reason = "neither std nor rustix can install a filter")]

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use libc::{c_long, c_ulong, seccomp_data, sock_filter};

use super::checked;
use super::supervisor::{self, CALLS};

const SET_ID: u32 = libc::S_ISUID | libc::S_ISGID;
/// Of the types that `mknod` takes, only the two kinds of device have this bit.
const DEVICE: u32 = libc::S_IFCHR;
const CREATES: u32 = (libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY)).cast_unsigned();
const NOT_UNIX: u32 = !libc::AF_UNIX.cast_unsigned();
const ARCH_X86_64: u32 = 0xc000_003e;
const X32_CALL: u32 = 1 << 30;
const SYS_SETXATTRAT: c_long = 463;

const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM.cast_unsigned();
/// Programs then turn to an older call.
const UNKNOWN: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned();

/// Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Strictness {
    /// No set-ID file or device node is made.
    Files,
    /// No network, no shared memory of the user's, and no call that gets round the filter.
    Kernel,
    /// Modes, owners and times change only in the share. Landlock has no say in those.
    Attributes,
}

#[derive(Default)]
struct Program(Vec<sock_filter>);

/// Without a `share`, or inside a container that has the one supervisor that Linux allows, the
/// supervisor's calls fail.
pub(super) fn install(
    command: &mut Command,
    strictness: Strictness,
    share: Option<PathBuf>,
) -> io::Result<()> {
    let [supervised, alone] =
        [libc::SECCOMP_RET_USER_NOTIF, REFUSE].map(|doubtful| Program::new(strictness, doubtful));
    let line = share.map(supervisor::start).transpose()?;
    let arrange = move || {
        if let Some(line) = &line
            && let Ok(listener) = supervised.load(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)
        {
            // SAFETY: with that flag, the call has given a new descriptor.
            let listener = unsafe { OwnedFd::from_raw_fd(listener) };
            return supervisor::hand_over(line, listener.as_fd());
        }
        alone.load(0).map(drop)
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arrange) };
    Ok(())
}

impl Program {
    fn new(strictness: Strictness, doubtful: u32) -> Self {
        let mut program = Self::default();
        program.read(offset_of!(seccomp_data, arch));
        program.push(libc::BPF_JMP | libc::BPF_JEQ, ARCH_X86_64, 1, 0);
        program.answer(UNKNOWN);
        program.read(offset_of!(seccomp_data, nr));
        program.push(libc::BPF_JMP | libc::BPF_JSET, X32_CALL, 0, 1);
        program.answer(UNKNOWN);

        program.rule(libc::SYS_open, &[(1, CREATES), (2, SET_ID)], REFUSE);
        program.rule(libc::SYS_openat, &[(2, CREATES), (3, SET_ID)], REFUSE);
        program.rule(libc::SYS_creat, &[(1, SET_ID)], REFUSE);
        program.rule(libc::SYS_mknod, &[(1, SET_ID | DEVICE)], REFUSE);
        program.rule(libc::SYS_mknodat, &[(2, SET_ID | DEVICE)], REFUSE);
        program.rule(libc::SYS_fchmodat2, &[], UNKNOWN);
        for call in CALLS {
            if strictness >= Strictness::Attributes {
                program.rule(call.number, &[], doubtful);
            } else if let Some(mode) = call.mode {
                program.rule(call.number, &[(mode, SET_ID)], doubtful);
            }
        }
        if strictness >= Strictness::Kernel {
            program.rule(libc::SYS_socket, &[(0, NOT_UNIX)], REFUSE);
            program.rule(libc::SYS_shmat, &[], REFUSE);
            for call in [libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr] {
                program.rule(call, &[], REFUSE);
            }
            for call in [libc::SYS_openat2, libc::SYS_io_uring_setup, SYS_SETXATTRAT] {
                program.rule(call, &[], UNKNOWN);
            }
        }
        if strictness >= Strictness::Attributes {
            for call in [libc::SYS_lchown, libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat] {
                program.rule(call, &[], REFUSE);
            }
        }
        program.answer(libc::SECCOMP_RET_ALLOW);
        program
    }

    /// Gives `answer` to `call` if each of these arguments has any of its bits.
    fn rule(&mut self, call: c_long, tests: &[(usize, u32)], answer: u32) {
        let to_end = |tests_left: usize| u8::try_from(2 * tests_left + 1).unwrap_or(u8::MAX);
        let call = u32::try_from(call).unwrap_or_default();
        self.read(offset_of!(seccomp_data, nr));
        self.push(libc::BPF_JMP | libc::BPF_JEQ, call, 0, to_end(tests.len()));
        for (done, &(argument, bits)) in (1..).zip(tests) {
            self.read(offset_of!(seccomp_data, args) + argument * size_of::<u64>());
            self.push(libc::BPF_JMP | libc::BPF_JSET, bits, 0, to_end(tests.len() - done));
        }
        self.answer(answer);
    }

    fn read(&mut self, offset: usize) {
        let offset = u32::try_from(offset).unwrap_or_default();
        self.push(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    }

    fn answer(&mut self, answer: u32) {
        self.push(libc::BPF_RET, answer, 0, 0);
    }

    /// A jump skips `jt` instructions if its test holds, and otherwise `jf`.
    fn push(&mut self, code: u32, k: u32, jt: u8, jf: u8) {
        self.0.push(sock_filter { code: u16::try_from(code).unwrap_or_default(), jt, jf, k });
    }

    fn load(&self, flags: c_ulong) -> io::Result<i32> {
        let len = u16::try_from(self.0.len()).unwrap_or_default();
        let program = libc::sock_fprog { len, filter: self.0.as_ptr().cast_mut() };
        // Without this flag, older kernels slow down every process that has a filter.
        let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        let operation = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: `program` describes the vector, which the kernel only reads.
        checked(unsafe { libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program) })
    }
}
