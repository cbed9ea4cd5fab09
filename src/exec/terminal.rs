//! The user's terminal, while it belongs to a shell in a guest.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use qemu_glue::guest::TerminalSize;
use rustix::termios::{self, OptionalActions, Termios};

const TICK: Duration = Duration::from_millis(50);
/// Ctrl-], as in telnet: the way out when the guest hangs, since Ctrl-C goes to the guest.
const LEAVE_KEY: u8 = 0x1d;

type Keys = Arc<Mutex<Receiver<u8>>>;

pub struct Terminal {
    keys: Keys,
    /// It closes when the user leaves.
    left: Receiver<()>,
}

impl Terminal {
    /// From now on, all that the user types is for shells.
    pub fn take() -> Self {
        let ((press, keys), (staying, left)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            let _staying = staying;
            let typed = io::stdin().lock().bytes().map_while(Result::ok);
            typed.take_while(|&key| key != LEAVE_KEY).try_for_each(|key| press.send(key))
        });
        Self { keys: Arc::new(Mutex::new(keys)), left }
    }

    /// Begins one shell's use of it, and gives that shell's input.
    pub fn lend(&self) -> (Turn<'_>, Keyboard) {
        let (lasts, size, _raw) = (Arc::new(()), size(), RawMode::enter());
        let keyboard = Keyboard { keys: self.keys.clone(), turn: Arc::downgrade(&lasts) };
        (Turn { terminal: self, size, _lasts: lasts, _raw }, keyboard)
    }
}

/// One shell's use of the terminal.
pub struct Turn<'a> {
    terminal: &'a Terminal,
    pub size: TerminalSize,
    _lasts: Arc<()>,
    _raw: Option<RawMode>,
}

impl Turn<'_> {
    /// Waits until `is_over` says so, or the user leaves, and says whether the user is still there.
    pub fn wait(mut self, is_over: impl Fn() -> bool, resize: impl Fn(TerminalSize)) -> bool {
        while !is_over() {
            if self.terminal.left.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout) {
                return false;
            }
            if std::mem::replace(&mut self.size, size()) != self.size {
                resize(self.size);
            }
        }
        true
    }
}

/// One shell's input. It ends with that shell's turn, so that it takes no key from the next.
pub struct Keyboard {
    keys: Keys,
    turn: Weak<()>,
}

impl Read for Keyboard {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let keys = self.keys.lock().unwrap_or_else(PoisonError::into_inner);
        while self.turn.strong_count() > 0 {
            match keys.recv_timeout(TICK) {
                Ok(first) => {
                    let typed = std::iter::once(first).chain(keys.try_iter());
                    return Ok(buffer.iter_mut().zip(typed).map(|(slot, key)| *slot = key).count());
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Ok(0)
    }
}

pub fn size() -> TerminalSize {
    let known = termios::tcgetwinsize(io::stdin()).ok().filter(|window| window.ws_col > 0);
    let (rows, columns) = known.map_or((24, 80), |window| (window.ws_row, window.ws_col));
    TerminalSize { rows, columns }
}

/// While this lives, keys go to the guest as they are.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        let before = termios::tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        // The lab's diagnoses share the terminal, and end their lines with a bare line feed.
        raw.output_modes = before.output_modes;
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok()?;
        Some(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
