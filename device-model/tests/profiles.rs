//! Profile files.

use device_model::{Capability, Profile};

fn refusal(text: &str) -> String {
    Profile::from_toml(text.as_bytes()).unwrap_err().to_string()
}

fn property(profile: &Profile, name: &str) -> Capability {
    profile.capabilities().into_iter().find(|&(known, _)| known == name).unwrap().1
}

#[test]
fn every_built_in_profile_loads_and_differs() {
    let profiles: Vec<_> = Profile::names().map(|name| Profile::named(name).unwrap()).collect();
    let ids = profiles.iter().map(|profile| property(profile, "DeviceId").to_string());
    assert_eq!(
        ids.collect::<Vec<_>>(),
        ["25418", "26428", "4099", "4099", "4103", "4119", "4123", "4124"]
    );
    assert_eq!(profiles[2], Profile::default());
    assert_ne!(profiles[3], Profile::default());
    assert_eq!(Profile::named("connectx4"), None);
}

#[test]
fn a_file_changes_only_what_it_names() {
    let text =
        "version = 1\nextends = 'connectx2'\n[limits]\ncqes = 1024\n[features]\nloopback = false\n";
    let (base, changed) =
        (Profile::named("connectx2").unwrap(), Profile::from_toml(text.as_bytes()).unwrap());
    let differences: Vec<_> = changed
        .capabilities()
        .into_iter()
        .filter(|entry| !base.capabilities().contains(entry))
        .collect();
    let expected = [
        ("MaxCompletionQueueDepth", Capability::Number(1023)),
        ("SupportsLoopbackConnections", Capability::Flag(false)),
    ];
    assert_eq!(differences, expected);
}

#[test]
fn files_as_people_save_them_read_alike() {
    let text = "extends = \"connectx\"\n\n[limits]\nmtu = 1024\n";
    let clean = Profile::from_toml(text.as_bytes()).unwrap();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.as_bytes(), &utf16, text.replace(' ', "\u{a0}").trim_end().as_bytes()] {
        assert_eq!(Profile::from_toml(saved).unwrap(), clean);
    }
}

#[test]
fn refusals_name_the_line_and_the_cause() {
    for (text, start) in [
        ("[limits]\n\nqp = 4\n", "line 3: unknown field `qp`"),
        ("\n[limit]\n", "line 2: unknown field `limit`"),
        ("[limits]\nmtu = 3000\n", "line 2: `mtu` must be a power of two from 256 to 4096"),
        ("[limits]\nports = -1\n", "line 2: invalid value"),
        ("[limits]\nspeed = 'EDR'\n", "line 2: `speed` must be one of SDR, DDR"),
        ("[identity]\nboard_id = \"a\\nb\"\n", "line 2: `board_id` must be at most 16 printable"),
        ("[features]\nuc = false\nsrq = false\n", "line 3: `xrc` needs `srq`"),
        ("[limits]\nsend_wqe_bytes = 256\nvls = 1\n", "line 2: `send_wqe_bytes` must hold"),
        ("#\nextends = 'connectx9'\n", "line 2: `extends` must be one of connectx, connectx2"),
        (" \n", "line 1: the file is empty"),
        ("version = 2\n", "line 1: this hcasim reads profiles of version 1 only"),
        ("[limits]\nmtu = \n", "line 2: "),
    ] {
        assert!(refusal(text).starts_with(start), "{text:?} gave {:?}", refusal(text));
    }
    assert!(refusal(&"#".repeat((1 << 20) + 1)).contains("at most 1048576 bytes"));
}

#[test]
fn the_manual_has_every_key_and_property() {
    let manual = include_str!("../../docs/profiles.md");
    for section in ["identity", "limits", "features"] {
        // The refusal of an unknown key lists the known ones.
        let refusal = refusal(&format!("{section}.unknown = 1"));
        let (_, keys) = refusal.split_once("expected one of ").unwrap();
        keys.split(", ").for_each(|key| assert!(manual.contains(key), "{key}"));
    }
    for (name, _) in Profile::default().capabilities() {
        assert!(manual.contains(name), "{name}");
    }
}
