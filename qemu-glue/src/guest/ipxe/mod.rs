//! Boots iPXE on a machine with cards, runs a script in it, and tells how that went.

mod dialogue;
mod flow;
mod handle;
mod image;
mod launch;
mod screen;
mod script;
mod terminal;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

pub use handle::{IpxeEnding, IpxeGuest};
pub use image::IpxeImage;
pub use script::IpxeScript;

use super::command::Sink;
use super::{GuestError, Result, at};

/// A run of iPXE, for [`Launcher::start_ipxe`](super::Launcher::start_ipxe).
#[must_use]
pub struct Ipxe {
    image: IpxeImage,
    script: Option<IpxeScript>,
    awaited: Option<String>,
    display: Sink,
}

impl Ipxe {
    /// Left to itself, the image runs the script that is built into it, or boots by DHCP.
    pub fn new(image: IpxeImage) -> Self {
        Self { image, script: None, awaited: None, display: Box::new(io::sink()) }
    }

    /// Has the image run `script`.
    pub fn script(self, script: IpxeScript) -> Self {
        Self { script: Some(script), ..self }
    }

    /// The run succeeds when a line of the console holds `text`, and in no other way.
    pub fn until(self, text: &str) -> Self {
        Self { awaited: Some(text.to_owned()), ..self }
    }

    /// Writes the console to `display` as it comes, as plain text.
    pub fn console_to(self, display: impl Write + Send + 'static) -> Self {
        Self { display: Box::new(display), ..self }
    }
}

fn read_at_most(path: &Path, mebibytes: u64) -> Result<Vec<u8>> {
    let (mut bytes, limit) = (Vec::new(), mebibytes << 20);
    let file = File::open(path).map_err(at(path))?;
    if file.take(limit + 1).read_to_end(&mut bytes).map_err(at(path))? as u64 > limit {
        let problem = format!("{} is larger than {mebibytes} MiB", path.display());
        return Err(GuestError::BadInput(problem));
    }
    Ok(bytes)
}
