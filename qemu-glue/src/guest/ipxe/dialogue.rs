//! Follows a machine's console from the firmware to the script's end, and types where it must.

use std::collections::VecDeque;

use super::IpxeScript;
use super::flow::{Flow, Step};
use super::screen::Screen;
use crate::guest::console::IPXE_STARTS;

/// Starts what iPXE is made to print for hcasim alone. It is short, because typing is slow.
const MARK: &str = "@@@";
const STARTED: &str = "S";
const SUCCEEDED: &str = "Y";
const FAILED: &str = "N";

const BIOS_COLUMNS: usize = 80;
/// A BIOS drops keys beyond the 15 that its buffer holds.
const KEYS_AT_ONCE: usize = 14;
/// Older shells take no more than 1,023 characters, the report included.
const MAX_COMMAND: usize = 960;
const CTRL_B: u8 = 2;

const SHELL_OFFER: &str = "Press Ctrl-B for the ";
const BANNER_END: &str = "Features:";
/// How the lines start that SeaBIOS and OVMF print when they look for something to boot.
const FIRMWARE: &[&str] =
    &["SeaBIOS (version", "Booting from Hard Disk", "Booting from Floppy", "BdsDxe: "];
const NOTHING_TO_BOOT: &[&str] = &["No bootable device", "BdsDxe: No bootable", "UEFI Interactive"];
const UEFI_MENU: &str = "\"UiApp\"";

/// A script that runs `command` and reports on it.
pub(super) fn wrapper(command: &str) -> String {
    // The full stop is there to be lost, should the machine be reset at once.
    format!("#!ipxe\necho {MARK}{STARTED}.\n{}\n", reported(command))
}

fn reported(command: &str) -> String {
    format!("{command} && echo {MARK}{SUCCEEDED} || echo {MARK}{FAILED}")
}

/// What has happened so far.
#[derive(Clone, Debug, Default)]
pub(super) struct Progress {
    pub ipxe_started: bool,
    pub drivers_probed: bool,
    pub script_started: bool,
    pub script_succeeded: Option<bool>,
    pub text_seen: bool,
    /// The firmware has taken over again, or has found nothing to boot.
    pub in_firmware: bool,
    /// Why the script can go no further.
    pub stuck: Option<String>,
}

/// What to do after a piece of output.
#[derive(Default)]
pub(super) struct Reaction {
    pub lines: Vec<String>,
    pub keys: Vec<u8>,
}

enum Typing {
    Off,
    AwaitingPrompt,
    /// The next keys wait until the screen has `echoed` characters.
    Command {
        keys: VecDeque<u8>,
        echoed: usize,
    },
    AwaitingResult,
}

pub(super) struct Dialogue {
    pub progress: Progress,
    screen: Screen,
    /// A BIOS machine's first serial port, which is left to what iPXE boots.
    serial: Screen,
    /// Whether this iPXE also writes everything to that port.
    mirrored: bool,
    prompt: String,
    flow: Option<Flow>,
    typing: Typing,
    awaited: Option<String>,
}

impl Dialogue {
    pub fn new(uefi: bool, script: Option<&IpxeScript>, awaited: Option<String>) -> Self {
        Self {
            progress: Progress::default(),
            screen: Screen::new((!uefi).then_some(BIOS_COLUMNS)),
            serial: Screen::new(None),
            mirrored: false,
            prompt: "iPXE>".to_owned(),
            flow: script.map(Flow::new),
            typing: Typing::Off,
            awaited,
        }
    }

    /// Takes output from the firmware's console.
    pub fn hear_console(&mut self, bytes: &[u8]) -> Reaction {
        let mut reaction = Reaction::default();
        for line in self.screen.feed(bytes) {
            reaction.lines.extend(self.read_line(line));
        }
        if !self.progress.in_firmware {
            reaction.keys = self.next_keys();
        }
        self.look_for_awaited(&reaction.lines);
        reaction
    }

    /// Takes output from a BIOS machine's first serial port.
    pub fn hear_serial(&mut self, bytes: &[u8]) -> Reaction {
        let mut lines = self.serial.feed(bytes);
        lines.retain(|line| {
            self.mirrored |= line.contains(IPXE_STARTS);
            self.mirrored &= !line.contains("Linux version");
            !self.mirrored
        });
        self.look_for_awaited(&lines);
        Reaction { lines, keys: Vec::new() }
    }

