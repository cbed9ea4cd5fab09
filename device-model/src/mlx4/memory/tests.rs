//! Address translation, against a model that does it one byte at a time.

use ib_protocol::Qpn;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use transport::Access;

use super::*;
use crate::mlx4::abi::context::{Mpt, Mtt, Rights};
use crate::mlx4::abi::{PAGE, stored_key};
use crate::{Dma, DmaError, codes};

const RAM: usize = 1 << 20;
const FIRST_DATA_PAGE: u64 = 4 * PAGE * 4;
const KEY: u32 = 0x0001_0142;
const PD: u32 = 7;
/// The MTTs straddle two pieces of ICM, which lie on the bus in the other order.
const MTT_OFFSET: u64 = PAGE - 24;

struct Ram(Vec<u8>);

fn span(at: BusAddr, len: usize) -> std::ops::Range<usize> {
    let start = usize::try_from(at.0).unwrap().min(RAM + 1);
    start..start + len
}

impl Dma for Ram {
    fn read(&self, at: BusAddr, into: &mut [u8]) -> Result<(), DmaError> {
        into.copy_from_slice(self.0.get(span(at, into.len())).ok_or(DmaError::Unmapped)?);
        Ok(())
    }

    fn write(&mut self, at: BusAddr, from: &[u8]) -> Result<(), DmaError> {
        self.0.get_mut(span(at, from.len())).ok_or(DmaError::Unmapped)?.copy_from_slice(from);
        Ok(())
    }
}

fn memory_with(mpt: Mpt, pages: &[u64]) -> Memory {
    let bus = Bus { dma: Box::new(Ram(vec![0; RAM])), state: BusState::Master };
    let mut memory = Memory { bus, mtt_base: IcmAddr(1 << 40), ..Memory::default() };
    memory.icm.map(memory.mtt_base, PAGE, BusAddr(PAGE)).unwrap();
    memory.icm.map(memory.mtt_base.plus(PAGE), PAGE, BusAddr(0)).unwrap();
    memory.icm.map(IcmAddr(0), 8 * PAGE, BusAddr(2 * PAGE)).unwrap();
    memory.keys.table = Table { base: IcmAddr(0), entries: 512, entry_bytes: 64, reserved: 2 };
    for (index, &page) in (0..).zip(pages) {
        let entry = memory.mtt_base.plus(MTT_OFFSET + 8 * index);
        memory.write_icm(entry, &Mtt::pointing_at(page).0).unwrap();
    }
    let mpt = mpt.with_region(true).with_stored_key(stored_key(KEY)).with_pd(PD);
    memory.store_mpt(memory.keys.index_of(KEY), &mpt.with_mtt_offset(MTT_OFFSET)).unwrap();
    memory
}

fn principal(pd: u32) -> Principal {
    Principal { pd, qpn: Qpn(0x48), may_use_reserved_lkey: false }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_write_lands_on_the_regions_pages_or_is_refused(
        log_page in 9..=14u32,
        order in Just((0..16u64).collect::<Vec<_>>()).prop_shuffle(),
        start in prop_oneof![any::<u64>(), 0..1u64 << 16, (0..1u64 << 18).prop_map(|gap| u64::MAX - gap)],
        (length, offset, len) in (0.0..1.0f64, -0.1..1.1f64, 1..6000usize),
    ) {
        let page = 1u64 << log_page;
        let pages: Vec<_> = order.iter().map(|slot| FIRST_DATA_PAGE + slot * 2 * page).collect();
        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
        let length = (((15 * page) as f64 * length) as u64).min(u64::MAX - start);
        #[expect(clippy::cast_possible_truncation)]
        let address = start.wrapping_add_signed((length as f64 * offset) as i64);
        let mpt = Mpt::default().with_start(start).with_length(length).with_log_page_bytes(log_page);
        let mut memory = memory_with(mpt.with_access(Rights::REMOTE_WRITE), &pages);

        let place = memory.resolve(KEY, address, len as u64, Access::RemoteWrite, principal(PD));
        let inside = address >= start && u128::from(address - start) + len as u128 <= length.into();
        let Ok(place) = place else {
            prop_assert!(!inside);
            prop_assert_eq!(place.err().unwrap().code, codes::OUT_OF_BOUNDS);
            return Ok(());
        };
        prop_assert!(inside);
        let data: Vec<u8> = (1..=250).cycle().take(len).collect();
        memory.write(place, &data).unwrap();

        let mut expected = vec![0; RAM];
        for (at, &byte) in (start % page + (address - start)..).zip(&data) {
            let bus = pages[usize::try_from(at / page).unwrap()] + at % page;
            expected[usize::try_from(bus).unwrap()] = byte;
        }
        let (mut actual, mut back) = (vec![0; RAM], vec![0; len]);
        memory.bus.read(BusAddr(0), &mut actual).unwrap();
        let data_start = usize::try_from(FIRST_DATA_PAGE).unwrap();
        prop_assert!(actual[data_start..] == expected[data_start..]);
        memory.read(place, &mut back).unwrap();
        prop_assert_eq!(back, data);
    }

    #[test]
    fn only_the_right_key_domain_and_access_pass(
        rights in 0..32u8, purpose in 0..5usize, wrong_pd: bool, key_damage in prop::option::of(0..32u32),
    ) {
        let mpt = Mpt::default().with_length(PAGE).with_log_page_bytes(12).with_access(Rights::from_bits_retain(rights));
        let mut memory = memory_with(mpt, &[FIRST_DATA_PAGE]);
        let uses = [Access::Gather, Access::Scatter, Access::RemoteRead, Access::RemoteWrite, Access::Atomic];
        let key = key_damage.map_or(KEY, |bit| KEY ^ 1 << bit);
        let expected = match () {
            () if key != KEY => Some(codes::BAD_KEY),
            () if wrong_pd => Some(codes::WRONG_DOMAIN),
            () if rights & 1 << purpose == 0 => Some(codes::ACCESS_DENIED),
            () => None,
        };
        // The second time, the entry is cached.
        for _ in 0..2 {
            let result = memory.resolve(key, 0, 8, uses[purpose], principal(PD + u32::from(wrong_pd)));
            prop_assert_eq!(result.err().map(|diagnosis| diagnosis.code), expected);
        }
    }
}

#[test]
fn an_overrun_is_put_in_words() {
    let mpt = Mpt::default().with_start(0x1000).with_length(0x1000).with_log_page_bytes(12);
    let mut memory = memory_with(mpt.with_access(Rights::LOCAL_READ), &[FIRST_DATA_PAGE]);
    let diagnosis = memory.resolve(KEY, 0x1ff8, 16, Access::Gather, principal(PD)).err().unwrap();
    let words = "lkey 0x10142 covers 0x1000..0x2000; the WQE reads 8 bytes past its end";
    assert_eq!(diagnosis.message, words);
}
