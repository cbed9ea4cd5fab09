//! Starting and stopping the firmware and the HCA.

use ib_protocol::diagnosis::Result;
use ib_protocol::{bail, diagnosis, ensure};

use super::query::{
    FIRMWARE_PAGES, LOG_GROUP_ENTRY_BYTES, LOG_GROUPS, RESERVED_CQS, RESERVED_QPS, RESERVED_SRQS,
    auxiliary_pages,
};
use super::{Executor, Stage, unknown_opmod};
use crate::mlx4::Setup;
use crate::mlx4::abi::command::opmod;
use crate::mlx4::abi::mailbox::{InitHca, StaticConfig, StaticConfigModifier};
use crate::mlx4::abi::query::entry_bytes;
use crate::mlx4::abi::register::Hcr;
use crate::mlx4::memory::{IcmAddr, Table};
use crate::mlx4::qp::Qps;
use crate::profile::log2;
use crate::refusal::{Refusal, require};

/// The special QPs come in an aligned block of this many.
const SPECIAL_BLOCK: u32 = 8;
/// CLOSE_HCA's opcode modifier for a host that is going down, and cannot tidy up.
const PANIC: u8 = 1;

/// `limits` has the most entries that the card takes, and how many of them it keeps for itself.
fn table(
    name: &str,
    base: u64,
    log_entries: u8,
    entry_bytes: u16,
    limits: [u32; 2],
) -> Result<Table> {
    let [max, reserved] = limits;
    ensure!(
        log_entries <= log2(max),
        LIMIT_EXCEEDED,
        "the card takes {max} {name}, and the driver asks for 2^{log_entries}"
    );
    Ok(Table { base: IcmAddr(base), entries: 1 << log_entries, entry_bytes, reserved })
}

