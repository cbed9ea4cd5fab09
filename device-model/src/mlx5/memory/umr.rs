//! The work request that changes a key (UMR): registration, binding and invalidation are all this.

use ib_protocol::diagnosis::Result;
use ib_protocol::layout::Layout;
use ib_protocol::{bail, ensure};
use transport::{Access, Sge};

use super::Memory;
use super::keys::check;
use super::signature::Signature;
use crate::Profile;
use crate::connectx::{DataPointer, Rights, UNIT};
use crate::hca::keys::{Invalid, Principal, invalid};
use crate::hca::work::segment;
use crate::hca::{Ending, FreedKey};
use crate::mlx5::abi::context::{ANY_QP, KeyContext, KeyMode};
use crate::mlx5::abi::signature::ByteStreamFormat;
use crate::mlx5::abi::wqe::{Control, KeyFields, Umr};
use crate::refusal::require;

const LIST: usize = Control::SIZE + Umr::SIZE + KeyContext::SIZE;

/// Which keys a QP may change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum UmrRights {
    /// The indirect keys of its PD. Pages are bus addresses, which a process must not choose.
    Indirect,
    /// Any key of its PD.
    OwnDomain,
    All,
}

/// Takes the fields that a UMR names from its context.
fn merge(mut key: KeyContext, new: &KeyContext, fields: KeyFields) -> KeyContext {
    macro_rules! copy {
        ($($field:ident => $name:ident;)*) => {$(
            if fields.contains(KeyFields::$field) {
                ib_protocol::layout::paste!(key.[<set_ $name>](new.$name()));
            }
        )*};
    }
    copy! {
        LENGTH => length;
        LENGTH => whole_address_space;
        PAGE_SIZE => log_page_bytes;
        START => start;
        PD => pd;
        REMOTE_INVALIDATE => remote_invalidate;
        SIGNATURE => has_signature;
        TAG => tag;
        QPN => qpn;
        FREE => free;
    }
    let rights = (fields & KeyFields::RIGHTS).bits() >> KeyFields::RIGHTS.bits().trailing_zeros();
    let changing = Rights::from_bits_truncate(rights.to_le_bytes()[0]);
    key.with_rights(key.rights() & !changing | new.rights() & changing)
}

fn check_request(
    key: u32,
    old: &KeyContext,
    umr: &Umr,
    (who, rights): (Principal, UmrRights),
) -> Result<()> {
    let unknown = umr.fields().difference(KeyFields::all()).bits();
    ensure!(unknown == 0, UNSUPPORTED, "a UMR cannot change the fields {unknown:#x} of a key");
    ensure!(old.changeable(), ACCESS_DENIED, "key {key:#x} was not made to be changed by a UMR");
    if rights != UmrRights::All {
        who.check_pd(key, old.pd(), "key")?;
        ensure!(
            !umr.fields().contains(KeyFields::PD),
            ACCESS_DENIED,
            "only a QP made for UMRs may move a key to another PD"
        );
    }
    if rights == UmrRights::Indirect && old.full_mode() != KeyMode::INDIRECT {
        bail!(ACCESS_DENIED, "key {key:#x} is a region's, and this QP may change only windows");
    } else if umr.must_be_free() && !old.free() {
        bail!(BAD_OPERATION, "key {key:#x} is still registered or bound: invalidate it first");
    } else if umr.must_be_in_use() && old.free() {
        return Err(invalid("key", key, Invalid::Free));
    } else if umr.must_be_own() && !old.free() && ![who.qpn, ANY_QP].contains(&old.qpn()) {
        bail!(WRONG_DOMAIN, "window {key:#x} is not bound to this QP");
    }
    Ok(())
}

/// The signature's format, which follows the list in a UMR that sets one.
fn read_format(wqe: &[u8], umr: &Umr) -> Result<Option<Signature>> {
    if umr.has_offset() || umr.format_units() == 0 {
        return Ok(None);
    }
    let rest = wqe.get(LIST + usize::from(umr.list_units()) * UNIT..).filter(|_| umr.is_inline());
    match rest.and_then(ByteStreamFormat::read) {
        Some(format) => Signature::new(&format).map(Some),
        None => bail!(MALFORMED_WQE, "a signature's format must follow an inline list"),
    }
}

