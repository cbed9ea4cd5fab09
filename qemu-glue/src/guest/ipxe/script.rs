//! An iPXE script, as the user wrote it.

use std::path::Path;

use super::{GuestError, Result, read_at_most};

const MAX_MIB: u64 = 1;

/// The text of an iPXE script.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IpxeScript(pub(super) String);

impl IpxeScript {
    /// Reads a script, in UTF-8 or UTF-16 and with any line ends.
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(&ib_protocol::text::decode(&read_at_most(path, MAX_MIB)?))
            .map_err(|error| GuestError::BadInput(format!("{}: {error}", path.display())))
    }

    /// Checks that iPXE would take `text` for a script.
    pub fn new(text: &str) -> Result<Self> {
        let text = text.trim_start();
        let problem = match text.split_whitespace().next() {
            Some("#!ipxe" | "#!gpxe") => return Ok(Self(format!("{}\n", text.trim_end()))),
            Some(_) => "an iPXE script must start with the line #!ipxe",
            None => "the iPXE script is empty",
        };
        Err(GuestError::BadInput(problem.to_owned()))
    }

    /// SeaBIOS holds its last character back until its next tick. So that the character is not
    /// lost, this pauses before each line that starts by stopping the machine.
    pub(super) fn with_pauses(&self) -> String {
        let mut text = String::new();
        for line in self.0.split_inclusive('\n') {
            let stops = matches!(line.split_whitespace().next(), Some("poweroff" | "reboot"));
            if stops && !text.ends_with("\\\n") {
                text += "sleep 1\n";
            }
            text += line;
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(bytes: &[u8]) -> Result<IpxeScript, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        IpxeScript::open(file.path()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_script_reads_the_same_however_it_was_saved() {
        let wide = "\u{feff}#!ipxe\r\ndhcp\r\n".encode_utf16().flat_map(u16::to_le_bytes);
        for saved in [
            &b"\xef\xbb\xbf#!ipxe\r\ndhcp"[..],
            b"\n  #!ipxe\rdhcp\xc2\xa0\r\r",
            &wide.collect::<Vec<_>>(),
        ] {
            assert_eq!(open(saved).unwrap().0, "#!ipxe\ndhcp\n");
        }
    }

    #[test]
    fn other_files_are_refused() {
        for other in [&b"dhcp\n"[..], b"#!/bin/sh\n", b"#!ipxedhcp", b"MZ\x90\0\x03"] {
            assert!(open(other).unwrap_err().ends_with("must start with the line #!ipxe"));
        }
        assert!(open(b" \n").unwrap_err().ends_with("is empty"));
        let endless = IpxeScript::open(Path::new("/dev/zero")).unwrap_err();
        assert_eq!(endless.to_string(), "/dev/zero is larger than 1 MiB");
    }
}
