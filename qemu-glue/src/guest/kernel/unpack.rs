//! Unpacks kernels and modules with the kit's own tools, so that the host needs none.

use std::io::{self, Read, Seek, Write};
use std::process::Stdio;

use crate::kit::Kit;

/// Well above a kernel with every sanitizer on.
const SIZE_LIMIT: u64 = 1 << 30;

const FORMATS: &[(&[u8], &str, &[&str])] = &[
    (b"\x1f\x8b", "gzip", &[]),
    (b"\xfd7zXZ", "xz", &["--single-stream"]),
    (b"\x28\xb5\x2f\xfd", "zstd", &["--memory=1024MB"]),
    (b"\x02\x21\x4c\x18", "lz4", &[]),
    (b"\x5d\x00\x00", "xz", &["--format=lzma"]),
    (b"BZh", "bzip2", &[]),
    (b"\x89LZO", "lzop", &[]),
];

/// The content of `packed`, or `packed` itself if it is in no known format.
pub(super) fn unpack(kit: &Kit, packed: &[u8]) -> io::Result<Vec<u8>> {
    let Some((_, tool, options)) = FORMATS.iter().find(|(magic, ..)| packed.starts_with(magic))
    else {
        return Ok(packed.to_vec());
    };
    let mut input = tempfile::tempfile()?;
    input.write_all(packed)?;
    input.rewind()?;
    let mut command = kit.program_named(&format!("usr/bin/{tool}"), tool);
    command.arg("-dc").args(*options).stdin(input).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn()?;
    let mut content = Vec::new();
    let read = child.stdout.take().map(|output| output.take(SIZE_LIMIT).read_to_end(&mut content));
    // The status says little: a kernel has bytes after the packed data, and the tools object.
    child.wait()?;
    read.transpose()?;
    if content.is_empty() {
        return Err(io::Error::other(format!("{tool} cannot unpack it")));
    }
    Ok(content)
}