    /// The line that has not ended, unless it is hcasim's own.
    pub fn unfinished(&self) -> String {
        let (console, serial) = (self.screen.unfinished(), self.serial.unfinished());
        let is_typed = matches!(self.typing, Typing::AwaitingPrompt | Typing::Command { .. });
        if !serial.is_empty() && !self.mirrored {
            serial
        } else if is_typed || self.progress.in_firmware || console.contains(MARK) {
            String::new()
        } else {
            console
        }
    }

    fn look_for_awaited(&mut self, lines: &[String]) {
        if let Some(text) = &self.awaited {
            let unfinished = self.unfinished();
            // The last line's trailing spaces are gone.
            let holds =
                |line: &String| line.contains(text.as_str()) || line.ends_with(text.trim_end());
            self.progress.text_seen |= lines.iter().chain([&unfinished]).any(holds);
        }
    }

    /// Returns what there is to show of the line.
    fn read_line(&mut self, line: String) -> Option<String> {
        if let Typing::Command { keys, .. } = &self.typing {
            if keys.is_empty() {
                self.typing = Typing::AwaitingResult;
            }
            return None;
        }
        let progress = &mut self.progress;
        let starts = |starts: &[&str]| starts.iter().any(|start| line.starts_with(start));
        progress.in_firmware |= progress.ipxe_started && starts(FIRMWARE);
        progress.in_firmware |=
            starts(NOTHING_TO_BOOT) || starts(FIRMWARE) && line.contains(UEFI_MENU);
        if let Some((name, _)) = line.split_once(IPXE_STARTS) {
            progress.ipxe_started = true;
            self.prompt = format!("{name}>");
        }
        progress.drivers_probed |= line.starts_with(BANNER_END);
        // An EFI driver says nothing before its banner.
        progress.ipxe_started |= progress.drivers_probed;
        if progress.in_firmware {
            return None;
        }
        match line.rsplit_once(MARK) {
            Some((before, report)) if self.read_report(report) => {
                (!before.is_empty()).then(|| before.to_owned())
            }
            _ => Some(line),
        }
    }

    /// Returns whether this was a report.
    fn read_report(&mut self, report: &str) -> bool {
        let is_jump = report.starts_with("goto") || report.starts_with("exit");
        match (&self.typing, &mut self.flow, report.trim_end_matches('.')) {
            (_, None, _) => return false,
            (Typing::Off, _, STARTED) => self.progress.script_started = true,
            (Typing::Off, _, SUCCEEDED | FAILED) => {
                self.progress.script_succeeded = Some(report == SUCCEEDED);
            }
            (Typing::AwaitingResult, Some(flow), SUCCEEDED | FAILED) => {
                flow.ran(report == SUCCEEDED);
                self.typing = Typing::AwaitingPrompt;
            }
            (Typing::AwaitingResult, Some(flow), _) if is_jump => {
                flow.expanded(report);
                self.typing = Typing::AwaitingPrompt;
            }
            _ => return false,
        }
        true
    }

    fn next_keys(&mut self) -> Vec<u8> {
        let unfinished = self.screen.unfinished();
        let is_due = self.flow.is_some() && !self.progress.script_started;
        match &mut self.typing {
            // Had the image taken the script from a file, it would not offer its shell.
            Typing::Off if is_due && unfinished.starts_with(SHELL_OFFER) => {
                self.progress.script_started = true;
                self.typing = Typing::AwaitingPrompt;
                return vec![CTRL_B];
            }
            Typing::AwaitingPrompt if unfinished == self.prompt => return self.next_command(),
            Typing::Command { keys, echoed } if self.screen.printed() >= *echoed => {
                let batch: Vec<u8> = keys.drain(..keys.len().min(KEYS_AT_ONCE)).collect();
                *echoed += batch.iter().filter(|key| key.is_ascii_graphic()).count();
                return batch;
            }
            Typing::Off | Typing::AwaitingResult if unfinished == self.prompt => {
                self.progress.stuck = Some("iPXE's shell opened, and nobody types there".into());
            }
            _ => {}
        }
        Vec::new()
    }

