//! A quick run of each target on its seeds, which must also get past the first checks.

use super::*;

#[track_caller]
fn check_seeds(target: &Target, expected: &[&str]) {
    let mut reached = target.run(&[]);
    for (number, seed) in (target.seeds)().iter().enumerate() {
        println!("seed {number}");
        reached.extend(target.run(seed));
    }
    let missed: Vec<_> = expected.iter().filter(|name| !reached.contains(*name)).collect();
    assert!(missed.is_empty(), "{missed:?} are not among {reached:?}");
}

#[test]
fn a_faulty_driver_harms_neither_its_card_nor_its_peer() {
    check_seeds(
        &DRIVER,
        &["granted", "malformed-wqe", "mtt-not-present", "cq-overrun", "bad-parameter"],
    );
}

#[test]
fn a_peer_reaches_only_what_it_is_granted() {
    check_seeds(
        &WIRE,
        &["granted", "out-of-bounds", "access-denied", "wrong-domain", "bad-response"],
    );
}

#[test]
fn no_frame_harms_a_switch_or_a_card() {
    check_seeds(
        &FRAMES,
        &[
            "frame received",
            "frame sent",
            "frame left",
            "datagram received",
            "wrong-vlan",
            "mtu-mismatch",
            "bad-parameter",
        ],
    );
}

#[test]
fn a_subnet_comes_to_rest_and_comes_up_again() {
    check_seeds(&FABRIC, &["sa-answered", "join-refused", "sm-state", "partition-enforced"]);
}

#[test]
fn a_socket_serves_the_client_after_a_bad_one() {
    check_seeds(
        &SOCKETS,
        &[
            "vfio-user",
            "vhost-user",
            "control",
            "umad",
            "client-dropped",
            "mapping-refused",
            "tool-protocol",
        ],
    );
}

#[test]
fn a_spoiled_file_is_read_or_refused() {
    check_seeds(
        &FILES,
        &["topology", "generator", "partitions", "profile", "tables", "replayed", "name map"],
    );
    let (seeds, mut refused) = ((FILES.seeds)(), 0);
    for (number, mut file) in (0..400).zip(seeds.into_iter().cycle()) {
        let noise = choices::noise(number, choices::STEP_BYTES);
        choices::Choices::new(&noise).spoil(&mut file[1..]);
        refused += u32::from(FILES.run(&file).contains("refused"));
    }
    assert!((40..360).contains(&refused), "{refused}");
}