impl Executor<'_> {
    pub(super) fn run_firmware(&mut self) -> Result<(), Refusal> {
        let mapped = self.firmware.firmware_pages;
        ensure!(
            mapped >= FIRMWARE_PAGES.into(),
            COMMAND_OUT_OF_ORDER,
            "the firmware needs {FIRMWARE_PAGES} pages, and MAP_FA gave {mapped}"
        );
        self.firmware.stage = Stage::Running;
        Ok(())
    }

    pub(super) fn static_config(&mut self, command: &Hcr) -> Result<(), Refusal> {
        match command.opmod() {
            opmod::STAT_CFG_SET => {
                let config: StaticConfig = self.input(command)?;
                if config.change_page_size() && config.log_page_size() != 0 {
                    bail!(UNSUPPORTED, "the card's pages have 4 KiB");
                }
                let others = config.with_change_page_size(false).with_log_page_size(0);
                if let Some(at) = others.0.iter().position(|&byte| byte != 0) {
                    bail!(
                        UNSUPPORTED,
                        "only the page size can be set, and byte {at:#x} asks for more"
                    );
                }
                Ok(())
            }
            opmod::STAT_CFG_QUERY => {
                let port = StaticConfigModifier(command.modifier().to_be_bytes()).port();
                let guid = self.hca.agent.port(self.checked_port(port.into())?).guid();
                self.output(command, &StaticConfig::default().with_guid(guid))
            }
            _ => Err(unknown_opmod(command)),
        }
    }

    pub(super) fn open_hca(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let needed = self.firmware.icm_bytes.map(auxiliary_pages);
        if needed.is_none_or(|needed| self.firmware.auxiliary_pages < needed) {
            bail!(
                COMMAND_OUT_OF_ORDER,
                "SET_ICM_SIZE must come first, and MAP_ICM_AUX with all the pages that it asks for"
            );
        }
        let init: InitHca = self.input(command)?;
        self.check_settings(&init)?;
        let limits = &self.hca.profile.limits;
        let (qps, cqs) = ([limits.qps, RESERVED_QPS], [limits.cqs, RESERVED_CQS]);
        let (eqs, srqs) = ([limits.eqs, limits.reserved_eqs()], [limits.srqs, RESERVED_SRQS]);
        let setup = Setup {
            special_qps: 0,
            groups: Default::default(),
            steering: Default::default(),
            settings: init,
            qps: table("QPs", init.qp_base32() << 5, init.log_qps(), entry_bytes::QP, qps)?,
            cqs: table("CQs", init.cq_base32() << 5, init.log_cqs(), entry_bytes::CQ, cqs)?,
            eqs: table("EQs", init.eq_base32() << 5, init.log_eqs(), entry_bytes::EQ, eqs)?,
            srqs: table("SRQs", init.srq_base32() << 5, init.log_srqs(), entry_bytes::SRQ, srqs)?,
        };
        let (mpts, groups) = ([limits.mpts, limits.reserved_mpts], [1 << LOG_GROUPS, 0]);
        let mpts = table("MPTs", init.mpt_base(), init.log_mpts(), entry_bytes::MPT, mpts)?;
        let (base, group_bytes) = (init.group_base(), 1 << init.log_group_entry_bytes());
        let groups = table("multicast groups", base, init.log_groups(), group_bytes, groups)?;

        let hca = &mut self.hca;
        hca.setup = setup;
        hca.memory.mtt_base = IcmAddr(init.mtt_base());
        hca.memory.keys.table = mpts;
        hca.memory.keys.reserved_lkey = hca.profile.limits.reserved_lkey;
        hca.setup.groups.table = groups;
        hca.setup.groups.buckets = 1 << init.log_group_buckets();
        for port in Vec::from_iter(hca.profile.ethernet_ports()) {
            hca.ethernet(port)?.roce = Some(hca.profile.roce_version());
        }
        self.firmware.stage = Stage::Open;
        Ok(())
    }

    fn check_settings(&self, init: &InitHca) -> Result<()> {
        if (init.cqe_64() || init.eqe_64()) && !self.hca.profile.features.wide_entries {
            bail!(BAD_PARAMETER, "this card's profile has no 64-byte CQEs or EQEs");
        }
        require(
            !init.ipoib_checksum() || self.hca.profile.features.ipoib_checksum,
            "checksum offload",
        )?;
        if init.router() || init.managed_steering() {
            bail!(UNSUPPORTED, "the card neither routes nor steers flows");
        }
        ensure!(init.log_uar_page() == 0, UNSUPPORTED, "the card's UAR pages have 4 KiB");
        if !LOG_GROUP_ENTRY_BYTES.contains(&init.log_group_entry_bytes())
            || init.log_group_buckets() > init.log_groups()
        {
            bail!(
                BAD_PARAMETER,
                "a multicast entry has 64 to 4096 bytes, and the table no more buckets than entries"
            );
        }
        Ok(())
    }

    pub(super) fn query_hca(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let settings = self.hca.setup.settings.with_clock_mhz(self.hca.profile.identity.clock_mhz);
        self.output(command, &settings)
    }

    pub(super) fn close_hca(&mut self, command: &Hcr) -> Result<(), Refusal> {
        if command.opmod() > PANIC {
            return Err(unknown_opmod(command));
        }
        if let Some(alive) = self.live_objects().filter(|_| command.opmod() != PANIC) {
            self.tolerate(
                command,
                diagnosis!(ALIVE_AT_CLOSE, "the card still owns objects ({alive})"),
            );
        }
        self.stop_hca();
        Ok(())
    }

    /// How many objects of each kind the card owns, if any.
    pub(super) fn live_objects(&self) -> Option<String> {
        let hca = &self.hca;
        let alive = [
            (self.qps.engine.qps().len(), "QPs"),
            (hca.cqs.len(), "CQs"),
            (hca.srqs.len(), "SRQs"),
            (hca.eqs.by_number.len(), "EQs"),
            (hca.memory.live_mpts(0..hca.memory.keys.table.entries).count(), "MPTs"),
        ];
        crate::hca::list_counts(&alive)
    }

    pub(super) fn stop_hca(&mut self) {
        *self.qps = Qps::default();
        self.hca.close();
        self.firmware.stage = Stage::Running;
    }

    pub(super) fn place_special_qps(&mut self, command: &Hcr) -> Result<(), Refusal> {
        if command.opmod() != 0 {
            let diagnosis =
                diagnosis!(UNSUPPORTED, "the firmware cannot keep QP0 or QP1 for its agents");
            return Err(diagnosis.into());
        }
        let base = command.modifier();
        if base != 0 {
            self.hca.setup.qps.checked_address(base)?;
        }
        ensure!(
            base.is_multiple_of(SPECIAL_BLOCK),
            BAD_PARAMETER,
            "the special QPs must start at a multiple of {SPECIAL_BLOCK}"
        );
        self.hca.setup.special_qps = base;
        Ok(())
    }
}
