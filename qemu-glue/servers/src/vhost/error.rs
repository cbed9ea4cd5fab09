//! Why a client loses its connection.

use std::io;

use crate::memory::MapError;

/// The protocol's own limit. User-Mode Linux has one or two.
pub const MAX_REGIONS: usize = 8;

/// One page. The longest that drivers make is a BlueFlame copy.
pub const MAX_ACCESS: usize = 4096;

/// Linux uses two.
pub const MAX_BUFFERS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("it broke the vhost-user protocol ({0})")]
    Protocol(String),
    #[error("its connection could not be taken: {0}")]
    NotTaken(io::Error),
    #[error("its memory cannot be mapped: {0}")]
    Mapping(#[from] MapError),
    #[error("its memory has more than {MAX_REGIONS} regions")]
    TooManyRegions,
    #[error("it added or removed a single region of memory, which was not offered")]
    SingleRegion,
    #[error("it cut short the file that holds its memory")]
    MemoryLost,
    #[error("a queue's kick or call descriptor is no eventfd, pipe or socket that works")]
    BadDescriptor,
    #[error("a queue is broken: {0}")]
    Queue(#[from] virtio_queue::Error),
    #[error("a queue or one of its buffers lies outside the guest's memory")]
    OutsideMemory,
    #[error("a message has more than {MAX_BUFFERS} buffers")]
    LongChain,
    #[error("a message has {has} bytes where it needs {needs}")]
    ShortBuffer { has: usize, needs: usize },
    #[error("an access has {0} bytes, and the limit is {MAX_ACCESS}")]
    LongAccess(u32),
    #[error("virtio-pcidev has no access with the operation {0}")]
    UnknownOperation(u8),
}
