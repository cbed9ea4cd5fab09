//! The hosts: what each runs, and how it starts.

use std::collections::btree_map::Entry;
use std::time::Duration;

use lab::driver::{self, Driver};
use lab::{CardId, Profile};
use qemu_glue::Transport;
use qemu_glue::guest::{
    Guest, GuestOptions, GuestState, Ipxe, IpxeGuest, IpxeImage, IpxeScript, Launcher,
};
use qemu_glue::kit::KitStore;
use serde_json::Value;

use super::World;
use super::bench::socket_of;
use super::stream::Stream;
use crate::inputs::{announce, guest_inputs};
use crate::stop::{Result, Stop};
use crate::value::Argument;

const PORT_POLL: Duration = Duration::from_millis(1);

pub(crate) struct Host {
    pub name: String,
    pub card: CardId,
    /// The CA that its card takes the place of.
    pub at: Option<String>,
    pub profile: Option<Profile>,
    pub link_layers: Option<lab::LinkLayers>,
    pub boots_at_start: bool,
    pub software: Software,
    pub machine: Machine,
    /// A guest's console, as far as it has been copied here.
    pub log: Stream<Value>,
    /// How many lines of the running guest's console that is.
    pub lines_copied: usize,
    /// The titles of the kernel's reports that fail no run, as patterns.
    pub allowed_reports: Vec<Value>,
}

pub(crate) enum Software {
    Builtin(driver::Options),
    Linux(GuestOptions),
    /// Its `kernel` is a source tree.
    UserMode(GuestOptions),
    Ipxe {
        machine: GuestOptions,
        image: Image,
        script: Option<IpxeScript>,
    },
}

impl Software {
    pub fn is_linux(&self) -> bool {
        matches!(self, Self::Linux(_) | Self::UserMode(_))
    }

    /// How its card is served, if it is a guest.
    pub fn transport(&self) -> Option<Transport> {
        match self {
            Self::Builtin(_) => None,
            Self::Linux(_) | Self::Ipxe { .. } => Some(Transport::VfioUser),
            Self::UserMode(_) => Some(Transport::VhostUser),
        }
    }
}

pub(crate) enum Image {
    Bios,
    Uefi,
    File(std::path::PathBuf),
}

pub(crate) enum Machine {
    Off,
    Builtin,
    Linux(Guest),
    Ipxe(IpxeGuest),
}

impl Host {
    pub fn guest(&self) -> Result<&Guest> {
        match (&self.machine, &self.software) {
            (Machine::Linux(guest), _) => Ok(guest),
            (Machine::Ipxe(ipxe), _) => Ok(ipxe.guest()),
            (_, Software::Builtin(_)) => Err(Stop::invalid(format!(
                "{} has the built-in driver, and this needs a guest, from linux(), uml() or ipxe()",
                self.name
            ))),
            _ => Err(self.is_off()),
        }
    }

    pub fn is_off(&self) -> Stop {
        Stop::invalid(format!("{} has not been booted: call start() or boot() first", self.name))
    }

    /// Copies the console's new lines to [`Self::log`].
    pub fn follow_log(&mut self) {
        let Ok(guest) = self.guest() else { return };
        let (lines, total) = guest.kernel_log_since(self.lines_copied);
        self.lines_copied = total;
        lines.iter().for_each(|line| self.log.push(line.message().into()));
    }

    /// Fails if the kernel has reported a bug that the script does not allow.
    pub fn check_kernel(&self) -> Result<()> {
        for report in self.guest().map(Guest::kernel_reports).unwrap_or_default() {
            let title = Value::from(report.title.as_str());
            let allows = |value| {
                let pattern = crate::value::Pattern::for_lines(Argument { name: "title", value });
                pattern.is_ok_and(|pattern| pattern.fits(&title))
            };
            if !self.allowed_reports.iter().any(allows) {
                return Err(Stop::failed(format!("{}'s kernel reported: {report}", self.name)));
            }
        }
        Ok(())
    }
}

impl World {
    /// The place in [`Self::hosts`] of the host that an argument names.
    pub fn host(&mut self, argument: Argument<'_>) -> Result<usize> {
        let name = argument.value.as_str().ok_or_else(|| argument.must_be("a host"))?;
        if let Some(index) = self.hosts.iter().position(|host| host.name == name) {
            return Ok(index);
        }
        let name = name.to_owned();
        self.bench()?.with(move |lab, _| Ok(lab.find_card(&name).map_err(Stop::invalid)?.index()))
    }

    /// The card of a host whose built-in driver has been started.
    pub fn builtin(&mut self, argument: Argument<'_>) -> Result<CardId> {
        let index = self.host(argument)?;
        let host = &self.hosts[index];
        match (&host.software, &host.machine) {
            (Software::Builtin(_), Machine::Off) => Err(host.is_off()),
            (Software::Builtin(_), _) => Ok(host.card),
            _ => Err(Stop::invalid(format!(
                "{} is a guest, and this needs the built-in driver, from host()",
                host.name
            ))),
        }
    }

