//! Keys that check, add and drop protection information.

use device_model::mlx4::abi::wqe::SendOpcode as SharedOpcode;
use device_model::mlx5::abi::context::{KeyContext, KeyMode};
use device_model::mlx5::abi::signature::ByteStreamFormat;
use device_model::mlx5::abi::wqe::{KeyFields, SendOpcode, Umr};

use super::memory::{create_key, free_key};
use super::send::piece;
use crate::key::KeyState;
use crate::{Access, Host, Pd, Result, Slice, Work};

impl Host<'_> {
    /// On mlx5, creates a free key for [`Work::protect`].
    pub fn create_signature_key(&mut self, pd: Pd) -> Result<u32> {
        let state = KeyState { is_window: true, ..KeyState::default() };
        create_key(self, free_key(pd, KeyMode::INDIRECT, 1), Vec::new(), state)
    }
}

impl Work {
    /// Has a key cover `memory` with every right, from address zero, as the wire has it in `format`.
    /// The first block that is then wrong gives an
    /// [`Operation::SignatureError`](crate::Operation::SignatureError).
    pub fn protect(key: u32, memory: Slice, format: &ByteStreamFormat) -> Self {
        let fields = KeyFields::FREE
            | KeyFields::LENGTH
            | KeyFields::RIGHTS
            | KeyFields::SIGNATURE
            | KeyFields::REARM;
        let umr = Umr::default()
            .with_is_inline(true)
            .with_list_units(1)
            .with_format_units(4)
            .with_fields(fields);
        let context = KeyContext::default()
            .with_has_signature(true)
            .with_rights(Access::ALL.rights())
            .with_length(memory.length.into());
        let segments = [&umr.0[..], &context.0, &piece(memory).0, &format.0].concat();
        Self::raw(SharedOpcode(SendOpcode::UMR.0), &segments).immediate(key)
    }
}
