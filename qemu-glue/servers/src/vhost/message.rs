//! The messages of virtio-pcidev (Linux's `uapi/linux/virtio_pcidev.h`).

pub const CONFIG_READ: u8 = 1;
pub const CONFIG_WRITE: u8 = 2;
pub const BAR_READ: u8 = 3;
pub const BAR_WRITE: u8 = 4;
/// Its data is one byte, to be repeated.
pub const BAR_FILL: u8 = 5;
/// Its address is the pin, from 1.
pub const INTX: u8 = 6;
/// The write to memory that the interrupt would be.
pub const MSI: u8 = 7;

/// What starts each message, in the host's byte order. The data follows.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub operation: u8,
    pub bar: u8,
    pub size: u32,
    pub address: u64,
}

impl Header {
    pub const LEN: usize = 16;

    pub fn parse(bytes: [u8; Self::LEN]) -> Self {
        let [operation, bar, _, _, s0, s1, s2, s3, address @ ..] = bytes;
        let (size, address) = (u32::from_ne_bytes([s0, s1, s2, s3]), u64::from_ne_bytes(address));
        Self { operation, bar, size, address }
    }

    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let [s0, s1, s2, s3] = self.size.to_ne_bytes();
        let [a0, a1, a2, a3, a4, a5, a6, a7] = self.address.to_ne_bytes();
        [self.operation, self.bar, 0, 0, s0, s1, s2, s3, a0, a1, a2, a3, a4, a5, a6, a7]
    }
}