    /// Runs `work` on a built-in driver.
    pub fn drive<R: Send + 'static>(
        &mut self,
        card: CardId,
        work: impl FnOnce(&mut driver::Host<'_>) -> driver::Result<R> + Send + 'static,
    ) -> Result<R> {
        self.bench()?.with(move |lab, drivers| Ok(work(&mut drivers.on(lab, card)?)?))
    }

    /// Powers a host on, or off and on. Returns why a built-in driver did not load.
    pub fn power_on(&mut self, index: usize) -> Result<Option<driver::Error>> {
        self.bench()?;
        self.hosts[index].check_kernel()?;
        self.hosts[index].follow_log();
        let (card, count) = (self.hosts[index].card, self.hosts.len());
        (self.hosts[index].machine, self.hosts[index].lines_copied) = (Machine::Off, 0);
        if let Software::Builtin(options) = self.hosts[index].software {
            self.hosts[index].machine = Machine::Builtin;
            self.queue_pairs.retain(|&(owner, _), _| owner != card);
            return self.bench()?.with(move |lab, drivers| {
                if let Entry::Vacant(place) = drivers.0.entry(card) {
                    place.insert(Driver::new(lab, card, options)?);
                }
                Ok(drivers.on(lab, card)?.probe().err())
            });
        }
        let mut report = self.options.on_progress;
        let store = KitStore::locate().map_err(Stop::invalid)?;
        let kit = store.kit(&mut report).map_err(Stop::invalid)?;
        let folder = self.bench()?.open_sockets()?;
        let family = self.bench()?.with(move |lab, _| Ok(lab.card(card).profile().family()))?;
        let has_ethernet = self.bench()?.with(|lab, _| Ok(lab.runs(lab::LinkLayer::Ethernet)))?;
        let host = &mut self.hosts[index];
        if let Software::Linux(options) = &mut host.software {
            options.families = [family].into();
            options.has_ethernet = has_ethernet;
        }
        let sockets = [socket_of(&folder, &host.name)];
        host.machine = match &host.software {
            Software::Builtin(_) => Machine::Builtin,
            Software::Linux(options) => Machine::Linux(
                Launcher::new(kit, options.clone())?.start(index + 1, count, &sockets)?,
            ),
            Software::UserMode(options) => {
                let kernel = store.uml_kernel(options.kernel.as_deref(), &mut report);
                let launcher =
                    Launcher::user_mode(kit, kernel.map_err(Stop::invalid)?, options.clone())?;
                Machine::Linux(launcher.start(index + 1, count, &sockets)?)
            }
            Software::Ipxe { machine, image, script } => {
                let mut ipxe = Ipxe::new(match image {
                    Image::Bios => IpxeImage::stock(&kit),
                    Image::Uefi => IpxeImage::stock_efi(&kit),
                    Image::File(path) => IpxeImage::open(path),
                }?);
                if let Some(script) = script {
                    ipxe = ipxe.script(script.clone());
                }
                let launcher = Launcher::new(kit, machine.clone())?;
                Machine::Ipxe(launcher.start_ipxe(index + 1, &sockets, ipxe)?)
            }
        };
        if let (Machine::Linux(guest), Some(bench)) = (&host.machine, &self.bench) {
            bench.power.plug_in(guest);
        }
        Ok(None)
    }

    /// Waits until a host's cabled ports are active. iPXE opens its ports only when it is told to.
    pub fn wait_for_ports(&mut self, index: usize, within: Duration) -> Result<()> {
        let card = self.hosts[index].card;
        let cabled = self.bench()?.with(move |lab, _| Ok(lab.cabled_ports(card)))?;
        let has_power = |world: &mut Self| {
            let state = world.hosts[index].guest().map(Guest::state);
            Ok((!matches!(state, Ok(GuestState::Off))).then_some(()))
        };
        self.wait(within, has_power)?;
        if let Machine::Linux(guest) = &self.hosts[index].machine {
            guest.wait_until_ready()?;
            return Ok(guest.wait_for_ports(cabled, within)?);
        }
        let deadline = self.now()? + within;
        loop {
            let active = self.bench()?.with(move |lab, _| {
                let ports = [1, 2].into_iter().filter_map(|port| lab.card(card).port(port));
                Ok(ports.filter(|port| port.is_up()).count())
            })?;
            if active >= cabled {
                return self.settle();
            } else if self.now()? >= deadline {
                let name = &self.hosts[index].name;
                let headline = format!("{name}'s ports were not all active within {within:?}");
                return Err(Stop::mismatch(&headline, format!("{cabled} active"), active));
            }
            self.sleep(PORT_POLL)?;
        }
    }
}

/// Announces what the hosts will boot.
pub(crate) fn announce_images(hosts: &[Host]) -> Result<()> {
    let files = hosts.iter().flat_map(|host| match &host.software {
        Software::Linux(options) | Software::UserMode(options) => guest_inputs(options),
        Software::Ipxe { image: Image::File(path), .. } => vec![path.clone()],
        _ => Vec::new(),
    });
    files.into_iter().try_for_each(|path| announce(&path)).map_err(Stop::invalid)
}
