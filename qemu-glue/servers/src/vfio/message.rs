//! The messages of vfio-user 0.0 (QEMU's `docs/interop/vfio-user.rst`), in the host's byte order.

use std::ops::Range;

use rustix::io::Errno;

pub const HEADER_LEN: usize = 16;
/// The most bytes in one region access: all of configuration space.
pub const MAX_TRANSFER: usize = 4096;
/// Room for the largest access, and for the 200 writes that QEMU may merge.
pub const MAX_MESSAGE: usize = 8192;
/// The most descriptors with one message.
pub const MAX_DESCRIPTORS: usize = 16;

const TYPE_MASK: u32 = 0xf;
const TYPE_REQUEST: u32 = 0;
const TYPE_REPLY: u32 = 1;
const NO_REPLY: u32 = 1 << 4;
const ERROR: u32 = 1 << 5;
const MAP_WRITE: u32 = 1 << 1;

mod command {
    pub const VERSION: u16 = 1;
    pub const DMA_MAP: u16 = 2;
    pub const DMA_UNMAP: u16 = 3;
    pub const DEVICE_INFO: u16 = 4;
    pub const REGION_INFO: u16 = 5;
    pub const IRQ_INFO: u16 = 7;
    pub const SET_IRQS: u16 = 8;
    pub const REGION_READ: u16 = 9;
    pub const REGION_WRITE: u16 = 10;
    pub const RESET: u16 = 13;
    pub const REGION_WRITE_MULTI: u16 = 15;
}

/// Why a client loses its connection.
#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("it announced a message of {0} bytes, outside {HEADER_LEN} to {MAX_MESSAGE}")]
    Size(u32),
    #[error("it sent something other than a request")]
    NotRequest,
    #[error("its message is too short for its command")]
    Short,
    #[error("its write's length disagrees with its data")]
    WriteLength,
    #[error("it sent more than {MAX_DESCRIPTORS} descriptors at once, or hcasim can open no more")]
    Descriptors,
    #[error("it did not begin with one version message")]
    Handshake,
    #[error("it speaks vfio-user {0}, and hcasim speaks 0")]
    Version(u16),
    #[error("the file behind the guest's memory shrank, or its file system is full")]
    MemoryLost,
    #[error("its socket failed: {0}")]
    Socket(#[from] std::io::Error),
}

/// Takes fields off the front of a message.
#[derive(Clone, Copy, Debug)]
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes<const N: usize>(&mut self) -> Result<&'a [u8; N], Violation> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Violation::Short)?;
        self.0 = rest;
        Ok(field)
    }

    fn u16(&mut self) -> Result<u16, Violation> {
        self.bytes().copied().map(u16::from_ne_bytes)
    }

    fn u32(&mut self) -> Result<u32, Violation> {
        self.bytes().copied().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Result<u64, Violation> {
        self.bytes().copied().map(u64::from_ne_bytes)
    }

    /// Takes `argsz` and `flags`, with which VFIO's own structures begin, and returns the flags.
    fn flags(&mut self) -> Result<u32, Violation> {
        self.u32().and_then(|_argsz| self.u32())
    }

    fn index(&mut self) -> Result<u32, Violation> {
        self.flags().and_then(|_| self.u32())
    }

    fn access(&mut self) -> Result<Access, Violation> {
        Ok(Access { offset: self.u64()?, region: self.u32()?, count: self.u32()? })
    }
}

/// The header of a request.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    id: u16,
    command: u16,
    /// The whole message's length, which is within bounds.
    pub len: usize,
    wants_reply: bool,
}

impl Header {
    pub fn parse(bytes: &[u8; HEADER_LEN]) -> Result<Self, Violation> {
        let mut fields = Fields(bytes);
        let (id, command, size, flags) =
            (fields.u16()?, fields.u16()?, fields.u32()?, fields.u32()?);
        let len = size as usize;
        if !(HEADER_LEN..=MAX_MESSAGE).contains(&len) {
            Err(Violation::Size(size))
        } else if flags & TYPE_MASK != TYPE_REQUEST {
            Err(Violation::NotRequest)
        } else {
            Ok(Self { id, command, len, wants_reply: flags & NO_REPLY == 0 })
        }
    }