    fn next_command(&mut self) -> Vec<u8> {
        let Some(flow) = self.flow.as_mut().filter(|_| self.progress.script_succeeded.is_none())
        else {
            return Vec::new();
        };
        let (command, line) = match flow.step() {
            Step::Run(command) => (command.clone(), reported(&command)),
            Step::Expand(command) => (command.clone(), format!("echo {MARK}{command}")),
            Step::End { success } => {
                self.progress.script_succeeded = Some(success);
                // iPXE then shuts the card down, as it does after a script.
                (String::new(), "exit".to_owned())
            }
        };
        if command.len() > MAX_COMMAND || !line.bytes().all(|key| matches!(key, b' '..=b'~')) {
            let start = ib_protocol::text::printable(&String::from_iter(command.chars().take(60)));
            self.progress.stuck =
                Some(format!("`{start}` cannot be typed at iPXE's shell: too long, or not ASCII"));
            self.flow = None;
            return Vec::new();
        }
        let keys = line.bytes().chain(*b"\r").collect();
        self.typing = Typing::Command { keys, echoed: self.screen.printed() };
        self.next_keys()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BANNER: &str =
        "Booting from Hard Disk...\r\nMine initialising devices...\r\nFeatures: SRP\r\n";

    fn dialogue(body: &str) -> Dialogue {
        let script = IpxeScript::new(&format!("#!ipxe\n{body}")).unwrap();
        let mut dialogue = Dialogue::new(false, Some(&script), Some("login: ".to_owned()));
        assert_eq!(dialogue.hear_console(BANNER.as_bytes()).lines.len(), 3);
        assert!(dialogue.progress.drivers_probed && !dialogue.progress.in_firmware);
        dialogue
    }

    /// Shows the prompt, echoes the keys, and returns what was typed.
    fn take_command(dialogue: &mut Dialogue) -> String {
        let (mut typed, mut keys) = (Vec::new(), dialogue.hear_console(b"\rMine> ").keys);
        while !keys.is_empty() {
            assert!(keys.len() <= KEYS_AT_ONCE);
            assert!(keys.ends_with(b"\r") || dialogue.hear_console(b"").keys.is_empty());
            typed.extend(&keys);
            keys = dialogue.hear_console(&keys).keys;
        }
        assert!(dialogue.hear_console(b"\n").lines.is_empty());
        String::from_utf8(typed).unwrap()
    }

    #[test]
    fn reports_are_read_and_hidden() {
        let mut dialogue = dialogue("");
        let heard =
            dialogue.hear_console(b"@@@S\r\na@@@b\r\nno end@@@N\r\nBooting from Hard Disk...\r\n");
        assert_eq!(heard.lines, ["a@@@b", "no end"]);
        let progress = dialogue.progress;
        assert_eq!(progress.script_succeeded, Some(false));
        assert!(progress.in_firmware && !progress.text_seen && progress.stuck.is_none());
    }

    #[test]
    fn a_script_is_typed_no_faster_than_it_is_echoed() {
        let mut dialogue = dialogue("echo login: || goto ${x}\nshell\n:end");
        assert_eq!(dialogue.hear_console(b"Press Ctrl-B for the Mine c").keys, [CTRL_B]);
        dialogue.hear_console(b"\r                           ");
        assert_eq!(take_command(&mut dialogue), "echo login: && echo @@@Y || echo @@@N\r");
        dialogue.hear_console(b"@@@N\r\n");
        assert_eq!(take_command(&mut dialogue), "echo @@@goto ${x}\r");
        dialogue.hear_console(b"@@@goto end\r\n");
        assert_eq!(take_command(&mut dialogue), "exit\r");
        assert_eq!(dialogue.progress.script_succeeded, Some(true));
        assert!(!dialogue.progress.text_seen);
    }

    #[test]
    fn an_efi_driver_is_known_by_its_banner() {
        let mut dialogue = Dialogue::new(true, None, None);
        let text = b"BdsDxe: loading\r\nFeatures: EFI\r\nBdsDxe: failed to load\r\nmore\r\n";
        assert_eq!(dialogue.hear_console(text).lines, ["BdsDxe: loading", "Features: EFI"]);
        assert!(dialogue.progress.ipxe_started && dialogue.progress.in_firmware);
    }

    #[test]
    fn a_shell_that_the_script_opens_is_a_dead_end() {
        let mut dialogue = dialogue("shell");
        dialogue.hear_console(b"@@@S\r\nMine> ");
        assert!(dialogue.progress.stuck.unwrap().contains("shell"));
    }

    #[test]
    fn a_build_with_a_serial_console_is_shown_once() {
        let mut dialogue = dialogue("");
        let text =
            b"Mine initialising devices...\r\n@@@S\r\n[ 0.0] Linux version 6\r\nhost login: ";
        assert_eq!(dialogue.hear_serial(text).lines, ["[ 0.0] Linux version 6"]);
        assert!(dialogue.progress.text_seen);
    }
}
