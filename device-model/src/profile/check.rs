//! Settings that are each valid, but not together.

use ib_protocol::link::Speed;

use super::{CardTiming, Family, Profile};
use crate::connectx::UNIT;

/// The settings that disagree, and how.
pub(super) type Contradiction = (&'static [&'static str], &'static str);

pub(super) fn contradiction(profile: &Profile) -> Option<Contradiction> {
    let Profile { limits, features, .. } = profile;
    let rules: [(bool, Contradiction); _] = [
        (
            (1..CardTiming::MIN_MESSAGES_PER_S).contains(&profile.timing.messages_per_s),
            (&["messages_per_s"], "`messages_per_s` must be 0, or at least 100,000"),
        ),
        (features.xrc && !features.srq, (&["xrc", "srq"], "`xrc` needs `srq`")),
        (
            features.large_send && !features.ipoib_checksum,
            (&["large_send", "ipoib_checksum"], "`large_send` needs `ipoib_checksum`"),
        ),
        (
            features.type_2_windows && !features.memory_windows,
            (&["type_2_windows", "memory_windows"], "`type_2_windows` needs `memory_windows`"),
        ),
        (
            features.type_2_windows && !features.fast_registration,
            (
                &["type_2_windows", "fast_registration"],
                "`type_2_windows` needs the invalidation that comes with `fast_registration`",
            ),
        ),
        (
            (usize::from(limits.send_entries) + 1) * UNIT > limits.send_wqe_bytes.into(),
            (
                &["send_entries", "send_wqe_bytes"],
                "`send_wqe_bytes` must hold 16 bytes for each of `send_entries`, and 16 more",
            ),
        ),
        (
            usize::from(limits.send_wqe_bytes) % UNIT != 0,
            (&["send_wqe_bytes"], "`send_wqe_bytes` must be a multiple of 16"),
        ),
        (
            limits.reserved_mpts >= limits.mpts,
            (&["reserved_mpts", "mpts"], "`mpts` must be more than `reserved_mpts`"),
        ),
        (
            limits.reserved_lkey.rotate_right(8) >= limits.reserved_mpts,
            (
                &["reserved_lkey", "reserved_mpts"],
                "`reserved_lkey` must be 256 times the index of one of the `reserved_mpts`",
            ),
        ),
        (
            features.large_send && limits.large_send_bytes > limits.message_bytes,
            (
                &["large_send_bytes", "message_bytes"],
                "`large_send_bytes` cannot be more than `message_bytes`",
            ),
        ),
    ];
    let own = match profile.family {
        Family::Mlx4 => mlx4_rules(profile),
        Family::Mlx5 => mlx5_rules(profile),
    };
    rules.into_iter().chain(own).find_map(|(broken, contradiction)| broken.then_some(contradiction))
}

fn mlx4_rules(profile @ Profile { identity, limits, .. }: &Profile) -> Vec<(bool, Contradiction)> {
    vec![
        (
            identity.pcie_generation > 3,
            (&["pcie_generation"], "`pcie_generation` must be from 1 to 3"),
        ),
        (
            profile.speed() > Speed::Fdr,
            (&["speed"], "`speed` must be one of SDR, DDR, QDR, FDR10, FDR"),
        ),
        (
            limits.reserved_eqs() + 2 > limits.eqs,
            (
                &["reserved_uars", "eqs"],
                "each of `reserved_uars` takes four of `eqs`, and a driver needs two more",
            ),
        ),
        (limits.mpts > 1 << 20, (&["mpts"], "`mpts` must be a power of two from 4 to 1048576")),
        (
            limits.fast_registration_pages > 511,
            (&["fast_registration_pages"], "`fast_registration_pages` must be from 1 to 511"),
        ),
    ]
}

fn mlx5_rules(Profile { limits, features, .. }: &Profile) -> Vec<(bool, Contradiction)> {
    vec![
        (
            limits.ports != 1,
            (&["ports"], "`ports` must be 1: each port of this card is a function of its own"),
        ),
        (limits.pkeys != 128, (&["pkeys"], "`pkeys` must be 128 on this card")),
        (limits.gids < 8, (&["gids"], "`gids` must be at least 8 on this card")),
        (limits.eqs > 256, (&["eqs"], "`eqs` must be at most 256 on this card")),
        (
            !limits.fast_registration_pages.is_power_of_two(),
            (
                &["fast_registration_pages"],
                "`fast_registration_pages` must be a power of two on this card",
            ),
        ),
        (
            limits.send_wqe_bytes % 64 != 0 && limits.send_wqe_bytes != 1008,
            (
                &["send_wqe_bytes"],
                "`send_wqe_bytes` must be a multiple of 64, or 1008, on this card",
            ),
        ),
        (
            limits.reserved_mpts < 8,
            (&["reserved_mpts"], "`reserved_mpts` must be at least 8 on this card"),
        ),
        (features.dc && !features.srq, (&["dc", "srq"], "`dc` needs `srq`")),
        (
            features.tag_matching && !features.srq,
            (&["tag_matching", "srq"], "`tag_matching` needs `srq`"),
        ),
        (
            features.on_demand_paging && !features.fast_registration,
            (
                &["on_demand_paging", "fast_registration"],
                "`on_demand_paging` needs `fast_registration`",
            ),
        ),
        (
            features.signature && !features.memory_windows,
            (
                &["signature", "memory_windows"],
                "`signature` needs the indirect keys that come with `memory_windows`",
            ),
        ),
        (
            features.ipoib_checksum != features.large_send,
            (
                &["ipoib_checksum", "large_send"],
                "this card has `ipoib_checksum` and `large_send` together, or neither",
            ),
        ),
        (
            features.memory_windows != features.type_2_windows,
            (
                &["memory_windows", "type_2_windows"],
                "this card has `memory_windows` and `type_2_windows` together, or neither",
            ),
        ),
    ]
}

/// The settings that mean nothing to a family's cards.
pub(super) fn foreign_settings(family: Family) -> &'static [&'static str] {
    match family {
        Family::Mlx4 => &[
            "extra_clock_khz",
            "dc",
            "split_links",
            "devx",
            "on_demand_paging",
            "device_memory",
            "tag_matching",
            "signature",
        ],
        Family::Mlx5 => &[
            "send_entries",
            "reserved_mtts",
            "reserved_uars",
            "timestamps",
            "wide_entries",
            "port_diagnostics",
            "port_management_events",
        ],
    }
}
