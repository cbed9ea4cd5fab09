//! Settings that are each valid, but not together.

use super::Profile;
use crate::connectx::UNIT;

/// The settings that disagree, and how.
pub(super) type Contradiction = (&'static [&'static str], &'static str);

pub(super) fn contradiction(profile: &Profile) -> Option<Contradiction> {
    let Profile { limits, features, .. } = profile;
    let rules: [(bool, Contradiction); 10] = [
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
            limits.reserved_eqs() + 2 > limits.eqs,
            (
                &["reserved_uars", "eqs"],
                "each of `reserved_uars` takes four of `eqs`, and a driver needs two more",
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
    rules.into_iter().find_map(|(broken, contradiction)| broken.then_some(contradiction))
}
