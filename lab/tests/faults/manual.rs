//! The manual names every command, fault and field, and its examples work.

use lab::args::Word;
use lab::control::{Command as Control, Entry};
use lab::fault::{Injection, PacketKind};

use crate::bench::*;

const CONTROL: &str = include_str!("../../../docs/control.md");
const FAULTS: &str = include_str!("../../../docs/faults.md");

fn check_rows(page: &str, entries: Vec<Entry>, shared: &str) {
    for Entry { name, fields, .. } in entries {
        let row = page.lines().find(|line| line.starts_with(&format!("| `{name}` |")));
        let row = row.unwrap_or_else(|| panic!("no row for {name}"));
        for field in fields.iter().map(|field| format!("`{}`", field.name)) {
            assert!(row.contains(&field) || shared.contains(&field), "{name} lacks {field}");
        }
    }
}

#[test]
fn every_command_fault_field_and_kind_is_documented() {
    let shared =
        FAULTS.split("\n## ").filter(|it| it.starts_with("Aim") || it.starts_with("Timing"));
    let shared: String = shared.collect();
    check_rows(CONTROL, Control::catalogue(), "");
    check_rows(FAULTS, Injection::catalogue(), &shared);
    assert!(PacketKind::ALL.iter().all(|kind| shared.contains(&format!("`{}`", kind.name()))));
    assert!(Topic::ALL.iter().all(|topic| CONTROL.contains(&format!("| `{}` |", topic.name()))));
}

pub fn examples_of_faults() -> Vec<&'static str> {
    let faults = Injection::catalogue();
    let is_example = |code: &&str| {
        code.split_once(' ').is_some_and(|(name, _)| faults.iter().any(|it| it.name == name))
    };
    FAULTS.split(['`', '\'']).filter(is_example).collect()
}

#[test]
fn every_fault_has_an_example_and_every_example_is_accepted() {
    let (faults, examples) = (Injection::catalogue(), examples_of_faults());
    let mut lab = lab_of("star:3");
    lab.cards[0].profile = lab::Profile::named("connectx5");
    lab.time_links(1, &Default::default());
    let (mut mlx4, mut timed_mlx5) = (Bench::new(), Bench::with(&lab, Options::default()));
    lab.fabric.link_layer = lab::LinkLayer::Ethernet;
    let mut ethernet = Bench::with(&lab, Options::default());
    mlx4.bed.lab().give(lab::Input::InGuest(lab::CardId(1), lab::GuestId(1)));
    for example in &examples {
        let is_special = ["health-", "credits-", "slow-", "page-", "protected-"]
            .iter()
            .any(|it| example.starts_with(it));
        let bench = match is_special {
            true => &mut timed_mlx5,
            false if example.starts_with("pause-") => &mut ethernet,
            false => &mut mlx4,
        };
        bench.inject(example);
        bench.pass(ms(10));
        bench.ctl("clear");
    }
    for fault in &faults {
        assert!(examples.iter().any(|it| it.starts_with(fault.name)), "{}", fault.name);
    }
}
