//! Where QEMU plugs in the virtio devices: the agent's port and the host's folders.
//!
//! On resume Linux resets a virtio device unless it says that it keeps its state, and the 9p driver
//! cannot start again. QEMU lets only a device behind a PCIe root port say so.

use std::process::Command;

const FUNCTIONS_A_PORT: usize = 8;

/// The settings for each device in turn, from 0. It may add the root port that they name to `qemu`.
pub(super) fn place(index: usize, qemu: &mut Command) -> String {
    let (port, function) = (index / FUNCTIONS_A_PORT, index % FUNCTIONS_A_PORT);
    if function == 0 {
        // The cards' ports have the chassis from 200 up, and slot 0.
        let slot = port + 1;
        let settings = format!("id=virtio{port},chassis=200,slot={slot},hotplug=off");
        qemu.args(["-device", &format!("pcie-root-port,{settings}")]);
    }
    format!("bus=virtio{port},addr=0.{function},multifunction=on,x-pcie-pm-no-soft-reset=on")
}
