//! Turns options into command lines, and starts guests.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use runtime::files::private_folder_in;
use tempfile::TempDir;

use super::accelerator::Accelerator;
use super::chassis::{Chassis, Recipe};
use super::export::{Export, with_path};
use super::handle::{GDB_SOCKET, QMP_SOCKET};
use super::initramfs::Initramfs;
use super::kernel::Kernel;
use super::link::{Link, State};
use super::machine::Engine;
use super::protocol::PORT_NAME;
use super::running::{self, Boots};
use super::window::Window;
use super::{Guest, GuestError, GuestOptions, Result, at, existing_folder, tsc, user_mode, virtio};
use crate::confinement::Confinement;
use crate::kit::{Kit, UmlKernel};
use crate::vfio::{device_arguments, memory_arguments};

/// The most guests in a lab: each has an address in one /24 subnet.
pub const MAX_GUESTS: usize = 254;

const KERNEL_ARGUMENTS: &[&str] = &[
    // The console is how the host learns of the kernel's troubles.
    "console=ttyS0 loglevel=7 printk.time=1 printk.devkmsg=on",
    // After an oops a command may hang for good; a panic ends it at once.
    "oops=panic panic=0",
];
const QEMU_KERNEL_ARGUMENTS: &[&str] = &[
    // Each line's level. User-Mode Linux mistakes this for its own `con` option.
    "console_msg_format=syslog",
    // Checks of timing fail on a busy host.
    "no_timer_check tsc=reliable",
    "mitigations=off cryptomgr.notests reboot=pci",
];
/// Linux cuts its command line at 2048 bytes.
const APPEND_LIMIT: usize = 1700;
const CONSOLE_BUFFER: usize = 4 << 20;

/// Checked options, from which guests can be started.
#[derive(Clone)]
pub struct Launcher {
    pub(super) kit: Arc<Kit>,
    options: GuestOptions,
    pub(super) kernel: Arc<Kernel>,
    engine: Engine,
    exports: Arc<[Export]>,
    pub(super) initramfs: Arc<Initramfs>,
}

impl Launcher {
    /// Checks the options and the kernel, and finds the kernel's modules.
    pub fn new(kit: Kit, options: GuestOptions) -> Result<Self> {
        Self::prepare(kit, None, options)
    }

    /// For guests that are User-Mode Linux, whose cards must be served over vhost-user. The options
    /// `kernel`, `modules`, `cpus`, `gdb` and `qemu_arguments` do not apply to them.
    pub fn user_mode(kit: Kit, kernel: UmlKernel, options: GuestOptions) -> Result<Self> {
        Self::prepare(kit, Some(kernel), options)
    }

