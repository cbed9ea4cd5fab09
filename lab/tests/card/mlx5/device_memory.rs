//! Memory on the card.

use device_model::Region::Bar0;
use device_model::mlx5::abi::command::Status as Answer;
use device_model::mlx5::abi::register::bar;

use super::rig::*;

fn window(rig: &mut Rig) -> u64 {
    rig.bed.lab().card(CardId(0)).region_size(Bar0) - bar::DEVICE_MEMORY_SPAN
}

#[test]
fn the_bar_and_the_wire_see_the_same_bytes() {
    let (mut rig, a, b) = Rig::connected(rc(), usual());
    let (at, data) = (window(&mut rig) + 4096, random_bytes(1, 2048));
    let [here, there] = [a, b].map(|end| {
        Slice::new(
            0,
            2048,
            rig.on(end).create_device_memory(end.pd, at, 2048, Access::ALL).unwrap(),
        )
    });
    for (offset, word) in (at..).step_by(8).zip(data.chunks(8)) {
        rig.on(a).write_register(Bar0, offset, word);
    }
    rig.run(a, Work::write(&[here], there));
    rig.run(a, Work::fetch_add(a.region.slice(0, 8), there, 1));
    let mut found = vec![0; 2048];
    for (offset, word) in (at..).step_by(4).zip(found.chunks_mut(4)) {
        rig.on(b).read_register(Bar0, offset, word);
    }
    assert_eq!(u64::from_le_bytes(found[..8].try_into().unwrap()), rig.word(a, 0) + 1);
    assert!(found[8..] == data[8..] && rig.bytes(a, 0, 8) == data[..8]);
    assert_eq!(
        rig.attempt(a, Work::write(&[here], Slice::new(1, 0, there.key))),
        Status::RemoteAccess
    );
}

#[test]
fn blocks_neither_overlap_nor_exceed_the_cards_memory() {
    let mut rig = Rig::new();
    let (at, pd) = (window(&mut rig), rig.host(0).create_pd().unwrap());
    let mut allocate = |at, length| rig.host(0).create_device_memory(pd, at, length, Access::ALL);
    allocate(at, 96 << 10).unwrap();
    assert_eq!(refusal(allocate(at + 4096, 64)).0, Answer::NO_RESOURCES.0);
    refusal(allocate(at + (128 << 10), 64 << 10));
    refusal(allocate(at - 4096, 64));
    allocate(at + (128 << 10), 32 << 10).unwrap();
    for words in ["already in use", "32768 are free", "units of 64 bytes"] {
        rig.explained(words);
    }
}

#[test]
fn a_front_end_with_slow_bars_leaves_it_out_unless_a_file_asks_for_it() {
    for (file, is_kept) in [("", false), ("[features]\ndevice_memory = true", true)] {
        // A recording stores the profile.
        let stored = serde_json::to_string(&Rig::profile(file)).unwrap();
        let mut rig = Rig::of_model(serde_json::from_str(&stored).unwrap());
        rig.bed.lab().give(lab::Input::PreferDoorbells(CardId(0)));
        let (at, pd) = (window(&mut rig), rig.host(0).create_pd().unwrap());
        assert_eq!(rig.host(0).create_device_memory(pd, at, 64, Access::ALL).is_ok(), is_kept);
        rig.diagnoses();
    }
}
