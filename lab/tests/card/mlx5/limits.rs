//! The properties of `hcasim caps` that mlx5 enforces in its own way, at their limits and past them.

use super::rig::*;

const SMALL: &str = "[limits]
fast_registration_pages = 16
qp_wqes = 128
srq_wqes = 16
send_wqe_bytes = 256
region_address_bits = 24";

fn limit(name: &str) -> u32 {
    let properties = Rig::profile(SMALL).capabilities();
    properties.iter().find(|it| it.0 == name).unwrap().1.to_string().parse().unwrap()
}

#[test]
fn queues_and_regions_stop_at_their_sizes() {
    let mut rig = Rig::with_profile(SMALL);
    let a = rig.endpoint(0, rc());
    for (more, expected) in [(0, None), (1, Some(Refusal::EXCEEDS_LIMIT))] {
        let mut host = rig.on(a);
        let outcomes = [
            host.create_qp(a.pd, a.cq, rc().send_depth(limit("MaxInitiatorQueueDepth") + more))
                .map(drop),
            host.create_qp(a.pd, a.cq, rc().receive_depth(limit("MaxReceiveQueueDepth") + more))
                .map(drop),
            host.create_srq(
                a.pd,
                SrqSettings::default().depth(limit("MaxSharedReceiveQueueDepth") + more),
            )
            .map(drop),
            host.create_region(a.pd, (limit("MaxRegistrationSize") + more).into(), Access::ALL)
                .map(drop),
        ];
        assert_eq!(
            outcomes.map(|outcome| outcome.is_err().then(|| refusal(outcome))),
            [expected; 4]
        );
    }
}

#[test]
fn requests_stop_at_their_sizes() {
    let mut rig = Rig::with_profile(SMALL);
    let (a, b) = rig.pair(rc(), usual());
    for more in [0, 1] {
        let (there, pages) = (b.region.slice(0, 0), limit("FRMRPageCount") + more);
        let key = rig.on(a).create_fast_key(a.pd, 32).unwrap();
        let buffer = rig.on(a).allocate((pages * 4096).into(), Paging::default()).unwrap();
        let mut window = rig.on(a).create_window(a.pd, false).unwrap();
        for work in [
            Work::write(
                &vec![a.region.slice(0, 1); (limit("MaxInitiatorRequestSge") + more) as usize],
                there,
            ),
            Work::write(&[], there).inline(&random_bytes(0, limit("MaxInlineDataSize") + more)),
            rig.on(a).fast_registration(key, buffer, Access::ALL).unwrap().0,
            Work::bind(&mut window, a.region.slice(0, limit("MaxWindowSize") + more), Access::ALL),
        ] {
            assert_eq!(rig.attempt(a, work.clone()) == Status::Success, more == 0, "{work:?}");
            rig.reconnect(a, b, usual());
        }
    }
}

#[test]
fn a_profile_is_refused_what_its_card_could_not_tell_a_driver() {
    for (setting, cause) in [
        ("limits.send_entries = 8", "an mlx5 card has no `send_entries`"),
        ("limits.send_wqe_bytes = 208", "a multiple of 64"),
        ("limits.ports = 2", "each port of this card is a function of its own"),
    ] {
        let error =
            Profile::from_toml(format!("extends = 'connectx5'\n{setting}").as_bytes()).unwrap_err();
        assert!(error.line == 2 && error.cause.contains(cause), "{error}");
    }
}

#[test]
fn a_feature_that_is_off_is_refused() {
    type Attempt = fn(&mut Host, Endpoint) -> Result<()>;
    let attempts: [(&[&str], Attempt); 10] = [
        (&["devx"], |host, _| host.create_user().map(drop)),
        (&["on_demand_paging"], |host, a| {
            host.register_on_demand(a.pd, a.region.buffer, Access::ALL).map(drop)
        }),
        (&["device_memory"], |host, a| {
            host.create_device_memory(a.pd, (32 << 20) - 4096, 64, Access::ALL).map(drop)
        }),
        (&["tag_matching"], |host, a| {
            host.create_srq(a.pd, SrqSettings::default().tags(a.cq)).map(drop)
        }),
        (&["uc"], |host, a| try_qp(host, a, uc(), usual())),
        (&["dc"], |host, a| try_qp(host, a, rc().service(Service::DcInitiator), usual())),
        (&["xrc"], |host, a| try_qp(host, a, rc().service(Service::Xrc), usual())),
        (&["srq", "xrc", "dc", "tag_matching"], |host, a| {
            host.create_srq(a.pd, SrqSettings::default()).map(drop)
        }),
        (&["multicast"], |host, a| host.attach(a.qp, Gid([0xff; 16]), false)),
        (&["path_migration"], |host, a| try_qp(host, a, rc(), usual().migration(Migration::Rearm))),
    ];
    let mut whole = Rig::new();
    for (features, attempt) in attempts {
        let a = whole.endpoint(0, ud());
        assert_eq!(attempt(&mut whole.on(a), a), Ok(()), "{features:?}");
        let lines: Vec<_> = features.iter().map(|name| format!("{name} = false\n")).collect();
        let mut rig = Rig::with_profile(&format!("[features]\n{}", lines.concat()));
        let a = rig.endpoint(0, ud());
        assert_eq!(refusal(attempt(&mut rig.on(a), a)), Refusal::BAD_PARAMETER, "{features:?}");
        rig.diagnosed(codes::UNSUPPORTED);
    }
    let mut rig = Rig::with_profile("[features]\natomics = false\n[limits]\neqs = 8");
    let (a, b) = rig.pair(rc(), usual());
    let add = Work::fetch_add(a.region.slice(0, 8), b.region.slice(0, 8), 1);
    assert_eq!(rig.attempt(a, add), Status::LocalQpOperation);
    rig.explained("this card's profile has no FETCH_ADD");

    let mut rig = Rig::with_profile("[features]\nsignature = false");
    let (a, _) = rig.pair(rc(), usual());
    let key = rig.on(a).create_signature_key(a.pd).unwrap();
    assert_ne!(
        rig.attempt(a, Work::protect(key, a.region.slice(0, 512), &Default::default())),
        Status::Success
    );
    rig.explained("has no signatures");
}