    /// Has `answer` append the body of a reply to `output`, and frames it or its error. A request
    /// that wants no reply gets none even if it fails, as QEMU would not expect one.
    pub fn reply(self, output: &mut Vec<u8>, answer: impl FnOnce(Reply<'_>) -> Result<(), Errno>) {
        let start = output.len();
        output.extend_from_slice(&[0; HEADER_LEN]);
        let outcome = answer(Reply(output));
        if !self.wants_reply {
            return output.truncate(start);
        }
        let (flags, errno) = match outcome {
            Ok(()) => (TYPE_REPLY, 0),
            Err(errno) => {
                output.truncate(start + HEADER_LEN);
                (TYPE_REPLY | ERROR, errno.raw_os_error().unsigned_abs())
            }
        };
        let size = u32::try_from(output.len() - start).unwrap_or(u32::MAX);
        let header = [self.id, self.command].into_iter().flat_map(u16::to_ne_bytes);
        let header = header.chain([size, flags, errno].into_iter().flat_map(u32::to_ne_bytes));
        output[start..].iter_mut().zip(header).for_each(|(byte, value)| *byte = value);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub offset: u64,
    pub region: u32,
    pub count: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct DmaMap {
    pub writable: bool,
    pub file_offset: u64,
    pub address: u64,
    pub size: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct DmaUnmap {
    flags: u32,
    pub address: u64,
    pub size: u64,
}

impl DmaUnmap {
    pub fn range(self) -> Range<u64> {
        // Linux's header, which QEMU uses, has this flag at bit 1; the `vfio_user` crate at bit 2.
        const ALL: u32 = 1 << 1 | 1 << 2;
        let is_for_all = self.flags & ALL != 0 && self.size == 0;
        if is_for_all { 0..u64::MAX } else { self.address..self.address.saturating_add(self.size) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SetIrqs {
    pub flags: u32,
    pub index: u32,
    pub start: u32,
    pub count: u32,
}

const WRITE_DATA_LEN: usize = 8;
const WRITE_ENTRY_LEN: u64 = 24;

/// Posted writes that the client merged into one message.
#[derive(Clone, Copy, Debug)]
pub struct Writes<'a>(Fields<'a>);

impl<'a> Iterator for Writes<'a> {
    type Item = (Access, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let access = self.0.access().ok()?;
        let data = self.0.bytes::<WRITE_DATA_LEN>().ok()?;
        Some((access, &data[..WRITE_DATA_LEN.min(access.count as usize)]))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    /// The major version. The client's capabilities follow, but none of them limits what we send.
    Version(u16),
    DmaMap(DmaMap),
    DmaUnmap(DmaUnmap),
    DeviceInfo,
    RegionInfo(u32),
    IrqInfo(u32),
    SetIrqs(SetIrqs),
    Read(Access),
    Write(Access, &'a [u8]),
    WriteMany(Writes<'a>),
    Reset,
    Unsupported,
}

impl<'a> Request<'a> {
    pub fn parse(header: Header, body: &'a [u8]) -> Result<Self, Violation> {
        let mut fields = Fields(body);
        Ok(match header.command {
            command::VERSION => {
                let (major, _minor) = (fields.u16()?, fields.u16()?);
                Self::Version(major)
            }
            command::DMA_MAP => Self::DmaMap(DmaMap {
                writable: fields.flags()? & MAP_WRITE != 0,
                file_offset: fields.u64()?,
                address: fields.u64()?,
                size: fields.u64()?,
            }),
            command::DMA_UNMAP => Self::DmaUnmap(DmaUnmap {
                flags: fields.flags()?,
                address: fields.u64()?,
                size: fields.u64()?,
            }),
            command::DEVICE_INFO => Self::DeviceInfo,
            command::REGION_INFO => Self::RegionInfo(fields.index()?),
            command::IRQ_INFO => Self::IrqInfo(fields.index()?),
            command::SET_IRQS => Self::SetIrqs(SetIrqs {
                flags: fields.flags()?,
                index: fields.u32()?,
                start: fields.u32()?,
                count: fields.u32()?,
            }),
            command::REGION_READ => Self::Read(fields.access()?),
            command::REGION_WRITE => match fields.access()? {
                access if access.count as usize == fields.0.len() => Self::Write(access, fields.0),
                _ => return Err(Violation::WriteLength),
            },
            command::REGION_WRITE_MULTI => {
                if fields.u64()?.checked_mul(WRITE_ENTRY_LEN) != Some(fields.0.len() as u64) {
                    return Err(Violation::WriteLength);
                }
                Self::WriteMany(Writes(fields))
            }
            command::RESET => Self::Reset,
            _ => Self::Unsupported,
        })
    }
}

/// The body of a reply. VFIO's own structures begin with their length in bytes.
pub struct Reply<'a>(&'a mut Vec<u8>);

impl<'a> Reply<'a> {
    fn put(&mut self, dwords: &[u32], qwords: &[u64]) {
        self.0.extend(dwords.iter().flat_map(|field| field.to_ne_bytes()));
        self.0.extend(qwords.iter().flat_map(|field| field.to_ne_bytes()));
    }

    /// QEMU refuses a reply that is longer than its own version message.
    pub fn version(self) {
        let (major, minor) = (0_u16, 0_u16);
        self.0.extend([major, minor].into_iter().flat_map(u16::to_ne_bytes));
        let capabilities = format!(
            "{{\"capabilities\":{{\"max_msg_fds\":{MAX_DESCRIPTORS},\
             \"max_data_xfer_size\":{MAX_TRANSFER},\"write_multiple\":true}}}}\0"
        );
        self.0.extend_from_slice(capabilities.as_bytes());
    }

    pub fn resettable_pci_device(mut self, regions: u32, irq_indexes: u32) {
        const RESET: u32 = 1 << 0;
        const PCI: u32 = 1 << 1;
        self.put(&[16, RESET | PCI, regions, irq_indexes], &[]);
    }

    /// A mappable region turns off QEMU's posted writes for the whole device. So only an empty one
    /// is, and only to that end.
    pub fn region_info(mut self, index: u32, size: u64, allows_posted_writes: bool) {
        const READ_WRITE: u32 = 0b11;
        const MAPPABLE: u32 = 0b100;
        let flags = match size {
            0 if allows_posted_writes => 0,
            0 => MAPPABLE,
            _ => READ_WRITE,
        };
        let (capabilities_at, file_offset) = (0, 0);
        self.put(&[32, flags, index, capabilities_at], &[size, file_offset]);
    }

    pub fn irq_info(mut self, index: u32, flags: u32, count: u32) {
        self.put(&[16, flags, index, count], &[]);
    }

    pub fn unmapped(mut self, request: DmaUnmap) {
        self.put(&[24, request.flags], &[request.address, request.size]);
    }

    pub fn written_many(mut self, count: u64) {
        self.put(&[], &[count]);
    }

    /// Repeats the access, and returns room for `data_len` bytes after it.
    pub fn accessed(mut self, access: Access, data_len: usize) -> &'a mut [u8] {
        self.put(&[], &[access.offset]);
        self.put(&[access.region, access.count], &[]);
        let start = self.0.len();
        self.0.resize(start + data_len, 0);
        &mut self.0[start..]
    }
}
