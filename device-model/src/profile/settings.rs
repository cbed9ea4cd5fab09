//! Every setting of a profile, with its value on a ConnectX-3 and the values that it may take.

use std::ops::RangeInclusive;

use serde::Deserialize;
use toml::Spanned;

/// A setting's name, and where in a file its value starts.
pub(super) type Place = (&'static str, usize);

/// What a value must satisfy on its own. The error completes "`name` …".
trait Rule<T> {
    fn check(&self, value: &T) -> Result<(), String>;
}

struct Any;
struct PowerOfTwo(RangeInclusive<u64>);
/// Printable ASCII, of at most this many characters.
struct Text(usize);
struct OneOf(&'static [&'static str]);

impl<T> Rule<T> for Any {
    fn check(&self, _: &T) -> Result<(), String> {
        Ok(())
    }
}

impl<T: Copy + Into<u64>> Rule<T> for RangeInclusive<u64> {
    fn check(&self, value: &T) -> Result<(), String> {
        if self.contains(&(*value).into()) {
            return Ok(());
        }
        Err(format!("must be from {} to {}", self.start(), self.end()))
    }
}

impl<T: Copy + Into<u64>> Rule<T> for PowerOfTwo {
    fn check(&self, value: &T) -> Result<(), String> {
        let value = (*value).into();
        if value.is_power_of_two() && self.0.contains(&value) {
            return Ok(());
        }
        Err(format!("must be a power of two from {} to {}", self.0.start(), self.0.end()))
    }
}

impl Rule<String> for Text {
    fn check(&self, value: &String) -> Result<(), String> {
        if value.len() <= self.0 && value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return Ok(());
        }
        Err(format!("must be at most {} printable ASCII characters", self.0))
    }
}

impl Rule<String> for OneOf {
    fn check(&self, value: &String) -> Result<(), String> {
        if self.0.iter().any(|name| name.eq_ignore_ascii_case(value)) {
            return Ok(());
        }
        Err(format!("must be one of {}", self.0.join(", ")))
    }
}

macro_rules! sections {
    ($($(#[$meta:meta])* $vis:vis $section:ident / $changes:ident { $($name:ident: $ty:ty = $default:expr, $rule:expr;)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        $vis struct $section {
            $(pub $name: $ty,)*
        }

        impl Default for $section {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl $section {
            /// Each setting's name, and its value as TOML has it.
            pub(super) fn settings(&self) -> Vec<(&'static str, String)> {
                vec![$((stringify!($name), format!("{:?}", self.$name)),)*]
            }
        }

        #[derive(Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(super) struct $changes {
            $($name: Option<Spanned<$ty>>,)*
        }

        impl $changes {
            pub fn apply(
                self,
                section: &mut $section,
                places: &mut Vec<Place>,
            ) -> Result<(), (Place, String)> {
                $(if let Some(value) = self.$name {
                    let place = (stringify!($name), value.span().start);
                    section.$name = value.into_inner();
                    Rule::check(&$rule, &section.$name).map_err(|why| (place, why))?;
                    places.push(place);
                })*
                Ok(())
            }
        }
    )*};
}

