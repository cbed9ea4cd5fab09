use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicUsize;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn file_of(len: u64) -> File {
    let file =
        File::from(rustix::fs::memfd_create("ram", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    file.set_len(len).unwrap();
    file
}

fn at(file: &File, offset: u64) -> Option<(File, u64)> {
    Some((file.try_clone().unwrap(), offset))
}

#[test]
fn each_kind_of_memory_gives_its_own_error() {
    let (file, mut memory) = (file_of(0x1000), GuestMemory::new(|| ()));
    let mut dma = memory.dma();
    memory.map(0x2000, 0x1000, true, None).unwrap();
    assert!(memory.has_only_private_ram());
    memory.map(0x1000, 0x1000, false, at(&file, 0)).unwrap();
    memory.map(0x3000, 0x1000, true, at(&file, 0)).unwrap();
    assert!(!memory.has_only_private_ram());

    assert_eq!(dma.read(BusAddr(0xfff), &mut [0; 2]), Err(DmaError::Unmapped));
    assert_eq!(dma.write(BusAddr(0x1000), &[1]), Err(DmaError::ReadOnly));
    assert_eq!(dma.read(BusAddr(0x1ffe), &mut [0; 4]), Err(DmaError::NotShared));
    assert_eq!(dma.read(BusAddr(u64::MAX), &mut [0; 4]), Err(DmaError::Unmapped));
    dma.write(BusAddr(0x3004), &[7, 8]).unwrap();
    let mut alias = [0; 2];
    dma.read(BusAddr(0x1004), &mut alias).unwrap();
    assert_eq!(alias, [7, 8]);
}

#[test]
fn bad_mappings_are_refused() {
    let (file, mut memory) = (file_of(0x2000), GuestMemory::new(|| ()));
    memory.map(0x1000, 0x1000, true, at(&file, 0)).unwrap();
    let mut map = |address, size, offset| memory.map(address, size, true, at(&file, offset));
    assert!(matches!(map(0x1fff, 1, 0), Err(MapError::Overlap)));
    assert!(matches!(map(0, 0x2000, 0), Err(MapError::Overlap)));
    assert!(matches!(map(0x8000, 0, 0), Err(MapError::BadRange)));
    assert!(matches!(map(u64::MAX, 2, 0), Err(MapError::BadRange)));
    assert!(matches!(map(0x8000, 2, u64::MAX), Err(MapError::BadRange)));
    assert!(matches!(map(0x8000, 0x1001, 0x1000), Err(MapError::PastEnd(0x2000))));
    assert!(matches!(memory.map(0, 1, true, at(&file_of(5 << 40), 0)), Err(MapError::TooMuch)));
    let outcomes =
        (0..MAX_FILES as u64).map(|index| memory.map(index, 1, true, at(&file_of(1), 0)));
    assert_eq!(outcomes.filter(Result::is_err).count(), 1);
}

#[test]
fn many_small_windows_share_one_mapping() {
    let (file, mut memory) = (file_of(0x1000), GuestMemory::new(|| ()));
    for page in 0..70_000 {
        memory.map(page << 12, 0x1000, true, at(&file, 0)).unwrap();
    }
    assert_eq!(memory.files().count(), 1);
    (0..70_000).for_each(|page| memory.unmap(page << 12..(page + 1) << 12).unwrap());
    assert_eq!(memory.files().count(), 0);
}

#[test]
fn a_file_that_grows_is_mapped_again() {
    let (file, mut memory) = (file_of(0x1000), GuestMemory::new(|| ()));
    memory.map(0, 0x1000, true, at(&file, 0)).unwrap();
    file.write_all_at(&[9], 0x1fff).unwrap();
    memory.map(0x1000, 0x1000, true, at(&file, 0x1000)).unwrap();
    let mut all = [0; 0x2000];
    memory.dma().read(BusAddr(0), &mut all).unwrap();
    assert_eq!(all[0x1fff], 9);
}

#[test]
fn a_truncated_file_is_an_error_and_no_crash() {
    static LOSSES: AtomicUsize = AtomicUsize::new(0);
    for write in [false, true] {
        let file = file_of(0x4000);
        let mut memory = GuestMemory::new(|| _ = LOSSES.fetch_add(1, Ordering::Relaxed));
        memory.map(0, 0x4000, true, at(&file, 0)).unwrap();
        let (mut dma, mut data) = (memory.dma(), [1; 0x2000]);
        dma.write(BusAddr(0x800), &data).unwrap();
        file.set_len(0x1000).unwrap();
        let outcome = if write {
            dma.write(BusAddr(0x800), &data)
        } else {
            dma.read(BusAddr(0x800), &mut data)
        };
        assert_eq!(outcome, Err(DmaError::Unmapped));
        assert_eq!(dma.read(BusAddr(0), &mut [0; 4]), Err(DmaError::Unmapped));
        assert!(memory.is_lost());
    }
    assert_eq!(LOSSES.load(Ordering::Relaxed), 2);
}

#[test]
fn one_guest_lends_to_another_and_either_file_may_be_cut_short() {
    for cut in [None, Some(0), Some(1)] {
        let files = [0x4000; 2].map(file_of);
        files[0].write_all_at(&[7; 0x4000], 0).unwrap();
        let memories = files.each_ref().map(|file| {
            let mut memory = GuestMemory::new(|| ());
            memory.map(0, 0x4000, true, at(file, 0)).unwrap();
            memory
        });
        cut.into_iter().for_each(|cut| files[cut].set_len(0x1000).unwrap());
        let [from, mut to] = memories.each_ref().map(GuestMemory::dma);
        let lent = from.lend(BusAddr(8), 0x3000, &mut |bytes| to.write(BusAddr(0), bytes));
        assert_eq!(lent.is_ok(), cut.is_none());
        assert_eq!(memories.iter().position(GuestMemory::is_lost), cut);
        let mut last = [0; 2];
        assert!(cut.is_some() || to.read(BusAddr(0x2fff), &mut last).is_ok() && last == [7, 0]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// The reference keeps, for each bus address, its offset in the file.
    #[test]
    fn transfers_agree_with_a_table_of_bytes(
        steps in prop::collection::vec((0..4, 0..96_usize, 1..32_usize, 0..96_u8), 1..60),
    ) {
        let (file, mut memory) = (file_of(128), GuestMemory::new(|| ()));
        let mut dma = memory.dma();
        let (mut table, mut contents) = ([None; 128], [0_u8; 128]);
        for (kind, start, len, other) in steps {
            let (bus, entries) = (start as u64, &mut table[start..start + len]);
            let offsets: Option<Vec<usize>> = entries.iter().copied().collect();
            match kind {
                0 => {
                    let free = entries.iter().all(Option::is_none);
                    let mapped = memory.map(bus, len as u64, true, at(&file, other.into()));
                    prop_assert_eq!(mapped.is_ok(), free);
                    for (entry, offset) in entries.iter_mut().zip(other.into()..).filter(|_| free) {
                        *entry = Some(offset);
                    }
                }
                1 => {
                    memory.unmap(bus..bus + len as u64 / 4).unwrap();
                    entries[..len / 4].fill(None);
                }
                2 => {
                    let data: Vec<u8> = (other..).take(len).collect();
                    prop_assert_eq!(dma.write(BusAddr(bus), &data).is_ok(), offsets.is_some());
                    for (offset, byte) in entries.iter().map_while(|entry| *entry).zip(data) {
                        contents[offset] = byte;
                    }
                }
                _ => {
                    let mut data = vec![0; len];
                    let read = dma.read(BusAddr(bus), &mut data).ok().map(|()| data);
                    let expected = offsets.map(|all| all.iter().map(|&at| contents[at]).collect());
                    prop_assert_eq!(read, expected);
                }
            }
        }
        let mut in_file = [0; 128];
        file.read_exact_at(&mut in_file, 0).unwrap();
        prop_assert_eq!(in_file, contents);
    }
}
