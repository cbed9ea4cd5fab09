//! What the card reports about itself, all from its profile, and what a driver may choose.

use ib_protocol::ethernet::ROCE_PORT;
use ib_protocol::{bail, ensure};

use super::{Executor, Outcome, done, reply};
use crate::Profile;
use crate::connectx::{MELLANOX_OUI, UNIT};
use crate::mlx5::abi::caps::{
    AtomicCaps, DeviceMemoryCaps, EthernetCaps, FlowTableCaps, GeneralCaps, PagingCaps, RoceCaps,
};
use crate::mlx5::abi::command::{Adapter, HEAD, opmod};
use crate::mlx5::abi::tags::LOG_TAGS;
use crate::mlx5::abi::wqe::BLOCK;
use crate::mlx5::memory::{DeviceMemory, MAX_DEPTH};
use crate::profile::log2;

pub(super) const LOG_EQES: u8 = 22;
pub(super) const LOG_XRC_DOMAINS: u8 = 24;
pub(super) const LOG_GROUPS: u8 = 21;
pub(super) const QPS_PER_GROUP: u32 = 240;
pub(super) const COUNTER_SETS: u16 = 255;
/// Transport domains, TISes and TIRs.
pub(super) const LOG_INTERFACES: u8 = 16;
/// RQTs and flow tables.
pub(super) const LOG_TABLES: u8 = 12;
pub(super) const LOG_RQT_ENTRIES: u8 = 11;
/// The indexes of one flow table, of which few are ever used.
pub(super) const LOG_FLOW_INDEXES: u8 = 24;
/// The groups and rules of all flow tables. A frame may be compared with each.
pub(super) const LOG_FLOWS: u8 = 14;
pub(super) const LOG_DESTINATIONS: u8 = 8;
pub(super) const LOG_UNICAST_LIST: u8 = 7;
pub(super) const LOG_USER_CONTEXTS: u8 = 15;
pub(super) const LOG_UMEMS: u8 = 18;
/// The MACs, the type, the first tag, and the fields of IP, TCP and UDP.
const MATCHED_FIELDS: u32 = 0xff0f_fe00;
/// A BlueFlame register holds two buffers.
const LOG_BLUEFLAME_REGISTER: u8 = 9;
/// A UMR is over before the next WQE begins, so none needs a fence.
const NO_UMR_FENCE: u8 = 2;
const ALL_ATOMICS: u16 = 0xf;
const EIGHT_BYTES: u16 = 1 << 3;

pub(super) fn adapter(profile: &Profile) -> Adapter {
    let text = profile.identity.board_id.as_bytes();
    let board_id = std::array::from_fn(|at| text.get(at).copied().unwrap_or(0));
    Adapter::default().with_vendor(MELLANOX_OUI).with_pci_vendor(0x15b3).with_board_id(board_id)
}

#[expect(clippy::cast_possible_truncation, reason = "WQEs are small")]
fn limits(profile @ Profile { limits, .. }: &Profile) -> GeneralCaps {
    // Drivers round a WQE up to whole blocks before they compare it with this.
    let send_bytes = limits.send_wqe_bytes.next_multiple_of(BLOCK as u16);
    GeneralCaps::default()
        .with_ports(limits.ports)
        .with_log_qps(log2(limits.qps))
        .with_log_srqs(log2(limits.srqs))
        .with_log_rmps(log2(limits.srqs))
        .with_log_cqs(log2(limits.cqs))
        .with_log_eqs(log2(limits.eqs))
        .with_log_keys(log2(limits.mpts))
        .with_log_pds(log2(limits.pds))
        .with_log_xrcds(LOG_XRC_DOMAINS)
        .with_log_qp_wqes(log2(limits.qp_wqes))
        .with_log_srq_wqes(log2(limits.srq_wqes))
        .with_log_wq_wqes(log2(limits.srq_wqes))
        .with_log_cqes(log2(limits.cqes))
        .with_log_eqes(LOG_EQES)
        .with_send_wqe_bytes(send_bytes)
        .with_dc_wqe_bytes(send_bytes)
        .with_receive_wqe_bytes(u16::from(limits.receive_entries) * UNIT as u16)
        .with_log_requester_reads(log2(limits.requester_reads))
        .with_log_responder_reads(log2(limits.responder_reads))
        .with_log_dc_requester_reads(log2(limits.requester_reads))
        .with_log_dc_responder_reads(log2(limits.responder_reads))
        .with_log_message(log2(limits.message_bytes))
        .with_log_region_bytes(limits.region_address_bits)
        .with_log_min_page(log2(limits.min_page_bytes))
        .with_log_list_entries(log2(limits.fast_registration_pages))
        .with_indirection(MAX_DEPTH)
        .with_log_gids(log2(limits.gids / 8).into())
        .with_ack_delay(limits.ack_delay)
        .with_log_uar_megabytes(log2(crate::mlx5::bars(profile).bar0 >> 20))
        .with_log_blueflame_register(LOG_BLUEFLAME_REGISTER)
        .with_clock_mhz(profile.identity.clock_mhz.into())
        .with_clock_khz(profile.clock_khz())
}

