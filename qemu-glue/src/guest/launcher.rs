//! Turns options into QEMU command lines, and starts guests.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tempfile::TempDir;

use super::accelerator::Accelerator;
use super::handle::{GDB_SOCKET, QMP_SOCKET};
use super::initramfs::Initramfs;
use super::kernel::Kernel;
use super::link::{Link, State};
use super::machine::{Export, Machine, with_path};
use super::protocol::PORT_NAME;
use super::{Guest, GuestError, at, existing_folder};
use crate::kit::Kit;
use crate::vfio::{device_arguments, memory_arguments};

/// The most guests in a lab: each has an address in one /24 subnet.
pub const MAX_GUESTS: usize = 254;

const KERNEL_ARGUMENTS: &[&str] = &[
    // The console is how the host learns of the kernel's troubles, with their levels.
    "console=ttyS0 console_msg_format=syslog loglevel=7 printk.time=1 printk.devkmsg=on",
    // After an oops a command may hang for good; a panic ends it at once.
    "oops=panic panic=0",
    // Checks of timing fail on a busy host.
    "no_timer_check tsc=reliable",
    "mitigations=off cryptomgr.notests reboot=pci",
];
/// Linux cuts its command line at 2048 bytes.
const APPEND_LIMIT: usize = 1700;

/// How guests are made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GuestOptions {
    /// A kernel image or a kernel's build folder, in place of the kit's kernel.
    pub kernel: Option<PathBuf>,
    /// The kernel's modules, or loose modules that replace some of them.
    pub modules: Option<PathBuf>,
    /// More for the kernel's command line.
    pub append: String,
    /// Memory, in MiB.
    pub memory_mib: u64,
    /// The number of CPUs.
    pub cpus: u32,
    /// A folder that appears, writable, at `/share`.
    pub share: Option<PathBuf>,
    /// A folder for the consoles, as `nodeN.log`.
    pub logs: Option<PathBuf>,
    /// Whether to give each guest a socket for gdb.
    pub gdb: bool,
    /// More for QEMU's command line.
    pub qemu_arguments: Vec<OsString>,
    /// How long a guest may take to boot and load its drivers.
    pub boot_timeout: Option<Duration>,
    /// Setting this, say from a signal handler, ends every wait with [`GuestError::Cancelled`].
    pub cancel: Arc<AtomicBool>,
}

impl Default for GuestOptions {
    fn default() -> Self {
        Self {
            kernel: None,
            modules: None,
            append: String::new(),
            memory_mib: 1024,
            cpus: 1,
            share: None,
            logs: None,
            gdb: false,
            qemu_arguments: Vec::new(),
            boot_timeout: Some(Duration::from_secs(180)),
            cancel: Arc::default(),
        }
    }
}

/// Checked options, from which guests can be started.
pub struct Launcher {
    pub(super) kit: Arc<Kit>,
    options: GuestOptions,
    pub(super) kernel: Kernel,
    accelerator: Accelerator,
    exports: Vec<Export>,
    pub(super) initramfs: Initramfs,
}

impl Launcher {
    /// Checks the options and the kernel, and finds the kernel's modules.
    pub fn new(kit: Kit, options: GuestOptions) -> Result<Self, GuestError> {
        if options.append.len() > APPEND_LIMIT {
            let problem = format!("at most {APPEND_LIMIT} bytes fit on the kernel's command line");
            return Err(GuestError::BadInput(problem));
        }
        let mut exports = Vec::new();
        if let Some(share) = &options.share {
            let (folder, mount_point) = (existing_folder(share)?, "/share".to_owned());
            exports.push(Export { tag: "share".to_owned(), folder, mount_point, writable: true });
        }
        if let Some(logs) = &options.logs {
            fs::create_dir_all(logs).map_err(at(logs))?;
        }
        let kernel = Kernel::prepare(&kit, &options)?;
        for (index, (folder, place)) in kernel.modules.folders.iter().cloned().enumerate() {
            let mount_point = format!("/usr/lib/modules/{}/{place}", kernel.release);
            exports.push(Export {
                tag: format!("modules{index}"),
                folder,
                mount_point,
                writable: false,
            });
        }
        let initramfs = Initramfs::common(&kit, &kernel, &exports)?;
        let accelerator = Accelerator::choose(&kit)?;
        tracing::info!("guests run Linux {} under {accelerator:?}", kernel.release);
        Ok(Self { kit: Arc::new(kit), options, kernel, accelerator, exports, initramfs })
    }

    /// What the user should know of the kernel, such as tools that will not work with it.
    pub fn warnings(&self) -> &[String] {
        &self.kernel.warnings
    }

    /// The kernel's file for a debugger, if it has one.
    pub fn kernel_symbols(&self) -> Option<&Path> {
        self.kernel.symbols.as_deref()
    }

    /// Boots one guest for each list of cards' sockets, all at once, until their drivers are loaded.
    pub fn boot(&self, cards: &[&[PathBuf]]) -> Result<Vec<Guest>, GuestError> {
        let start = |(node, sockets): (usize, &&[PathBuf])| self.start(node, cards.len(), sockets);
        let guests = (1..).zip(cards).map(start).collect::<Result<Vec<_>, _>>()?;
        guests.iter().try_for_each(Guest::wait_until_ready)?;
        Ok(guests)
    }

