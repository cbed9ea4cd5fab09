//! What the card reports about itself, all from its profile.

use std::ops::RangeInclusive;

use ib_protocol::bail;

use super::{Executor, unknown, unknown_opmod};
use crate::Profile;
use crate::mlx4::abi::PAGE;
use crate::mlx4::abi::command::{MODIFIER_FLAG, opmod};
use crate::mlx4::abi::query::{QueryAdapter, QueryDevCap, QueryFw, entry_bytes};
use crate::mlx4::abi::register::{Hcr, bar0, uar};
use crate::mlx4::abi::wqe::UNIT;
use crate::mlx4::counters::{COUNTER_SETS, CounterSet, WHOLE_CARD};
use crate::mlx4::memory::IcmAddr;
use crate::profile::log2;
use crate::refusal::Refusal;

// What all the real cards report alike.
pub(super) const FIRMWARE_PAGES: u16 = 1542;
pub(super) const RESERVED_QPS: u32 = 64;
pub(super) const RESERVED_SRQS: u32 = 64;
pub(super) const RESERVED_CQS: u32 = 128;
const RESERVED_EQS: u32 = 4;
const RESERVED_PDS: u8 = 4;
const INTERFACE_REVISION: u16 = 3;
const COMMANDS_IN_FLIGHT: u32 = 16;

pub(super) const LOG_EQES: u8 = 22;
pub(super) const LOG_GROUPS: u8 = 16;
pub(super) const LOG_GROUP_ENTRY_BYTES: RangeInclusive<u8> = 6..=12;
const LOG_XRC_DOMAINS: u8 = 16;
/// No real figure was posted. This is more than any driver asks for, and fits the C `int` that
/// some shift it into.
const LOG_MTTS: u8 = 30;

/// One page for each 512 of ICM, and ten more: what both real cards asked for, to within 0.6%.
pub(super) fn auxiliary_pages(icm_bytes: u64) -> u64 {
    icm_bytes.div_ceil(PAGE * 512) + 10
}

pub(super) fn firmware(profile: &Profile) -> QueryFw {
    let [major, minor, patch] = profile.identity.firmware;
    QueryFw::default()
        .with_pages(FIRMWARE_PAGES)
        .with_major(major)
        .with_minor(minor)
        .with_patch(patch)
        .with_interface_revision(INTERFACE_REVISION)
        .with_log_commands(log2(COMMANDS_IN_FLIGHT))
        .with_clear_interrupt(bar0::CLEAR_INTERRUPT)
        .with_error_buffer(bar0::ERROR_BUFFER)
        .with_error_buffer_dwords(bar0::ERROR_BUFFER_DWORDS)
        .with_clock(bar0::CLOCK)
}

pub(super) fn adapter(profile: &Profile) -> QueryAdapter {
    let text = profile.identity.board_id.as_bytes();
    let swapped = std::array::from_fn(|at| text.get(at ^ 3).copied().unwrap_or(0));
    QueryAdapter::default().with_inta_pin(bar0::INTA_PIN).with_board_id(swapped)
}

pub(super) fn capabilities(profile: &Profile) -> QueryDevCap {
    let caps = with_features(with_entry_sizes(limits(profile)), profile);
    if profile.has_ethernet() { for_ethernet(caps, profile) } else { caps }
}

fn for_ethernet(caps: QueryDevCap, Profile { features, .. }: &Profile) -> QueryDevCap {
    caps.with_roce(true)
        .with_roce_v2(features.roce_v2)
        .with_mixed_ports(true)
        .with_unicast_steering(features.multicast)
        .with_multicast_steering(features.multicast)
        .with_unicast_loopback(true)
        .with_pause_counters(true)
        .with_udp_rss(true)
        .with_rss_xor(true)
        .with_rss_toeplitz(true)
        .with_log_rss_qps(7)
}

fn limits(Profile { limits, .. }: &Profile) -> QueryDevCap {
    let receive_bytes = usize::from(limits.receive_entries) * UNIT;
    QueryDevCap::default()
        .with_ports(limits.ports)
        .with_log_qps(log2(limits.qps))
        .with_log_srqs(log2(limits.srqs))
        .with_log_cqs(log2(limits.cqs))
        .with_log_eqs(log2(limits.eqs))
        .with_log_mpts(log2(limits.mpts))
        .with_log_mtts(LOG_MTTS)
        .with_log_pds(log2(limits.pds))
        .with_log_xrcds(LOG_XRC_DOMAINS)
        .with_log_groups(LOG_GROUPS)
        .with_log_qps_per_group(*LOG_GROUP_ENTRY_BYTES.end() - 3)
        .with_log_reserved_qps(log2(RESERVED_QPS))
        .with_log_reserved_srqs(log2(RESERVED_SRQS))
        .with_log_reserved_cqs(log2(RESERVED_CQS))
        // iPXE sizes its table by this count, and takes the first EQ past the reserved UARs.
        .with_reserved_eqs(limits.reserved_eqs())
        .with_log_reserved_eqs(log2(RESERVED_EQS))
        .with_log_reserved_mpts(log2(limits.reserved_mpts))
        .with_log_reserved_mtts(log2(limits.reserved_mtts))
        .with_reserved_uars(limits.reserved_uars)
        .with_reserved_pds(RESERVED_PDS)
        .with_reserved_lkey(limits.reserved_lkey)
        .with_log_qp_wqes(log2(limits.qp_wqes))
        .with_log_srq_wqes(log2(limits.srq_wqes))
        .with_log_cqes(log2(limits.cqes))
        .with_log_eqes(LOG_EQES)
        .with_send_entries(limits.send_entries)
        .with_send_wqe_bytes(limits.send_wqe_bytes)
        .with_receive_entries(limits.receive_entries)
        .with_receive_wqe_bytes(u16::try_from(receive_bytes).unwrap_or(u16::MAX))
        .with_log_requester_reads(log2(limits.requester_reads))
        .with_log_responder_reads(log2(limits.responder_reads))
        .with_log_all_reads((log2(limits.responder_reads) + log2(limits.qps)).min(30))
        .with_log_message(log2(limits.message_bytes))
        .with_log_region_bytes(limits.region_address_bits)
        .with_log_min_page(log2(limits.min_page_bytes))
        .with_ack_delay(limits.ack_delay)
        .with_log_uar_megabytes(log2((u64::from(uar::PAGES) * PAGE) >> 20))
        .with_icm_bytes(IcmAddr::LIMIT)
}