    fn prepare(kit: Kit, user_mode: Option<UmlKernel>, options: GuestOptions) -> Result<Self> {
        if options.append.len() > APPEND_LIMIT {
            let problem = format!("at most {APPEND_LIMIT} bytes fit on the kernel's command line");
            return Err(GuestError::BadInput(problem));
        }
        let mut exports = Vec::new();
        if let Some(share) = &options.share {
            let (folder, mount_point) = (existing_folder(share)?, "/share".to_owned());
            let writable = !options.share_is_read_only;
            exports.push(Export { tag: "share".to_owned(), folder, mount_point, writable });
        }
        if let Some(logs) = &options.logs {
            fs::create_dir_all(logs).map_err(at(logs))?;
        }
        let kernel = match &user_mode {
            Some(kernel) => Kernel::user_mode(kernel.image()),
            None => Kernel::prepare(&kit, &options)?,
        };
        for (index, (folder, place)) in kernel.modules.folders.iter().cloned().enumerate() {
            let mount_point = format!("/usr/lib/modules/{}/{place}", kernel.release);
            let tag = format!("modules{index}");
            exports.push(Export { tag, folder, mount_point, writable: false });
        }
        let initramfs = Initramfs::common(&kit, &kernel, &exports)?;
        let engine = match user_mode {
            Some(kernel) => Engine::UserMode(Arc::new(kernel)),
            None => {
                let accelerator = Accelerator::choose(&kit)?;
                tracing::info!("guests run Linux {} under {accelerator:?}", kernel.release);
                Engine::Qemu(accelerator)
            }
        };
        let (kernel, exports, initramfs) = (kernel.into(), exports.into(), initramfs.into());
        Ok(Self { kit: Arc::new(kit), options, kernel, engine, exports, initramfs })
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
    pub fn boot(&self, cards: &[&[PathBuf]]) -> Result<Vec<Guest>> {
        let start = |(node, sockets): (usize, &&[PathBuf])| self.start(node, cards.len(), sockets);
        let guests = (1..).zip(cards).map(start).collect::<Result<Vec<_>, _>>()?;
        guests.iter().try_for_each(Guest::wait_until_ready)?;
        Ok(guests)
    }

    /// Starts guest `node` (from 1) of `hosts`. Next comes [`Guest::wait_until_ready`].
    pub fn start(&self, node: usize, hosts: usize, cards: &[PathBuf]) -> Result<Guest> {
        if hosts > MAX_GUESTS || !(1..=hosts).contains(&node) {
            let problem = format!("there is no node{node} of {hosts}; the most is {MAX_GUESTS}");
            return Err(GuestError::BadInput(problem));
        }
        let folder = match self.engine {
            Engine::Qemu(_) => private_folder()?,
            Engine::UserMode(_) => {
                Confinement::make_folder().map_err(at(Path::new("a folder for the guest")))?
            }
        };
        // The file has no name, so that not even SIGKILL leaves it behind.
        let mut file = tempfile::tempfile_in(&folder).map_err(at(folder.path()))?;
        file.write_all(&self.initramfs.for_node(node, hosts)).map_err(at(folder.path()))?;
        let command = self.linux(node, cards, folder.path(), &file)?;
        let (launcher, sockets, place) = (self.clone(), cards.to_vec(), folder.path().to_owned());
        let again = move || {
            launcher
                .linux(node, &sockets, &place, &file)
                .map(|it| launcher.with_users_arguments(it))
        };
        let enrol = |guest: &Guest| running::enrol(guest, Boots::Linux, cards);
        self.launch(node, command, folder, Some(Box::new(again)), Ok).inspect(enrol)
    }

    /// A machine that boots Linux with this initramfs.
    fn linux(&self, node: usize, cards: &[PathBuf], folder: &Path, file: &File) -> Result<Command> {
        if let Engine::UserMode(uml) = &self.engine {
            let (root, image) = (self.root(), &uml.image());
            // The kernel can write its folder, so no later boot may be prepared in it.
            let folder = &private_folder_in(folder).map_err(at(folder))?.keep();
            let exports = [&root].into_iter().chain(&*self.exports);
            let mut kernel =
                user_mode::command(image, file, &self.options, exports, cards, folder)?;
            kernel.args(self.kernel_line().split(' ').filter(|word| !word.is_empty()));
            return Ok(kernel);
        }
        if self.options.gdb {
            super::gdb::write_script(folder, &self.kernel, &self.exports)?;
        }
        let mut qemu = self.hardware(node, cards, folder)?;
        let initramfs = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        qemu.arg("-kernel").arg(&self.kernel.image).arg("-initrd").arg(initramfs);
        qemu.args(["-append", &self.kernel_line()]);
        Ok(qemu)
    }

    fn with_users_arguments(&self, mut command: Command) -> Command {
        if !self.engine.is_user_mode() {
            command.args(&self.options.qemu_arguments);
        }
        command
    }

    /// Starts the machine. `filter` gets the serial port, and returns what to read as the console.
    pub(super) fn launch(
        &self,
        node: usize,
        command: Command,
        folder: TempDir,
        recipe: Option<Recipe>,
        filter: impl FnOnce(UnixStream) -> io::Result<UnixStream>,
    ) -> Result<Guest> {
        let mut state = State::default();
        if let Some(logs) = &self.options.logs {
            let path = logs.join(format!("node{node}.log"));
            state.console.log = Some(File::create(&path).map_err(at(&path))?);
        }
        let (command, qmp) = (self.with_users_arguments(command), folder.path().join(QMP_SOCKET));
        let connect = || {
            let ((agent, agent_end), (console, console_end)) =
                (UnixStream::pair()?, UnixStream::pair()?);
            // User-Mode Linux drops what does not fit.
            rustix::net::sockopt::set_socket_send_buffer_size(&console_end, CONSOLE_BUFFER)?;
            let console = filter(console)?;
            let window = Window::new(self.engine.is_user_mode());
            let link =
                Link::start(node, agent, console, window, state, self.options.cancel.clone())?;
            let (engine, ends) = (self.engine.clone(), [agent_end, console_end]);
            Ok((Chassis::start(link.clone(), engine, qmp, (command, recipe), ends)?, link))
        };
        let (chassis, link) = connect().map_err(at(Path::new(self.engine.name())))?;
        Ok(Guest {
            chassis: Arc::new(chassis),
            link,
            boot_timeout: self.options.boot_timeout,
            folder,
            _kit: self.kit.clone(),
        })
    }

    /// A QEMU with nothing to boot yet.
    pub(super) fn hardware(
        &self,
        node: usize,
        cards: &[PathBuf],
        folder: &Path,
    ) -> Result<Command> {
        let Engine::Qemu(accelerator) = &self.engine else {
            return Err(GuestError::BadInput("this needs QEMU, not User-Mode Linux".to_owned()));
        };
        let options = &self.options;
        let listener = |id: &str, name: &str| {
            with_path(&format!("socket,id={id},server=on,wait=off,path="), &folder.join(name))
        };
        let mut qemu = self.kit.qemu();
        qemu.args(["-name", &format!("node{node}"), "-nodefaults", "-no-user-config"]);
        qemu.args(["-display", "none", "-machine", "q35,sata=off,smbus=off,i8042=off"]);
        qemu.args(accelerator.arguments()).args(["-smp", &options.cpus.to_string()]);
        qemu.args(memory_arguments(&options.memory_mib.to_string())).args(device_arguments(cards));

        let serial = format!("virtio-serial-pci,max_ports=2,{}", virtio::place(0, &mut qemu));
        // The two sockets come as QEMU's standard input and output.
        qemu.args(["-chardev", "socket,id=agent,fd=0", "-device", &serial]);
        qemu.args(["-device", &format!("virtserialport,chardev=agent,name={PORT_NAME}")]);
        qemu.args(["-chardev", "socket,id=console,fd=1", "-serial", "chardev:console"]);
        qemu.arg("-chardev").arg(listener("qmp", QMP_SOCKET)).args(["-qmp", "chardev:qmp"]);
        if options.gdb {
            qemu.arg("-chardev").arg(listener("gdb", GDB_SOCKET)).args(["-gdb", "chardev:gdb"]);
        }
        for (index, export) in (1..).zip([&self.root()].into_iter().chain(&*self.exports)) {
            let [backend @ .., mut device] = export.qemu_arguments();
            device.push(format!(",{}", virtio::place(index, &mut qemu)));
            qemu.args(backend).arg(device);
        }
        for Export { folder, .. } in self.exports.iter().filter(|export| export.writable) {
            Confinement::keep_files_ordinary(&mut qemu, folder).map_err(at(folder))?;
        }
        Ok(qemu)
    }

    fn root(&self) -> Export {
        let (tag, mount_point) = ("kit".to_owned(), "/".to_owned());
        Export { tag, folder: self.kit.tree(), mount_point, writable: false }
    }

    pub(super) fn kernel_line(&self) -> String {
        let mut line = KERNEL_ARGUMENTS.to_vec();
        if let Engine::Qemu(_) = self.engine {
            line.extend(QEMU_KERNEL_ARGUMENTS);
            line.extend(self.options.gdb.then_some("nokaslr"));
        }
        let is_emulated = matches!(self.engine, Engine::Qemu(Accelerator::Tcg));
        let clock_rate = is_emulated.then(|| format!("tsc_early_khz={}", tsc::kilohertz()));
        line.extend(clock_rate.as_deref());
        line.push(&self.options.append);
        line.join(" ").trim_end().to_owned()
    }
}

/// A folder for one guest's sockets and files.
pub(super) fn private_folder() -> Result<TempDir> {
    let parent = std::env::temp_dir();
    private_folder_in(&parent).map_err(at(&parent))
}
