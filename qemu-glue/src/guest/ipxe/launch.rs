//! Gives a machine the firmware, the image and the script.

use std::io::{self, Cursor};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, thread};

use runtime::clock::Instant;

use super::dialogue::{Dialogue, wrapper};
use super::image::Kind;
use super::terminal::Terminal;
use super::{Ipxe, IpxeGuest};
use crate::guest::export::with_path;
use crate::guest::launcher::private_folder;
use crate::guest::running::{self, Boots};
use crate::guest::{Command, Guest, GuestError, Launcher, Result, at};

const UEFI_FIRMWARE: &str = "usr/share/ovmf/OVMF.fd";
const SECOND_SERIAL_PORT: u16 = 0x2f8;
const BOOT_FOLDER: &str = "/srv/boot";

impl Launcher {
    /// Starts guest `node` (from 1) on iPXE in place of Linux. Next comes [`IpxeGuest::wait`].
    pub fn start_ipxe(&self, node: usize, cards: &[PathBuf], ipxe: Ipxe) -> Result<IpxeGuest> {
        let folder = private_folder()?;
        let mut qemu = self.hardware(node, cards, folder.path())?;
        let bios = self.install(&ipxe, folder.path(), &mut qemu).map_err(at(folder.path()))?;
        let Ipxe { image, script, awaited, display } = ipxe;
        let (kind, progress) = (image.kind, Arc::default());
        let dialogue = Dialogue::new(kind.needs_uefi(), script.as_ref(), awaited.clone());

        let mut serving = None;
        let guest = self.launch(node, qemu, folder, None, |first_port| {
            let (log, console) = UnixStream::pair()?;
            let progress = Arc::clone(&progress);
            let terminal = Terminal { dialogue, progress, log, display, shown: String::new() };
            let thread = thread::Builder::new().name(format!("node{node} terminal"));
            serving = Some(thread.spawn(move || drop(terminal.serve(first_port, bios)))?);
            Ok(console)
        })?;
        running::enrol(&guest, Boots::Ipxe, cards);
        let (has_script, started) = (script.is_some(), Instant::now());
        Ok(IpxeGuest { guest, kind, has_script, awaited, started, progress, serving })
    }

    /// Puts into `server`'s `/srv/boot` what iPXE needs to boot guest `node` of `hosts` as a Linux
    /// guest like any other: `vmlinuz`, `initrd`, and `boot.ipxe`, which loads the two.
    pub fn put_boot_files(&self, server: &Guest, node: usize, hosts: usize) -> Result<()> {
        // Older UEFI kernels find their initrd only by name.
        let line = self.kernel_line();
        let script = format!("#!ipxe\nkernel vmlinuz initrd=initrd {line}\ninitrd initrd\nboot\n");
        let kernel = fs::read(&self.kernel.original).map_err(at(&self.kernel.original))?;
        let initrd = self.initramfs.for_node(node, hosts);
        let files = [("vmlinuz", kernel), ("initrd", initrd), ("boot.ipxe", script.into())];
        for (name, content) in files {
            let path = format!("{BOOT_FOLDER}/{name}");
            let write = Command::new(["install", "-D", "-m644", "/dev/stdin", &path]);
            let output = server.run(write.stdin(Cursor::new(content)))?;
            if !output.status.success() {
                let reason = format!("cannot write {path}: {}", output.stderr_text().trim());
                let (node, console) = (server.node(), Vec::new());
                return Err(GuestError::Failed { node, reason, console });
            }
        }
        Ok(())
    }

    /// Returns the socket to which QEMU will connect the console of a BIOS.
    fn install(
        &self,
        ipxe: &Ipxe,
        folder: &Path,
        qemu: &mut std::process::Command,
    ) -> io::Result<Option<UnixListener>> {
        let put = |name: &str, content: &[u8]| {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(&path, content).map(|()| path)
        };
        let (image, script) = (&ipxe.image.bytes, ipxe.script.as_ref());
        match ipxe.image.kind {
            Kind::Lkrn => {
                qemu.arg("-kernel").arg(put("ipxe.lkrn", image)?);
                if let Some(script) = script {
                    // iPXE runs its command line as a script, and calls its initrd <INITRD>.
                    qemu.arg("-initrd").arg(put("script.ipxe", script.with_pauses().as_bytes())?);
                    qemu.args(["-append", &wrapper("imgexec --autofree <INITRD>")]);
                }
            }
            Kind::Efi => {
                put("disk/EFI/BOOT/BOOTX64.EFI", image)?;
                if let Some(script) = script {
                    put("disk/script.ipxe", script.0.as_bytes())?;
                    let start = wrapper("chain --autofree file:/script.ipxe");
                    put("disk/autoexec.ipxe", start.as_bytes())?;
                }
                let disk = "driver=vvfat,node-name=boot,read-only=on,dir=";
                qemu.arg("-blockdev").arg(with_path(disk, &folder.join("disk")));
                qemu.args(["-device", "virtio-blk-pci,drive=boot,bootindex=0"]);
            }
            Kind::CardRom { .. } | Kind::EfiRom => {
                let setting = "driver=vfio-user-pci,property=romfile,value=";
                qemu.arg("-global").arg(with_path(setting, &put("ipxe.rom", image)?));
            }
            Kind::SystemRom => {
                qemu.arg("-option-rom").arg(with_path("romfile=", &put("ipxe.rom", image)?));
            }
        }
        if ipxe.image.kind.needs_uefi() {
            qemu.arg("-bios").arg(self.kit.tree().join(UEFI_FIRMWARE));
            return Ok(None);
        }
        // On the first port, the BIOS would double each character of an iPXE that writes there too.
        let port = put("bios-port", &SECOND_SERIAL_PORT.to_le_bytes())?;
        qemu.arg("-fw_cfg").arg(with_path("name=etc/sercon-port,file=", &port));
        let socket = folder.join("bios.sock");
        qemu.arg("-chardev").arg(with_path("socket,id=bios,path=", &socket));
        qemu.args(["-serial", "chardev:bios"]);
        UnixListener::bind(socket).map(Some)
    }
}
