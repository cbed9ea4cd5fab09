//! Carries LibAFL's messages to and from other machines.
//!
//! Its broker waits for a peer without end, and believes any length that it reads. So it speaks
//! only to this relay, which passes on whole messages of a sane size.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

const MAX_MESSAGE: u32 = 1 << 20;
const GREETING_WAIT: Duration = Duration::from_secs(10);
const MAX_PEERS: usize = 256;

pub(super) fn on_loopback() -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
}

/// Lets peers that come to `listener` reach the broker at `broker`.
pub(super) fn admit(listener: TcpListener, broker: SocketAddr) {
    thread::spawn(move || {
        let mut peers = Vec::<thread::JoinHandle<()>>::new();
        for mut peer in listener.incoming().flatten() {
            peers.retain(|peer| !peer.is_finished());
            let greet = || {
                let mut broker = TcpStream::connect(broker)?;
                peer.write_all(&greeting(&mut broker)?)?;
                broker.write_all(&greeting(&mut peer)?)?;
                join(peer, broker)
            };
            match (peers.len() < MAX_PEERS).then(greet) {
                Some(Ok(thread)) => peers.push(thread),
                Some(Err(error)) => tracing::warn!("a peer is turned away: {error}"),
                None => tracing::warn!("a peer is turned away: there are {MAX_PEERS} already"),
            }
        }
    });
}

/// Connects to a remote broker, and gives the address at which ours can reach it.
pub(super) fn reach(remote: SocketAddr) -> io::Result<SocketAddr> {
    let mut remote = TcpStream::connect_timeout(&remote, GREETING_WAIT)?;
    let (hello, listener) = (greeting(&mut remote)?, on_loopback()?);
    let address = listener.local_addr()?;
    thread::spawn(move || {
        let mut broker = accept_from(&listener, rustix::process::geteuid().as_raw())?;
        broker.write_all(&hello)?;
        remote.write_all(&greeting(&mut broker)?)?;
        broker.write_all(&greeting(&mut remote)?)?;
        join(remote, broker)
    });
    Ok(address)
}

/// Any user can connect to a port on loopback, so others are turned away.
fn accept_from(listener: &TcpListener, user: u32) -> io::Result<TcpStream> {
    loop {
        let (stream, peer) = listener.accept()?;
        if owner_of(peer, listener.local_addr()?)? == Some(user) {
            return Ok(stream);
        }
    }
}

/// The user whose socket on this machine is at `from`, and is connected to `to`.
fn owner_of(from: SocketAddr, to: SocketAddr) -> io::Result<Option<u32>> {
    const ESTABLISHED: &str = "01";
    let [from, to] = [from, to].map(|address| match address {
        SocketAddr::V4(it) => {
            format!("{:08X}:{:04X}", u32::from_ne_bytes(it.ip().octets()), it.port())
        }
        SocketAddr::V6(_) => String::new(),
    });
    Ok(std::fs::read_to_string("/proc/self/net/tcp")?.lines().find_map(|row| {
        let fields: Vec<_> = row.split_whitespace().collect();
        let is_it = fields.get(1..4)? == [from.as_str(), to.as_str(), ESTABLISHED];
        fields.get(7).filter(|_| is_it)?.parse().ok()
    }))
}

fn greeting(from: &mut TcpStream) -> io::Result<Vec<u8>> {
    from.set_read_timeout(Some(GREETING_WAIT))?;
    let greeting = message(from).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::other("it does not answer"),
        _ => error,
    });
    from.set_read_timeout(None).and(greeting)
}

/// With the length that leads it.
fn message(from: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; size_of::<u32>()];
    from.read_exact(&mut length)?;
    let bytes = u32::from_be_bytes(length);
    if bytes > MAX_MESSAGE {
        return Err(io::Error::other("it does not speak LibAFL's protocol"));
    }
    let mut message = length.to_vec();
    message.resize(length.len() + bytes as usize, 0);
    from.read_exact(&mut message[length.len()..]).map(|()| message)
}

/// Carries messages both ways until either end fails.
fn join(one: TcpStream, other: TcpStream) -> io::Result<thread::JoinHandle<()>> {
    let carry = |mut from: TcpStream, mut to: TcpStream| {
        thread::spawn(move || {
            while message(&mut from).and_then(|message| to.write_all(&message)).is_ok() {}
            let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
        })
    };
    carry(one.try_clone()?, other.try_clone()?);
    Ok(carry(other, one))
}

#[cfg(test)]
mod tests {
    use rustix::event::{PollFd, PollFlags, poll};

    use super::*;

    #[test]
    fn another_kind_of_server_is_refused() {
        let server = on_loopback().unwrap();
        let address = server.local_addr().unwrap();
        thread::spawn(move || server.accept().unwrap().0.write_all(b"SSH-2.0-OpenSSH\r\n"));
        assert_eq!(reach(address).unwrap_err().to_string(), "it does not speak LibAFL's protocol");
    }

    #[test]
    fn only_the_user_is_taken_for_our_broker() {
        let user = rustix::process::geteuid().as_raw();
        for (expected, is_taken) in [(user, true), (user + 1, false)] {
            let listener = on_loopback().unwrap();
            let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            poll(&mut [PollFd::new(&listener, PollFlags::IN)], None).unwrap();
            listener.set_nonblocking(true).unwrap();
            assert_eq!(accept_from(&listener, expected).is_ok(), is_taken);
        }
    }

    #[test]
    fn the_broker_gets_whole_messages_and_nothing_of_a_stray_client() {
        let (door, broker) = (on_loopback().unwrap(), on_loopback().unwrap());
        let address = door.local_addr().unwrap();
        admit(door, broker.local_addr().unwrap());
        let cases: [(&[u8], &[u8]); 2] = [
            (b"GET / HTTP/1.1\r\n", b""),
            (b"\0\0\0\x01a\0\0\0\x01b\0\0\0\x09cut", b"\0\0\0\x01a\0\0\0\x01b"),
        ];
        for (sent, passed) in cases {
            let mut peer = TcpStream::connect(address).unwrap();
            let (mut inner, _) = broker.accept().unwrap();
            inner.write_all(b"\0\0\0\0").unwrap();
            peer.write_all(sent).unwrap();
            let _ = peer.shutdown(Shutdown::Write);
            let mut got = Vec::new();
            inner.read_to_end(&mut got).unwrap();
            assert_eq!(got, passed);
        }
    }
}
