//! The control socket, on which programs attach, ask about their port, and become SMs.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use ib_protocol::Diagnosis;
use ib_protocol::layout::Layout;
use lab::Lab;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, SocketAddrAny, UCred,
};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::client::Client;
use super::server::{Program, ToolServer, key, role};
use super::wire::{self, Control, MAGIC, Native, kind};
use super::{codes, launcher, place, process};

/// A program needs about eight. Unread answers fill a buffer that all programs share.
const MOST_ANSWERS: u32 = 64;

struct Request {
    control: Control,
    len: usize,
    sender: UCred,
    reply_to: Option<SocketAddrAny>,
}

impl ToolServer {
    pub(super) fn serve_control(&mut self, lab: &mut Lab) {
        let Some(Request { control, len, sender, reply_to }) = self.read_request() else { return };
        let mut complain = |code, text: String| {
            let message = format!("{}: {text}", process::label(sender.pid));
            lab.diagnose(None, Diagnosis::new(code, message));
        };
        if sender.uid != self.owner {
            let user = sender.uid.as_raw();
            return complain(codes::TOOL_REFUSED, format!("the lab is not user {user}'s"));
        } else if len != Control::SIZE || control.magic() != MAGIC {
            return complain(codes::TOOL_PROTOCOL, format!("its {len} bytes are no request"));
        }
        let answer = match self.find_or_add(sender.pid) {
            Ok(number) => self.answer_within_limit(number, control, lab),
            Err(error) => {
                complain(codes::TOOL_REFUSED, format!("the lab cannot take it: {error}"));
                Some(control.with_kind(kind::ERROR))
            }
        };
        if let Some((answer, address)) = answer.zip(reply_to) {
            let _ = rustix::net::sendto(&*self.control, &answer.0, SendFlags::NOSIGNAL, &address);
        }
    }

    fn read_request(&self) -> Option<Request> {
        let mut control = Control::default();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
        let mut extras = RecvAncillaryBuffer::new(&mut space);
        let (into, flags) =
            (IoSliceMut::new(&mut control.0), RecvFlags::TRUNC | RecvFlags::CMSG_CLOEXEC);
        let received =
            rustix::net::recvmsg(&*self.control, &mut [into], &mut extras, flags).ok()?;
        let sender = extras.drain().find_map(|extra| match extra {
            RecvAncillaryMessage::ScmCredentials(sender) => Some(sender),
            _ => None,
        })?;
        Some(Request { control, len: received.bytes, sender, reply_to: received.address })
    }

    fn find_or_add(&mut self, pid: Pid) -> io::Result<u16> {
        if let Some((&number, _)) = self.programs.iter().find(|(_, known)| known.pid == pid) {
            return Ok(number);
        }
        let number =
            self.free_number().ok_or_else(|| io::Error::other("it has too many programs"))?;
        let exit = pidfd_open(pid, PidfdFlags::empty())?;
        let is_launcher = |pid: &Pid| self.launchers.values().any(|known| known.pid == *pid);
        let program = Program {
            pid,
            label: process::label(pid),
            launcher: process::lineage(pid).find(is_launcher),
            control_answers: 0,
            client: None,
            _exit: self.watcher.watch(exit, key(role::EXIT, number))?,
        };
        self.programs.insert(number, program);
        Ok(number)
    }

    fn answer_within_limit(
        &mut self,
        number: u16,
        request: Control,
        lab: &mut Lab,
    ) -> Option<Control> {
        let answers = &mut self.programs.get_mut(&number)?.control_answers;
        *answers = answers.saturating_add(1);
        let outcome = match answers.checked_sub(MOST_ANSWERS) {
            None | Some(0) => self.answer(number, request, lab),
            Some(1) => Err(Diagnosis::new(
                codes::TOOL_PROTOCOL,
                format!("it has made {MOST_ANSWERS} control requests, and gets no more answers"),
            )),
            Some(_) => return None,
        };
        Some(outcome.unwrap_or_else(|diagnosis| {
            self.diagnose(number, diagnosis, lab);
            request.with_kind(kind::ERROR)
        }))
    }

    fn answer(
        &mut self,
        number: u16,
        request: Control,
        lab: &mut Lab,
    ) -> Result<Control, Diagnosis> {
        let refusal = |reason| Diagnosis::new(codes::TOOL_REFUSED, reason);
        match (request.kind(), self.client(number).map(|client| client.port)) {
            (kind::CONNECT, _) => {
                self.attach(number, request, lab).map_err(refusal)?;
                Ok(request.with_socket_number(Native(number.into())))
            }
            (kind::DISCONNECT, _) | (kind::SET_IS_SM, None) => {
                self.detach(number, lab);
                Ok(request)
            }
            (kind::SET_IS_SM, Some(_)) => {
                // The library ignores a refusal, and two SMs on one port would spoil the subnet.
                let outcome = self.set_is_sm(number, request.is_sm() != Native(0), lab);
                outcome.inspect_err(|_| self.detach(number, lab)).map_err(refusal)?;
                Ok(request)
            }
            (Native(other), port) => {
                port.and_then(|port| place::describe(lab, port, request)).ok_or_else(|| {
                    let message = format!("its request of type {other} is unknown or out of turn");
                    Diagnosis::new(codes::TOOL_PROTOCOL, message)
                })
            }
        }
    }

    fn attach(&mut self, number: u16, request: Control, lab: &mut Lab) -> Result<(), String> {
        self.detach(number, lab);
        let (wish, Native(its_number)) = (request.node(), request.socket_number());
        let wish = wish.split(|&byte| byte == 0).next().unwrap_or_default();
        let port = place::find(lab, &String::from_utf8_lossy(wish))?;
        let socket = wire::datagram_socket().and_then(|socket| {
            // Once connected it takes nobody else's datagrams, so it gets its name only then.
            rustix::net::connect(&socket, &wire::address(&self.name, &format!("in{its_number}"))?)?;
            rustix::net::bind(&socket, &wire::address(&self.name, &format!("out{number}"))?)?;
            self.watcher.watch(socket, key(role::MADS, number))
        });
        let socket = socket.map_err(|error| format!("cannot make its socket: {error}"))?;
        lab.fabric_mut().listen(port, true).map_err(|error| error.to_string())?;
        if let Some(program) = self.programs.get_mut(&number) {
            let client = program.client.insert(Client::new(number, port, socket));
            client.is_unready = request.starts_as_sm() != Native(0);
        }
        if let Some(program) = self.programs.get(&number)
            && let Some(folder) = process::scratch_folder(program.pid, its_number)
        {
            self.tell_launcher(program, launcher::SCRATCH_FOLDER, folder.as_os_str().as_bytes());
        }
        Ok(())
    }

    fn set_is_sm(&mut self, number: u16, is_sm: bool, lab: &mut Lab) -> Result<(), String> {
        let Some(client) = self.client(number).filter(|client| client.is_sm != is_sm) else {
            return Ok(());
        };
        let (port, now) = (client.port, lab.now());
        if is_sm && self.clients().any(|other| other.is_sm && other.port == port) {
            let node = &lab.topology().node(port.node).name;
            return Err(format!("another SM runs at {node}; choose another node"));
        }
        let outcome = lab.fabric_mut().set_is_sm(port, is_sm, now);
        outcome.map_err(|error| format!("{error}; choose another node, or use --sm none"))?;
        if let Some(client) = self.client(number) {
            client.is_sm = is_sm;
        }
        Ok(())
    }
}
