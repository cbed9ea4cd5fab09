//! Chooses between KVM and emulation.
//!
//! In some virtual machines `/dev/kvm` opens and QEMU starts, but the guest hangs. So KVM counts
//! only once it has been seen to run a whole kernel.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::process::Stdio;
use std::time::Duration;

use runtime::clock::Instant;
use rustix::process::Signal;

use super::{GuestError, Result};
use crate::child::end_with_this_thread;
use crate::kit::Kit;

const TRIAL_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Accelerator {
    Kvm,
    Tcg,
}

impl Accelerator {
    pub fn choose(kit: &Kit) -> Result<Self> {
        let usable = || why_no_kvm().is_none() && kvm_passed(kit);
        Ok(Self::forced()?.unwrap_or_else(|| if usable() { Self::Kvm } else { Self::Tcg }))
    }

    fn forced() -> Result<Option<Self>> {
        match std::env::var("HCASIM_ACCEL").unwrap_or_default().as_str() {
            "kvm" => Ok(Some(Self::Kvm)),
            "tcg" => Ok(Some(Self::Tcg)),
            "" => Ok(None),
            other => Err(GuestError::BadInput(format!("HCASIM_ACCEL={other} is not kvm or tcg"))),
        }
    }

    pub fn arguments(self) -> [&'static str; 4] {
        match self {
            Self::Kvm => ["-accel", "kvm", "-cpu", "host"],
            // Emulated, AVX and five-level paging are slower than what they replace.
            Self::Tcg => ["-accel", "tcg", "-cpu", "Westmere,+rdrand"],
        }
    }

    /// Whether the kit's kernel gets as far as looking for a root file system.
    fn boots(self, kit: &Kit, limit: Duration) -> std::io::Result<bool> {
        let mut console = tempfile::tempfile()?;
        let mut qemu = kit.qemu();
        qemu.args(self.arguments()).args(["-M", "q35", "-m", "512M", "-nodefaults", "-no-reboot"]);
        qemu.args(["-display", "none", "-serial", "stdio", "-kernel"]).arg(kit.kernel());
        qemu.args(["-append", "console=ttyS0 quiet panic=-1"]);
        qemu.stdin(Stdio::null()).stdout(console.try_clone()?).stderr(Stdio::null());
        end_with_this_thread(&mut qemu, Signal::KILL);
        let (mut child, start) = (qemu.spawn()?, Instant::now());
        while child.try_wait()?.is_none() && start.elapsed() < limit {
            std::thread::sleep(Duration::from_millis(20));
        }
        child.kill()?;
        child.wait()?;
        let mut text = Vec::new();
        console.rewind()?;
        console.read_to_end(&mut text)?;
        Ok(String::from_utf8_lossy(&text).contains("Unable to mount root fs"))
    }
}

/// Why guests will be emulated, as far as can be told without the trial.
pub fn why_emulated() -> Result<Option<String>> {
    match (Accelerator::forced()?, why_no_kvm()) {
        (Some(Accelerator::Tcg), _) => Ok(Some("HCASIM_ACCEL=tcg asks for it".to_owned())),
        (Some(Accelerator::Kvm), Some(why)) => {
            Err(GuestError::BadInput(format!("HCASIM_ACCEL=kvm, but {why}")))
        }
        (_, why) => Ok(why),
    }
}

fn why_no_kvm() -> Option<String> {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    if !cpu.split_whitespace().any(|flag| flag == "vmx" || flag == "svm") {
        return Some("the processor offers no virtualisation".to_owned());
    }
    let error = File::options().read(true).write(true).open("/dev/kvm").err()?;
    Some(format!(
        "/dev/kvm: {error}\nLoad the kvm module, and join its group: sudo usermod -aG kvm \"$USER\""
    ))
}

/// The trial's result holds until the host reboots.
fn kvm_passed(kit: &Kit) -> bool {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let record = kit.folder().join("kvm-trial.txt");
    let known = fs::read_to_string(&record).ok();
    known.and_then(|text| text.strip_prefix(&boot)?.parse().ok()).unwrap_or_else(|| {
        let passed = Accelerator::Kvm.boots(kit, TRIAL_LIMIT).unwrap_or(false);
        // With a read-only kit the trial is simply made each time.
        let _ = fs::write(&record, format!("{boot}{passed}"));
        passed
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kit::KitStore;

    #[test]
    #[ignore = "boots a kernel; make test-full runs it"]
    fn the_trial_tells_a_kernel_that_ran_from_one_that_did_not() {
        let kit = KitStore::locate().unwrap().kit(&mut |_| {}).unwrap();
        assert!(Accelerator::Tcg.boots(&kit, Duration::from_secs(120)).unwrap());
        assert!(!Accelerator::Tcg.boots(&kit, Duration::ZERO).unwrap());
    }
}
