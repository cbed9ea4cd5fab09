//! A file of guest memory, mapped whole, that its owner may truncate at any moment.
//!
//! Touching a page past the file's new end raises SIGBUS. Our handler then puts blank memory in the
//! mapping's place and marks it lost, so that the copy ends and its caller gets an error.

#![allow(unsafe_code, reason = "there is no safe way to survive SIGBUS")]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence, fence};
use std::sync::{Arc, OnceLock};
use std::{io, mem, ptr};

use vm_memory::{AtomicAccess, Bytes, FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

thread_local! {
    /// The file that this thread is copying to or from.
    static IN_USE: Cell<*const MappedFile> = const { Cell::new(ptr::null()) };
    /// The files that other code on this thread is touching by itself.
    static GUARDED: Cell<*const [MappedFile]> = const { Cell::new(&[] as &[MappedFile]) };
}

static EARLIER_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

/// The file no longer holds the bytes asked for.
#[derive(Clone, Copy, Debug)]
pub struct Lost;

#[derive(Debug)]
pub struct MappedFile {
    region: Arc<MmapRegion>,
    lost: AtomicBool,
}

impl MappedFile {
    pub fn new(file: File, len: usize, writable: bool) -> io::Result<Self> {
        let protection = libc::PROT_READ | if writable { libc::PROT_WRITE } else { 0 };
        let flags = libc::MAP_SHARED | libc::MAP_NORESERVE;
        let region = MmapRegion::build(Some(FileOffset::new(file, 0)), len, protection, flags)
            .map_err(io::Error::other)?;
        Ok(Self::adopt(Arc::new(region)))
    }

    /// Watches over a mapping that other code made.
    pub fn adopt(region: Arc<MmapRegion>) -> Self {
        EARLIER_HANDLER.get_or_init(install_handler);
        Self { region, lost: AtomicBool::new(false) }
    }

    /// Runs `work`, which may touch the mappings of `files` directly.
    #[inline]
    pub fn guard<R>(files: &[Self], work: impl FnOnce() -> R) -> Result<R, Lost> {
        /// Holds through a panic too.
        struct Restore(*const [MappedFile]);
        impl Drop for Restore {
            fn drop(&mut self) {
                compiler_fence(Ordering::SeqCst);
                GUARDED.set(self.0);
            }
        }
        let restore = Restore(GUARDED.replace(files));
        compiler_fence(Ordering::SeqCst);
        let result = work();
        drop(restore);
        if files.iter().any(|file| file.lost.load(Ordering::Relaxed)) {
            Err(Lost)
        } else {
            Ok(result)
        }
    }

    pub fn len(&self) -> usize {
        self.region.size()
    }

    pub fn is_writable(&self) -> bool {
        self.region.prot() & libc::PROT_WRITE != 0
    }

    /// An aligned read of 2, 4 or 8 bytes is one load: the guest may be changing that word.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Lost> {
        self.touch(offset, into.len(), |memory| {
            let loaded = match into.len() {
                2 => load(&memory, into, u16::to_ne_bytes),
                4 => load(&memory, into, u32::to_ne_bytes),
                8 => load(&memory, into, u64::to_ne_bytes),
                _ => false,
            };
            if !loaded {
                memory.copy_to(into);
            }
            fence(Ordering::Acquire);
        })
    }

    /// Shows `take` the bytes where they lie. It may write to another file meanwhile.
    pub fn lend(&self, offset: usize, len: usize, take: impl FnOnce(&[u8])) -> Result<(), Lost> {
        let memory = self.region.get_slice(offset, len).map_err(|_| Lost)?.ptr_guard();
        // SAFETY: the range stays mapped while `self` lives. The guest may change it, but `take`
        // only copies it, so that can do no more than change what arrives, as it would on a bus.
        let bytes = unsafe { std::slice::from_raw_parts(memory.as_ptr(), len) };
        Self::guard(std::slice::from_ref(self), || take(bytes))
    }

    /// Writes become visible in order, and so does the last word of each: programs poll on it,
    /// and `memcpy` may store its bytes in any order.
    #[inline]
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<(), Lost> {
        if !self.is_writable() {
            return Err(Lost);
        }
        self.touch(offset, from.len(), |memory| {
            let alignment = 1 << (offset + from.len()).trailing_zeros().min(3);
            let last_len = if from.len() >= alignment { alignment } else { from.len().min(1) };
            let (bulk, last) = from.split_at(from.len() - last_len);
            fence(Ordering::Release);
            memory.copy_from(bulk);
            match last.len() {
                1 => store(&memory, last, u8::from_ne_bytes),
                2 => store(&memory, last, u16::from_ne_bytes),
                4 => store(&memory, last, u32::from_ne_bytes),
                _ => store(&memory, last, u64::from_ne_bytes),
            }
        })
    }

    #[inline]
    fn touch(
        &self,
        offset: usize,
        len: usize,
        copy: impl FnOnce(VolatileSlice<'_>),
    ) -> Result<(), Lost> {
        let memory = self.region.get_slice(offset, len).map_err(|_| Lost)?;
        IN_USE.set(self);
        compiler_fence(Ordering::SeqCst);
        copy(memory);
        compiler_fence(Ordering::SeqCst);
        IN_USE.set(ptr::null());
        if self.lost.load(Ordering::Relaxed) { Err(Lost) } else { Ok(()) }
    }

    /// Runs in the signal handler. Returns whether the fault was ours and is mended.
    fn blank_out(&self, fault: *mut c_void) -> bool {
        let start = self.region.as_ptr();
        if fault.addr().wrapping_sub(start.addr()) >= self.len() {
            return false;
        }
        self.lost.store(true, Ordering::Relaxed);
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the range is exactly our own mapping, which is only ever accessed as volatile
        // memory, and it stays mapped with the same protection until `region` is dropped.
        let mapped =
            unsafe { libc::mmap(start.cast(), self.len(), self.region.prot(), flags, -1, 0) };
        mapped != libc::MAP_FAILED
    }
}

/// Returns false if the word is not aligned.
#[inline]
fn load<T: AtomicAccess, const N: usize>(
    memory: &VolatileSlice<'_>,
    into: &mut [u8],
    to_bytes: fn(T) -> [u8; N],
) -> bool {
    memory.load(0, Ordering::Relaxed).map(|word| into.copy_from_slice(&to_bytes(word))).is_ok()
}

/// Stores `last` in the last word of `memory`, which is aligned.
#[inline]
fn store<T: AtomicAccess, const N: usize>(
    memory: &VolatileSlice<'_>,
    last: &[u8],
    from_bytes: fn([u8; N]) -> T,
) {
    if let Ok(bytes) = last.try_into() {
        let stored = memory.store(from_bytes(bytes), memory.len() - N, Ordering::Release);
        debug_assert!(stored.is_ok());
    }
}

fn install_handler() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and the handler makes only async-signal-safe calls.
    unsafe {
        let (mut ours, mut earlier): (libc::sigaction, libc::sigaction) = mem::zeroed();
        ours.sa_sigaction = on_sigbus as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &ours, &mut earlier);
        earlier
    }
}

extern "C" fn on_sigbus(_signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, and `IN_USE` and `GUARDED` name a file only while
    // `touch` or `guard`, which we have interrupted, borrows it.
    let (file, guarded, fault) =
        unsafe { (IN_USE.get().as_ref(), &*GUARDED.get(), (*info).si_addr()) };
    if !file.into_iter().chain(guarded).any(|file| file.blank_out(fault))
        && let Some(earlier) = EARLIER_HANDLER.get()
    {
        // SAFETY: this puts back what `sigaction` gave us. The fault then repeats, and goes there.
        unsafe { libc::sigaction(libc::SIGBUS, earlier, ptr::null_mut()) };
    }
}
