//! The QEMU arguments that attach served cards to a guest.

use std::path::PathBuf;

/// How many milliseconds QEMU waits for a reply: the most that it takes, which is 24 days. After a
/// time-out it has lost the card for good, and hcasim may only have been paused.
const REPLY_LIMIT_MS: i32 = i32::MAX;

/// Gives a guest `size` of RAM (as `-m` takes it) that its cards can reach.
pub fn memory_arguments(size: &str) -> Vec<String> {
    // `-m` reads a bare number as MiB, and a backend as bytes.
    let unit = if size.bytes().all(|byte| byte.is_ascii_digit()) { "M" } else { "" };
    let size = format!("{}{unit}", size.replace(',', ",,"));
    let backend = format!("memory-backend-memfd,id=hcasim-ram,size={size},share=on");
    ["-m", &size, "-object", &backend, "-machine", "memory-backend=hcasim-ram"]
        .map(From::from)
        .into()
}

/// Plugs the card at each socket into a PCIe root port of its own; the machine must be `q35`.
/// The devices are `hca0` and up, in QEMU's monitor.
pub fn device_arguments(sockets: &[PathBuf]) -> Vec<String> {
    let mut arguments = Vec::new();
    for (index, socket) in sockets.iter().enumerate() {
        let port = format!("hca{index}-port");
        // A chassis of our own keeps clear of the user's root ports.
        let chassis = 200 + index;
        let path = serde_json::Value::from(socket.to_string_lossy());
        arguments.extend([
            "-device".to_owned(),
            format!("pcie-root-port,id={port},chassis={chassis}"),
            "-device".to_owned(),
            format!(
                r#"{{"driver":"vfio-user-pci","id":"hca{index}","bus":"{port}","x-msg-timeout":{REPLY_LIMIT_MS},"socket":{{"type":"unix","path":{path}}}}}"#
            ),
        ]);
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_awkward_path_stays_a_path() {
        let path = r#"/tmp/a "b",c\d/node1.sock"#;
        let device = device_arguments(&[path.into()]).pop().unwrap();
        let device: serde_json::Value = serde_json::from_str(&device).unwrap();
        assert_eq!(device["socket"]["path"], path);
    }

    #[test]
    fn a_bare_size_means_mebibytes_in_both_places() {
        let arguments = memory_arguments("512");
        assert_eq!(arguments[1], "512M");
        assert!(arguments[3].contains("size=512M,"));
    }
}
