//! A client that sends whatever it is told to.

use std::io::{ErrorKind, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use crate::bench::PATIENCE;

pub const VERSION: u16 = 1;
pub const DMA_MAP: u16 = 2;
pub const SET_IRQS: u16 = 8;
pub const READ: u16 = 9;
pub const WRITE: u16 = 10;
pub const WRITE_MULTI: u16 = 15;
pub const POSTED: u32 = 0x10;

pub fn dwords(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

pub fn message(command: u16, flags: u32, body: &[u8]) -> Vec<u8> {
    let size = u32::try_from(body.len() + 16).unwrap();
    [&[7, 0], &command.to_ne_bytes()[..], &dwords(&[size, flags, 0]), body].concat()
}

pub fn access(region: u32, offset: u64, count: u32) -> Vec<u8> {
    [&offset.to_ne_bytes()[..], &dwords(&[region, count])].concat()
}

pub fn write(flags: u32, region: u32, offset: u64, data: &[u8]) -> Vec<u8> {
    let access = access(region, offset, data.len().try_into().unwrap());
    message(WRITE, flags, &[&access, data].concat())
}

pub fn map(offset: u64, address: u64, size: u64) -> Vec<u8> {
    let range = [offset, address, size].map(u64::to_ne_bytes).concat();
    message(DMA_MAP, 0, &[dwords(&[32, 3]), range].concat())
}

pub struct Raw(pub UnixStream);

impl Raw {
    pub fn connect(socket: &Path) -> Self {
        let stream = UnixStream::connect(socket).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    pub fn greet(socket: &Path) -> Self {
        let mut raw = Self::connect(socket);
        raw.ask(&message(VERSION, 0, &[0; 4])).unwrap();
        raw
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    pub fn send_with(&mut self, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(64))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(descriptors)));
        sendmsg(&self.0, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).unwrap();
    }

    /// The next reply's body, or its errno.
    pub fn reply(&mut self) -> Result<Vec<u8>, i32> {
        let mut header = [0; 16];
        self.0.read_exact(&mut header).unwrap();
        let field = |at: usize| i32::from_ne_bytes(header[at..at + 4].try_into().unwrap());
        let mut body = vec![0; usize::try_from(field(4)).unwrap() - 16];
        self.0.read_exact(&mut body).unwrap();
        if field(8) == 1 { Ok(body) } else { Err(field(12)) }
    }

    pub fn ask(&mut self, request: &[u8]) -> Result<Vec<u8>, i32> {
        self.send(request);
        self.reply()
    }

    pub fn read(&mut self, region: u32, offset: u64, count: u32) -> Result<Vec<u8>, i32> {
        self.ask(&message(READ, 0, &access(region, offset, count))).map(|body| body[16..].to_vec())
    }

    pub fn assert_dropped(mut self) {
        if let Err(error) = self.0.read_to_end(&mut Vec::new()) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
    }
}
