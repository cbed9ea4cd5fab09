//! Finds a QEMU that has `vfio-user-pci`: the system's, or else the kit's.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Kit, KitError, LIBRARIES, Result};

const PROGRAM: &str = "qemu-system-x86_64";

impl Kit {
    /// A command that runs a QEMU that can attach hcasim's cards.
    pub fn qemu(&self) -> Command {
        if let Some(program) = &self.system_qemu {
            return Command::new(program);
        }
        let tree = self.tree();
        let mut command = self.program_named(&format!("usr/bin/{PROGRAM}"), PROGRAM);
        command.env("QEMU_MODULE_DIR", tree.join(LIBRARIES).join("qemu"));
        for firmware in ["usr/share/qemu", "usr/share/seabios", "usr/lib/ipxe/qemu"] {
            command.arg("-L").arg(tree.join(firmware));
        }
        command
    }
}

/// `HCASIM_QEMU`, or the QEMU on the search path if it will do.
pub(super) fn of_system() -> Result<Option<PathBuf>> {
    match std::env::var_os("HCASIM_QEMU").filter(|name| !name.is_empty()).map(PathBuf::from) {
        Some(chosen) if has_vfio_user(&chosen) => Ok(Some(chosen)),
        Some(chosen) => Err(KitError::Unsupported(format!(
            "HCASIM_QEMU names {}, which is not a QEMU with the vfio-user-pci device \
             (10.1.1 or later)",
            chosen.display()
        ))),
        None => Ok(Some(PathBuf::from(PROGRAM)).filter(|program| has_vfio_user(program))),
    }
}

fn has_vfio_user(program: &Path) -> bool {
    let answer = |arguments: &[&str]| {
        let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
        output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
    };
    // 10.1.0 lists the device, but cannot drive it.
    answer(&["-device", "help"]).is_ok_and(|devices| devices.contains("\"vfio-user-pci\""))
        && answer(&["-version"]).is_ok_and(|version| !version.contains("version 10.1.0"))
}