impl Memory {
    /// Returns the key that it has ended, if any. A UMR that is refused changes nothing.
    pub(in crate::mlx5) fn run_umr(
        &mut self,
        wqe: &[u8],
        (who, rights): (Principal, UmrRights),
        profile: &Profile,
    ) -> Result<Option<FreedKey>> {
        let (key, umr) =
            (segment::<Control>(wqe, 0).immediate(), segment::<Umr>(wqe, Control::SIZE));
        let old = *self.keys.entry(key)?.context();
        check_request(key, &old, &umr, (who, rights))?;
        let new = merge(old, &segment(wqe, Control::SIZE + Umr::SIZE), umr.fields());
        check(&new, profile)?;
        if umr.fields().contains(KeyFields::PAGE_SIZE) {
            require(profile.features.fast_registration, "fast registration")?;
        }
        if rights == UmrRights::OwnDomain && new.mode() == KeyMode::PAGED && !new.free() {
            let (page, most) = (1 << new.log_page_bytes(), profile.limits.fast_registration_pages);
            let pages = (new.start() % page).saturating_add(new.length()).div_ceil(page);
            ensure!(
                pages <= most.into(),
                LIMIT_EXCEEDED,
                "a fast registration may have {most} pages, and the WQE needs {pages}"
            );
        }
        let list = self.read_list(wqe, &umr, who, profile)?;
        let format = read_format(wqe, &umr)?;
        let offset = u64::from(umr.offset_high()) << 16 | u64::from(umr.offset_low());
        let entry = self.keys.entry(key)?;
        let offset = if umr.has_offset() { offset } else { 0 };
        entry.write_list(offset, &list, profile.features.on_demand_paging)?;
        entry.format = format.map(Box::new).or(entry.format.take());
        entry.has_reported &= !umr.fields().contains(KeyFields::REARM);
        let ending = match new.free() {
            // That is how Linux deregisters a region whose entry it keeps for the next.
            true if rights == UmrRights::All => Some(Ending::Deregistered),
            true => Some(Ending::Invalidated(who.qpn)),
            false => (new.tag() != old.tag()).then_some(Ending::Replaced(who.qpn)),
        };
        let freed = ending.and_then(|ending| entry.freed(key >> 8, ending));
        entry.set_context(new);
        Ok(freed)
    }

    fn read_list(
        &self,
        wqe: &[u8],
        umr: &Umr,
        who: Principal,
        profile: &Profile,
    ) -> Result<Vec<u8>> {
        let (bytes, pointer) =
            (usize::from(umr.list_units()) * UNIT, segment::<DataPointer>(wqe, LIST));
        let given = if umr.is_inline() {
            wqe.len().saturating_sub(LIST)
        } else {
            pointer.length() as usize
        };
        ensure!(
            bytes <= given,
            MALFORMED_WQE,
            "a UMR's list should have {bytes} bytes, and has {given}"
        );
        let mut list = vec![0; bytes];
        if umr.is_inline() {
            list.copy_from_slice(&wqe[LIST..][..bytes]);
        } else if bytes > 0 {
            let sge =
                Sge { address: pointer.address(), length: pointer.length(), key: pointer.lkey() };
            self.read(
                self.resolve(sge, Access::Gather, (who, [0; 2]), profile.limits.reserved_lkey)?,
                &mut list,
            )?;
        }
        Ok(list)
    }

    /// Frees a key for a peer's send with invalidate.
    pub(in crate::mlx5) fn invalidate(
        &mut self,
        key: u32,
        who: Principal,
    ) -> Result<Option<FreedKey>> {
        let context = *self.keys.entry(key)?.context();
        who.check_pd(key, context.pd(), "key")?;
        ensure!(context.remote_invalidate(), ACCESS_DENIED, "key {key:#x} cannot be invalidated");
        // Invalidating twice is harmless, and storage protocols do it.
        if !context.free() {
            self.keys.valid(key, "key")?;
            let qpn = context.qpn();
            ensure!(
                qpn == ANY_QP || qpn == who.qpn,
                WRONG_DOMAIN,
                "window {key:#x} is bound to QP {}",
                qpn.in_full()
            );
        }
        let entry = self.keys.entry(key)?;
        let freed = entry.freed(key >> 8, Ending::InvalidatedByPeer(who.qpn));
        entry.set_context(context.with_free(true).with_qpn(ANY_QP));
        Ok(freed)
    }
}