fn general(profile @ Profile { features, .. }: &Profile) -> GeneralCaps {
    let caps = limits(profile)
        .with_rc(true)
        .with_ud(true)
        .with_virtual_ports(true)
        .with_pkey_counter(true)
        .with_qkey_counter(true)
        .with_source_qp(true)
        .with_short_addresses(true)
        .with_long_list_offsets(true)
        .with_cq_ignore_overrun(true)
        .with_cq_moves(true)
        .with_block_loopback(true)
        .with_cqe_version(1)
        .with_umr_fence(NO_UMR_FENCE)
        // Rates pace nothing here, so each of them is as good as any.
        .with_static_rates(u16::MAX)
        .with_uc(features.uc)
        .with_xrc(features.xrc)
        .with_dc(features.dc)
        .with_atomics(features.atomics)
        .with_path_migration(features.path_migration)
        .with_memory_windows(features.memory_windows)
        .with_no_indirect_keys(!features.memory_windows)
        .with_fixed_page_size(!features.fast_registration)
        .with_ipoib_offloads(features.ipoib_checksum)
        .with_blueflame(features.blueflame)
        .with_cq_resize(features.cq_resize)
        .with_cq_moderation(features.cq_moderation)
        .with_cq_period_mode(features.cq_moderation && profile.has_ethernet())
        .with_counter_sets(if features.counters { COUNTER_SETS } else { 0 })
        .with_counter_set_moves(features.counters)
        .with_sequence_counters(features.counters)
        .with_retry_counters(features.counters)
        .with_error_counters(features.counters);
    let caps = offloads(caps, profile);
    let caps = if profile.has_ethernet() { for_ethernet(caps, profile) } else { caps };
    if features.multicast {
        caps.with_log_groups(LOG_GROUPS).with_qps_per_group(QPS_PER_GROUP)
    } else {
        caps
    }
}

fn offloads(caps: GeneralCaps, profile @ Profile { features, .. }: &Profile) -> GeneralCaps {
    let when = |is_there: bool, value: u8| if is_there { value } else { 0 };
    caps.with_log_user_contexts(when(features.devx, LOG_USER_CONTEXTS))
        .with_log_umems(when(features.devx, LOG_UMEMS))
        .with_guards_frames(features.devx)
        .with_on_demand_paging(features.on_demand_paging)
        .with_fixed_pieces(profile.has_fixed_pieces())
        .with_null_key(profile.has_fixed_pieces())
        .with_device_memory(features.device_memory)
        .with_tag_matching(features.tag_matching)
        .with_rendezvous(features.tag_matching)
        .with_log_tags(when(features.tag_matching, LOG_TAGS))
        .with_log_xrqs(when(features.tag_matching, caps.log_srqs()))
        .with_signature(features.signature)
        .with_signature_completions(features.signature)
        .with_signature_sides(features.signature)
        .with_log_signature_units(when(features.signature, 2))
        .with_crc32c(features.signature)
        .with_crc64(features.signature)
        .with_blocks_of_4048(features.signature)
}

/// A datagram cannot be sent again, so its receiver cannot wait for a page.
fn paging(Profile { features, .. }: &Profile) -> PagingCaps {
    const SEND: u8 = 1 << 5;
    const ATOMIC: u8 = 1 << 1;
    let all = if features.atomics { 0x3f } else { 0x3f & !ATOMIC };
    let when = |is_there: bool| if is_there { all } else { 0 };
    PagingCaps::default()
        .with_rc(all)
        .with_ud(SEND)
        .with_xrc(when(features.xrc))
        .with_dc(when(features.dc))
}

#[expect(clippy::cast_possible_truncation, reason = "the window is small")]
fn device_memory(profile: &Profile) -> DeviceMemoryCaps {
    let window = DeviceMemory::window(profile);
    DeviceMemoryCaps::default()
        .with_supported(true)
        .with_log_least_bytes(DeviceMemory::LOG_UNIT)
        .with_log_alignment(crate::connectx::LOG_PAGE - DeviceMemory::LOG_UNIT)
        .with_start(window.start)
        .with_span((window.end - window.start) as u32)
        .with_capacity(DeviceMemory::CAPACITY)
}

fn for_ethernet(caps: GeneralCaps, profile: &Profile) -> GeneralCaps {
    caps.with_port_type(1)
        .with_virtual_ports(false)
        .with_ipoib_offloads(false)
        .with_short_addresses(false)
        .with_ethernet_offloads(true)
        .with_roce(true)
        .with_flow_tables(true)
        .with_port_capabilities(true)
        .with_congestion_counters(profile.features.counters)
        .with_rq_counter_set_moves(profile.features.counters)
        // With both, Linux lets `dcb` set PFC.
        .with_manages_port(!profile.is_vf)
        .with_qos(!profile.is_vf)
        .with_log_transport_domains(LOG_INTERFACES)
        .with_log_tises(LOG_INTERFACES)
        .with_log_tirs(LOG_INTERFACES)
        .with_log_sqs(caps.log_qps())
        .with_log_rqs(caps.log_qps())
        .with_log_rqts(LOG_TABLES)
        .with_log_rqt_entries(LOG_RQT_ENTRIES)
        .with_log_unicast_list(LOG_UNICAST_LIST)
        .with_log_multicast_list(11)
        .with_log_vlan_list(11)
}

