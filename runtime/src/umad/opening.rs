//! Opening and closing devices, and registering agents: what programs at one port compete for.

use ib_protocol::Diagnosis;
use ib_protocol::mad::{Class, Method};
use lab::{Input, Lab, PortId};
use rustix::io::Errno;

use super::abi::{Registration, ioctl};
use super::device::Device;
use super::protocol::{ISSM, SYSFS, UMAD};
use super::server::{Connection, Opened, ToolServer};
use super::{codes, place, sysfs};

impl ToolServer {
    /// Answers a connection's first message.
    pub(super) fn open(
        &mut self,
        number: u16,
        request: &[u8],
        lab: &mut Lab,
    ) -> Result<Vec<u8>, Errno> {
        let [kind @ (SYSFS | UMAD | ISSM), index, wish @ ..] = request else {
            let message = format!("its {} bytes ask for no device", request.len());
            self.diagnose(number, Diagnosis::new(codes::TOOL_PROTOCOL, message), lab);
            return Err(Errno::INVAL);
        };
        let place = place::find(lab, &String::from_utf8_lossy(wish));
        let mut place = place.map_err(|cause| self.refuse(number, Errno::NODEV, cause, lab))?;
        if *kind == SYSFS {
            let agent = lab.fabric().agent(place.node).ok_or(Errno::NODEV)?;
            return Ok(sysfs::describe(agent, place.ports));
        }
        let port = place.node.port(place.ports.nth((*index).into()).ok_or(Errno::NOENT)?);
        // The process may be gone by the time that it has to be named.
        self.origin(number);
        let opened = if *kind == UMAD {
            lab.apply(Input::Listen(port, true)).map_err(|_| Errno::NODEV)?;
            Opened::Umad(Device::new(number, port))
        } else {
            self.set_is_sm(port, lab)
                .map_err(|cause| self.refuse(number, Errno::AGAIN, cause, lab))?;
            Opened::IsSm(port)
        };
        self.connections.get_mut(&number).ok_or(Errno::NODEV)?.opened = opened;
        Ok(Vec::new())
    }

    pub(super) fn close(&mut self, number: u16, lab: &mut Lab) {
        match self.connections.remove(&number).map(|connection| connection.opened) {
            Some(Opened::IsSm(port)) => lab.give(Input::IsSm(port, false)),
            Some(Opened::Umad(Device { port, .. })) => {
                let mut devices = self.connections.values().filter_map(Connection::device);
                lab.give(Input::Listen(port, devices.any(|other| other.port == port)));
            }
            _ => {}
        }
    }

    /// Returns the start of the argument, as the ioctl leaves it.
    pub(super) fn ioctl(
        &mut self,
        number: u16,
        request: u8,
        argument: &[u8],
        lab: &mut Lab,
    ) -> Result<Vec<u8>, Errno> {
        let device = self.device(number)?;
        match request {
            ioctl::ENABLE_PKEY => device.enable_pkey().map(|()| Vec::new()),
            ioctl::UNREGISTER => device.unregister(argument).map(|()| Vec::new()),
            ioctl::REGISTER | ioctl::REGISTER_2 => {
                let (port, registration) = (device.port, Registration::read(request, argument)?);
                self.check_free(port, &registration, lab)
                    .map_err(|cause| self.refuse(number, Errno::INVAL, cause, lab))?;
                Ok(self.device(number)?.register(request, registration)?.to_ne_bytes().to_vec())
            }
            _ => Err(Errno::NOTTY),
        }
    }

    fn device(&mut self, number: u16) -> Result<&mut Device, Errno> {
        match self.connections.get_mut(&number) {
            Some(Connection { opened: Opened::Umad(device), .. }) => Ok(device),
            _ => Err(Errno::NOTTY),
        }
    }

    fn refuse(&mut self, number: u16, errno: Errno, cause: String, lab: &mut Lab) -> Errno {
        let refusal = self.connections.get(&number).map(|one| (one.pid, cause.clone()));
        if refusal != self.last_refusal {
            self.last_refusal = refusal;
            self.diagnose(number, Diagnosis::new(codes::TOOL_REFUSED, cause), lab);
        }
        errno
    }

    /// The program behind the first connection that fits.
    fn holder(&self, fits: impl Fn(&Connection) -> bool) -> Option<&str> {
        let connection = self.connections.values().find(|connection| fits(connection))?;
        connection.origin.as_ref().map(|origin| origin.label.as_str())
    }

    fn set_is_sm(&self, port: PortId, lab: &mut Lab) -> Result<(), String> {
        let has_it = |one: &Connection| matches!(one.opened, Opened::IsSm(held) if held == port);
        if let Some(holder) = self.holder(has_it) {
            return Err(format!("{holder} is the SM at its port; choose another node"));
        }
        check_no_built_in_sm(port, lab)?;
        lab.apply(Input::IsSm(port, true)).map(drop).map_err(|error| error.to_string())
    }

    /// Only one agent at a port can take a class's requests of one method.
    fn check_free(&self, port: PortId, wanted: &Registration, lab: &Lab) -> Result<(), String> {
        let class = wanted.class;
        if (class.is_subnet() || class == Class::ADMINISTRATION) && wanted.has_method(Method::GET) {
            check_no_built_in_sm(port, lab)?;
        }
        let overlaps = |device: &Device| {
            device.port == port && device.registrations().any(|other| other.overlaps(wanted))
        };
        self.holder(|one| one.device().is_some_and(overlaps)).map_or(Ok(()), |holder| {
            let class = class.0;
            Err(format!("{holder} serves class {class:#04x} at its port; choose another node"))
        })
    }
}

fn check_no_built_in_sm(port: PortId, lab: &Lab) -> Result<(), String> {
    if lab.fabric().sm_port() != Some(port) {
        return Ok(());
    }
    let node = lab.node_name(port.node);
    Err(format!("the built-in SM runs at {node}; choose another node, or use --sm none"))
}
