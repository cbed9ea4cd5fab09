//! The commands on ports and their management agents.

use ib_protocol::agent::Arrival;
use ib_protocol::diagnosis::Result;
use ib_protocol::mad::{Mad, Method, NodeDescription};
use ib_protocol::{diagnosis, fail};

use super::{Executor, Outcome};
use crate::mlx4::abi::command::{Opcode, Status, opmod};
use crate::mlx4::abi::mailbox::{MadModifier, SENSED_INFINIBAND};
use crate::mlx4::abi::query::QueryPort;
use crate::mlx4::abi::register::Hcr;
use crate::profile::log2;
use crate::refusal::Refusal;

/// Linux asks for 128 MACs and VLANs even on an InfiniBand port, and warns at fewer.
const LOG_ETHERNET_TABLES: u8 = 7;
/// With it, Linux allows an interface an MTU of 9,900.
const ETHERNET_MTU: u16 = 10_000;

impl Executor<'_> {
    pub(super) fn checked_port(&self, number: u32) -> Result<u8> {
        let port = u8::try_from(number).ok().filter(|&port| self.hca.agent.has_port(port));
        port.ok_or_else(|| diagnosis!(BAD_PARAMETER, "the card has no port {number}"))
    }

    pub(super) fn query_port(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let port = self.hca.agent.port(self.checked_port(command.modifier())?);
        let (link, limits) = (self.hca.profile.link(), &self.hca.profile.limits);
        let answer = QueryPort::default()
            .with_infiniband(true)
            .with_link_up(port.link().is_some())
            .with_mtu(link.mtu.code())
            .with_speeds(link.speeds.base_bits())
            .with_widths(link.widths.bits())
            .with_vls(link.vls)
            .with_log_gids(log2(limits.gids))
            .with_log_pkeys(log2(limits.pkeys))
            .with_log_macs(LOG_ETHERNET_TABLES)
            .with_log_vlans(LOG_ETHERNET_TABLES);
        let Some(ethernet) = port.ethernet() else { return self.output(command, &answer) };
        let speed = match port.link().map(|link| link.data_mbps()) {
            Some(10_000) => 0x01,
            Some(20_000) => 0x08,
            Some(40_000) => 0x40,
            _ => 0x0f,
        };
        let answer = answer.with_infiniband(false).with_ethernet(true).with_prefers_ethernet(true);
        self.output(
            command,
            &answer
                .with_mac(ethernet.mac)
                .with_ethernet_mtu(ETHERNET_MTU)
                .with_ethernet_speed(speed),
        )
    }

    pub(super) fn sense_port(&mut self, command: &Hcr) -> Outcome {
        let port = self.hca.agent.port(self.checked_port(command.modifier())?);
        Ok(port.link().map_or(0, |_| SENSED_INFINIBAND + u64::from(port.ethernet().is_some())))
    }

    /// INIT_PORT and CLOSE_PORT.
    pub(super) fn switch_port(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let port = self.checked_port(command.modifier())?;
        self.hca.set_open(port, command.opcode() == Opcode::INIT_PORT);
        Ok(())
    }

    pub(super) fn set_node(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let description: NodeDescription = self.input(command)?;
        self.hca.agent.set_description(description, self.hca.now);
        Ok(())
    }

    pub(super) fn answer_mad(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let modifier = MadModifier(command.modifier().to_be_bytes());
        let (port, request): (_, Mad) =
            (self.checked_port(modifier.port().into())?, self.input(command)?);
        let arrival =
            Arrival::new(port, modifier.slid(), command.opmod() & opmod::MAD_SKIP_M_KEY == 0);
        match self.hca.agent.handle(&request, arrival, self.hca.now) {
            Some(answer) => self.output(command, &answer),
            None if request.method() == Method::TRAP_REPRESS => self.output(command, &request),
            None => fail!(
                Status::BAD_PACKET,
                PACKET_DROPPED,
                "a MAD gets no answer: its M_Key is wrong, or it is no request"
            ),
        }
    }
}