fn with_entry_sizes(caps: QueryDevCap) -> QueryDevCap {
    caps.with_qp_entry(entry_bytes::QP)
        .with_cq_entry(entry_bytes::CQ)
        .with_eq_entry(entry_bytes::EQ)
        .with_srq_entry(entry_bytes::SRQ)
        .with_mpt_entry(entry_bytes::MPT)
        .with_cmpt_entry(entry_bytes::CMPT)
        .with_altc_entry(entry_bytes::ALTC)
        .with_aux_entry(entry_bytes::AUX)
        .with_rdmarc_entry(entry_bytes::RDMARC)
        .with_mtt_entry(entry_bytes::MTT)
}

fn with_features(caps: QueryDevCap, Profile { features, limits, .. }: &Profile) -> QueryDevCap {
    caps.with_rc(true)
        .with_ud(true)
        .with_pkey_counter(true)
        .with_qkey_counter(true)
        .with_address_vector_port_check(true)
        .with_has_reserved_lkey(true)
        // Rates pace nothing here, so each of them is as good as any.
        .with_static_rates(u16::MAX)
        .with_uc(features.uc)
        .with_xrc(features.xrc)
        .with_srq(features.srq)
        .with_atomics(features.atomics)
        .with_path_migration(features.path_migration)
        .with_ud_multicast(features.multicast)
        .with_memory_windows(features.memory_windows)
        .with_type_2_windows(features.type_2_windows)
        .with_type_2b_windows(features.type_2_windows)
        .with_fast_registration(features.fast_registration)
        .with_local_invalidate(features.fast_registration)
        .with_remote_invalidate(features.fast_registration)
        .with_ipoib_checksum(features.ipoib_checksum)
        .with_big_lso_headers(features.large_send)
        .with_log_gso(if features.large_send { log2(limits.large_send_bytes) } else { 0 })
        .with_blueflame(features.blueflame)
        .with_log_blueflame_register(log2(uar::BLUEFLAME_REGISTER))
        .with_log_blueflame_per_page(log2(PAGE / uar::BLUEFLAME_REGISTER))
        .with_timestamps(features.timestamps)
        .with_clock_for_users(features.timestamps)
        .with_cqe_64(features.wide_entries)
        .with_eqe_64(features.wide_entries)
        .with_counters(features.counters)
        .with_counter_sets(if features.counters { COUNTER_SETS } else { 0 })
        .with_port_diagnostics(features.port_diagnostics)
        .with_port_management_events(features.port_management_events)
}

impl Executor<'_> {
    pub(super) fn report_diagnostics(&mut self, command: &Hcr) -> Result<(), Refusal> {
        if command.opmod() != opmod::TRANSPORT_COUNTERS {
            return Err(unknown_opmod(command));
        }
        let port = match command.modifier() {
            0 => WHOLE_CARD,
            number if self.hca.profile.features.port_diagnostics => self.checked_port(number)?,
            _ => return Err(unknown(format_args!("diagnostic counters for each port"))),
        };
        let counters = self.hca.counters.transport[usize::from(port)];
        self.output(command, &counters)
    }

    pub(super) fn query_counter_set(&mut self, command: &Hcr) -> Result<(), Refusal> {
        if !self.hca.profile.features.counters {
            return Err(unknown(format_args!("counter sets")));
        }
        let index = command.modifier() & !MODIFIER_FLAG;
        let Some(index) = u8::try_from(index).ok().filter(|_| index < COUNTER_SETS) else {
            bail!(BAD_PARAMETER, "there are {COUNTER_SETS} counter sets, and no set {index}");
        };
        let report = self.hca.counters.set(index).report();
        self.output(command, &report)?;
        if command.modifier() & MODIFIER_FLAG != 0 {
            *self.hca.counters.set(index) = CounterSet::default();
        }
        Ok(())
    }
}