    /// Starts guest `node` (from 1) of `hosts`. Next comes [`Guest::wait_until_ready`].
    pub fn start(&self, node: usize, hosts: usize, cards: &[PathBuf]) -> Result<Guest, GuestError> {
        if hosts > MAX_GUESTS || !(1..=hosts).contains(&node) {
            let problem = format!("there is no node{node} of {hosts}; the most is {MAX_GUESTS}");
            return Err(GuestError::BadInput(problem));
        }
        let folder = private_folder()?;
        // The file has no name, so that not even SIGKILL leaves it behind.
        let mut file = tempfile::tempfile_in(&folder).map_err(at(folder.path()))?;
        file.write_all(&self.initramfs.for_node(node, hosts)).map_err(at(folder.path()))?;
        let initramfs =
            PathBuf::from(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
        let mut qemu = self.hardware(node, cards, folder.path());
        qemu.arg("-kernel").arg(&self.kernel.image).arg("-initrd").arg(initramfs);
        qemu.args(["-append", &self.kernel_line()]);
        self.launch(node, qemu, folder, Some(file), Ok)
    }

    /// Starts QEMU. `filter` gets the serial port, and returns what to read as the console.
    pub(super) fn launch(
        &self,
        node: usize,
        mut qemu: Command,
        folder: TempDir,
        initramfs: Option<File>,
        filter: impl FnOnce(UnixStream) -> io::Result<UnixStream>,
    ) -> Result<Guest, GuestError> {
        let mut state = State::default();
        if let Some(logs) = &self.options.logs {
            let path = logs.join(format!("node{node}.log"));
            state.console.log = Some(File::create(&path).map_err(at(&path))?);
        }
        qemu.args(&self.options.qemu_arguments);
        tracing::debug!("node{node}: {qemu:?}");
        let connect = || {
            let ((agent, agent_end), (console, console_end)) =
                (UnixStream::pair()?, UnixStream::pair()?);
            qemu.stdin(OwnedFd::from(agent_end)).stdout(OwnedFd::from(console_end));
            let console = filter(console)?;
            let link = Link::start(node, agent, console, state, self.options.cancel.clone())?;
            Ok((Machine::start(qemu, link.clone())?, link))
        };
        let (machine, link) = connect().map_err(at(Path::new("QEMU")))?;
        let boot_timeout = self.options.boot_timeout;
        Ok(Guest {
            machine,
            link,
            boot_timeout,
            folder,
            _initramfs: initramfs,
            _kit: self.kit.clone(),
        })
    }

    /// A machine with nothing to boot yet.
    pub(super) fn hardware(&self, node: usize, cards: &[PathBuf], folder: &Path) -> Command {
        let options = &self.options;
        let listener = |id: &str, name: &str| {
            with_path(&format!("socket,id={id},server=on,wait=off,path="), &folder.join(name))
        };
        let mut qemu = self.kit.qemu();
        qemu.args(["-name", &format!("node{node}"), "-nodefaults", "-no-user-config"]);
        qemu.args(["-display", "none", "-machine", "q35,sata=off,smbus=off,i8042=off"]);
        qemu.args(self.accelerator.arguments()).args(["-smp", &options.cpus.to_string()]);
        qemu.args(memory_arguments(&options.memory_mib.to_string())).args(device_arguments(cards));

        // The two sockets come as QEMU's standard input and output.
        qemu.args(["-chardev", "socket,id=agent,fd=0", "-device", "virtio-serial-pci,max_ports=2"]);
        qemu.args(["-device", &format!("virtserialport,chardev=agent,name={PORT_NAME}")]);
        qemu.args(["-chardev", "socket,id=console,fd=1", "-serial", "chardev:console"]);
        qemu.arg("-chardev").arg(listener("qmp", QMP_SOCKET)).args(["-qmp", "chardev:qmp"]);
        if options.gdb {
            qemu.arg("-chardev").arg(listener("gdb", GDB_SOCKET)).args(["-gdb", "chardev:gdb"]);
        }
        let (tag, mount_point) = ("kit".to_owned(), "/".to_owned());
        let root = Export { tag, folder: self.kit.tree(), mount_point, writable: false };
        qemu.args([&root].into_iter().chain(&self.exports).flat_map(Export::qemu_arguments));
        qemu
    }

    pub(super) fn kernel_line(&self) -> String {
        let mut line = KERNEL_ARGUMENTS.to_vec();
        line.extend(self.options.gdb.then_some("nokaslr"));
        line.push(&self.options.append);
        line.join(" ").trim_end().to_owned()
    }
}

/// A folder for one guest's sockets and files.
pub(super) fn private_folder() -> Result<TempDir, GuestError> {
    let private = fs::Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("hcasim-").permissions(private).tempdir();
    folder.map_err(at(&std::env::temp_dir()))
}
