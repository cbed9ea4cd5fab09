//! `--outside`: a switch port that leads out of the lab.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, ensure};
use lab::NodeId;
use runtime::{Gateway, Runtime};
use rustix::net::netdevice::name_to_index;

#[derive(Clone, Debug)]
pub enum Outside {
    Socket(PathBuf),
    Tap(String),
}

impl FromStr for Outside {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':') {
            Some(("socket", path)) if !path.is_empty() => Ok(Self::Socket(path.into())),
            Some(("tap", name)) if (1..libc::IFNAMSIZ).contains(&name.len()) => {
                Ok(Self::Tap(name.into()))
            }
            _ => Err("write it as socket:PATH, or as tap:NAME with a name of up to 15 bytes"),
        }
    }
}

impl Outside {
    pub fn attach(&self, runtime: &mut Runtime, node: NodeId) -> anyhow::Result<()> {
        match self {
            Self::Socket(path) => runtime.add(|watcher, _| Gateway::listen(watcher, node, path))?,
            Self::Tap(name) => {
                let tap =
                    open_tap(name).with_context(|| format!("cannot open the tap {name:?}"))?;
                runtime.add(|watcher, _| Gateway::on_tap(watcher, node, tap))?;
            }
        }
        Ok(())
    }
}

/// It opens only one that exists: to make one would change the host's network.
#[allow(unsafe_code, reason = "no library call attaches to a tap")]
fn open_tap(name: &str) -> anyhow::Result<File> {
    let exists = name_to_index(std::os::unix::net::UnixDatagram::unbound()?, name).is_ok();
    ensure!(
        exists,
        "there is no such interface; make it with `ip tuntap add NAME mode tap user USER`"
    );
    let tap = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/net/tun")?;
    let mut request = [0_u8; size_of::<libc::ifreq>()];
    request[..name.len()].copy_from_slice(name.as_bytes());
    let flags = i16::try_from(libc::IFF_TAP | libc::IFF_NO_PI)?.to_ne_bytes();
    request[libc::IFNAMSIZ..][..flags.len()].copy_from_slice(&flags);
    // SAFETY: the kernel reads and writes one `ifreq`, and the buffer is as large.
    let outcome = unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) };
    ensure!(outcome == 0, io::Error::last_os_error());
    Ok(tap)
}
