//! The list of a tag-matching SRQ.

use device_model::mlx4::abi::wqe::SendOpcode as SharedOpcode;
use device_model::mlx5::abi::tags::ListChange;
use device_model::mlx5::abi::wqe::SendOpcode;

use crate::{Slice, Work};

impl Work {
    /// On a QP whose SRQ [matches tags](crate::SrqSettings::tags), changes the list. A new tag has a
    /// buffer.
    pub fn change_tags(change: ListChange, buffer: Option<Slice>) -> Self {
        let mut work = Self::raw(SharedOpcode(SendOpcode::TAG_LIST.0), &change.0);
        work.slices.extend(buffer);
        work
    }
}