sections! {
    pub(crate) Identity / IdentityChanges {
        device_id: u16 = 0x1003, Any;
        revision: u8 = 0, Any;
        class_code: u32 = 0x02_0700, 0..=0xff_ffff;
        subsystem_id: u16 = 0x0050, Any;
        pcie_generation: u8 = 3, 1..=4;
        firmware: [u16; 3] = [2, 42, 5000], Any;
        board_id: String = "MT_1100120019".into(), Text(16);
        part_number: String = "MCX354A-FCBT".into(), Text(32);
        product_name: String = "CX354A - ConnectX-3 QSFP".into(), Text(64);
        clock_mhz: u16 = 427, 1..=10_000;
        extra_clock_khz: u16 = 0, 0..=999;
    }

    pub(crate) Limits / LimitChanges {
        ports: u8 = 2, 1..=2;
        speed: String = "FDR".into(), OneOf(&["SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR"]);
        mtu: u32 = 4096, PowerOfTwo(256..=4096);
        vls: u8 = 8, PowerOfTwo(1..=8);
        pkeys: u8 = 128, PowerOfTwo(1..=128);
        gids: u8 = 128, PowerOfTwo(1..=128);
        msix_vectors: u16 = 128, 1..=256;
        qps: u32 = 1 << 24, PowerOfTwo(128..=1 << 24);
        srqs: u32 = 1 << 24, PowerOfTwo(128..=1 << 24);
        cqs: u32 = 1 << 24, PowerOfTwo(256..=1 << 24);
        eqs: u32 = 512, PowerOfTwo(8..=512);
        mpts: u32 = 1 << 20, PowerOfTwo(4..=1 << 24);
        pds: u32 = 1 << 17, PowerOfTwo(8..=1 << 24);
        reserved_mpts: u32 = 256, PowerOfTwo(2..=1 << 15);
        reserved_mtts: u32 = 32, PowerOfTwo(1..=1 << 15);
        reserved_uars: u8 = 7, 1..=15;
        reserved_lkey: u32 = 0x8000, 0x200..=0x7f_ff00;
        qp_wqes: u32 = 1 << 14, PowerOfTwo(64..=1 << 15);
        srq_wqes: u32 = 1 << 14, PowerOfTwo(2..=1 << 15);
        cqes: u32 = 1 << 22, PowerOfTwo(2..=1 << 22);
        send_wqe_bytes: u16 = 1008, 128..=1008;
        send_entries: u8 = 62, 3..=62;
        receive_entries: u8 = 32, PowerOfTwo(2..=32);
        requester_reads: u8 = 128, PowerOfTwo(1..=128);
        responder_reads: u8 = 128, PowerOfTwo(1..=128);
        message_bytes: u32 = 1 << 30, PowerOfTwo(4096..=1 << 30);
        region_address_bits: u8 = 64, 12..=64;
        min_page_bytes: u32 = 512, PowerOfTwo(512..=4096);
        fast_registration_pages: u32 = 511, 1..=1 << 16;
        large_send_bytes: u32 = 1 << 17, PowerOfTwo(8192..=1 << 17);
        ack_delay: u8 = 15, 0..=31;
        link_training_ms: u16 = 1500, Any;
    }

    pub(crate) Features / FeatureChanges {
        uc: bool = true, Any;
        xrc: bool = true, Any;
        dc: bool = false, Any;
        devx: bool = false, Any;
        on_demand_paging: bool = false, Any;
        device_memory: bool = false, Any;
        tag_matching: bool = false, Any;
        signature: bool = false, Any;
        roce_v2: bool = false, Any;
        split_links: bool = false, Any;
        srq: bool = true, Any;
        atomics: bool = true, Any;
        path_migration: bool = true, Any;
        multicast: bool = true, Any;
        loopback: bool = true, Any;
        memory_windows: bool = true, Any;
        type_2_windows: bool = true, Any;
        fast_registration: bool = true, Any;
        ipoib_checksum: bool = true, Any;
        large_send: bool = true, Any;
        blueflame: bool = true, Any;
        cq_resize: bool = true, Any;
        cq_moderation: bool = true, Any;
        timestamps: bool = true, Any;
        wide_entries: bool = true, Any;
        counters: bool = true, Any;
        port_diagnostics: bool = true, Any;
        port_management_events: bool = true, Any;
        function_level_reset: bool = true, Any;
        in_order_dma: bool = true, Any;
        multicast_pkey_trap_suppression: bool = false, Any;
    }

    /// How fast a card is on timed links. A rate of 0 is no limit.
    #[allow(missing_docs, reason = "docs/profiles.md has each")]
    pub CardTiming / TimingChanges {
        latency_ns: u32 = 820, 0..=1_000_000;
        fetch_ns: u32 = 800, 0..=1_000_000;
        messages_per_s: u32 = 5_400_000, 0..=1_000_000_000;
        pcie_mbps: u32 = 51_000, 0..=10_000_000;
    }
}

impl CardTiming {
    /// ACKs wait behind a card's own requests, so a slower card would make its peers retry.
    pub const MIN_MESSAGES_PER_S: u32 = 100_000;
}

impl Limits {
    /// The longest region or window.
    pub fn region_bytes(&self) -> u64 {
        u64::MAX >> (64 - self.region_address_bits)
    }

    /// The EQs whose doorbells lie on the reserved UARs.
    pub fn reserved_eqs(&self) -> u32 {
        // Each UAR has the doorbells of four EQs.
        u32::from(self.reserved_uars) * 4
    }
}