/// A group of capabilities that only an Ethernet function has.
fn ethernet_group(group: u16, Profile { limits, features, .. }: &Profile) -> Option<Vec<u8>> {
    Some(match group {
        opmod::ETHERNET => {
            let caps = EthernetCaps::default()
                .with_checksums(true)
                .with_sums_all(true)
                .with_strips_tags(true)
                .with_inserts_tags(true)
                .with_loopback_changes(true)
                .with_inline_mode(2)
                .with_log_large_send(log2(limits.large_send_bytes))
                .with_log_rss_entries(LOG_RQT_ENTRIES);
            caps.0.into()
        }
        opmod::ROCE => {
            let caps = RoceCaps::default()
                .with_takes_udp_source(true)
                .with_formats(0b111)
                .with_versions(if features.roce_v2 { 0b101 } else { 1 })
                .with_udp_destination(ROCE_PORT)
                .with_first_udp_source(0xc000)
                .with_last_udp_source(u16::MAX)
                .with_gids(limits.gids.into());
            caps.0.into()
        }
        opmod::FLOW_TABLES => {
            let caps = FlowTableCaps::default()
                .with_supported(true)
                .with_chaining(0xf)
                .with_levels(u8::MAX)
                .with_log_entries(LOG_FLOW_INDEXES)
                .with_log_tables(LOG_TABLES)
                .with_log_flows(LOG_FLOWS)
                .with_log_destinations(LOG_DESTINATIONS)
                .with_fields(MATCHED_FIELDS)
                .with_maskable_fields(MATCHED_FIELDS);
            caps.0.into()
        }
        // It has no rate limits, and no tree of schedulers.
        opmod::QOS => Vec::new(),
        _ => return None,
    })
}

impl Executor<'_> {
    pub(super) fn query_caps(&mut self) -> Outcome {
        let (opmod, profile) = (self.header().opmod(), &self.hca.profile);
        let is_current = opmod & opmod::CURRENT != 0;
        ensure!(
            self.header().high() == 0,
            UNSUPPORTED,
            "the card has no other function to ask about"
        );
        match opmod >> 1 {
            opmod::GENERAL => {
                let caps = general(profile);
                let log_qps =
                    self.firmware.log_qps.filter(|_| is_current).unwrap_or(caps.log_qps());
                reply(HEAD, &caps.with_log_qps(log_qps).0)
            }
            opmod::ATOMICS if profile.features.atomics => {
                let caps = AtomicCaps::default()
                    .with_result_order((!is_current || self.hca.setup.atomics_in_host_order).into())
                    .with_has_host_order(true)
                    .with_operations(ALL_ATOMICS)
                    .with_sizes(EIGHT_BYTES)
                    .with_dc_sizes(if profile.features.dc { EIGHT_BYTES } else { 0 });
                reply(HEAD, &caps.0)
            }
            opmod::PAGING if profile.features.on_demand_paging => reply(HEAD, &paging(profile).0),
            opmod::DEVICE_MEMORY if profile.features.device_memory => {
                reply(HEAD, &device_memory(profile).0)
            }
            group => match ethernet_group(group, profile).filter(|_| profile.has_ethernet()) {
                Some(caps) => reply(HEAD, &caps),
                // A process asks for groups without looking whether the card has them.
                None if self.user().is_some() => done(),
                None => Err(self.unknown_opmod()),
            },
        }
    }

    pub(super) fn set_caps(&mut self) -> Outcome {
        match self.header().opmod() >> 1 {
            opmod::GENERAL => {
                let (asked, most): (GeneralCaps, _) =
                    (self.read(HEAD)?, general(&self.hca.profile));
                ensure!(
                    asked.log_qps() <= most.log_qps(),
                    LIMIT_EXCEEDED,
                    "the card takes 2^{} QPs, and the driver asks for 2^{}",
                    most.log_qps(),
                    asked.log_qps()
                );
                let mut others = asked.with_log_qps(0).with_reserved(0).0.into_iter().zip(most.0);
                if let Some(at) = others.position(|(asked, most)| asked & !most != 0) {
                    bail!(
                        UNSUPPORTED,
                        "byte {at:#x} of the capabilities asks for more than the card has"
                    );
                }
                self.firmware.log_qps = Some(asked.log_qps());
            }
            // Drivers leave all the other fields zero.
            opmod::ATOMICS if self.hca.profile.features.atomics => {
                self.hca.setup.atomics_in_host_order =
                    self.read::<AtomicCaps>(HEAD)?.result_order() == 1;
            }
            // All that the card can page in, it does from the start.
            opmod::PAGING if self.hca.profile.features.on_demand_paging => {}
            _ => return Err(self.unknown_opmod()),
        }
        done()
    }
}
