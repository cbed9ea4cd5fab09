//! An interactive shell in a guest, on the user's terminal.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use qemu_glue::guest::{Command, Guest, GuestError, TerminalSize};
use rustix::termios::{self, OptionalActions, Termios};

use crate::output::Stdout;
use crate::status::Status;

const TICK: Duration = Duration::from_millis(50);
/// Ctrl-], as in telnet: the way out when the guest hangs, since Ctrl-C goes to the guest.
const LEAVE_KEY: u8 = 0x1d;

/// Runs a shell until the user leaves it, opening a new one after each reboot.
pub fn run(guest: &Guest, timeout: Option<Duration>) -> Result<Status, GuestError> {
    let node = guest.node();
    eprintln!("hcasim: a root shell on node{node}; exit, or Ctrl-], ends the lab");
    let (keys, left) = read_keyboard();
    let term = format!("TERM={}", std::env::var("TERM").unwrap_or_else(|_| "vt100".to_owned()));
    loop {
        let raw = RawMode::enter();
        let turn = Arc::new(());
        let mut size = terminal_size();
        let shell = Command::new(["env", &term, "bash"])
            .terminal(size)
            .stdin(Keyboard { keys: keys.clone(), turn: Arc::downgrade(&turn) })
            .output_to(Stdout, io::stderr())
            .timeout(timeout.unwrap_or(Duration::MAX));
        let shell = guest.spawn(shell)?;
        while !shell.is_finished() {
            if left.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout) {
                return Ok(Status::Success);
            }
            if std::mem::replace(&mut size, terminal_size()) != size {
                shell.resize(size);
            }
        }
        drop((raw, turn));
        match shell.wait() {
            Err(GuestError::Rebooted { .. }) => eprintln!("\nhcasim: node{node} has rebooted"),
            other => {
                return Ok(if other?.status.success() { Status::Success } else { Status::Failed });
            }
        }
        guest.wait_until_ready()?;
    }
}

type Keys = Arc<Mutex<Receiver<u8>>>;

/// The keys that the user presses, and a channel that closes when the user leaves.
fn read_keyboard() -> (Keys, Receiver<()>) {
    let ((press, keys), (staying, left)) = (mpsc::channel(), mpsc::channel());
    thread::spawn(move || {
        let _staying = staying;
        let typed = io::stdin().lock().bytes().map_while(Result::ok);
        typed.take_while(|&key| key != LEAVE_KEY).try_for_each(|key| press.send(key))
    });
    (Arc::new(Mutex::new(keys)), left)
}

/// One shell's input. It ends with that shell's turn, so that it takes no key from the next.
struct Keyboard {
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

fn terminal_size() -> TerminalSize {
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
