//! The commands on the port and its management agents.

use ib_protocol::agent::Arrival;
use ib_protocol::mad::{Mad, Method};
use ib_protocol::{Lid, bail, ensure, fail};

use super::{Executor, Outcome, done, reply};
use crate::mlx5::PORT;
use crate::mlx5::abi::command::{CONTEXT, HEAD, Opcode, Status, opmod};
use crate::mlx5::abi::port::{PortSelect, Register, VirtualPort, WHOLE_TABLE};
use crate::refusal::Refusal;

const IS_SM: u32 = 1 << 1;
/// The bits for connection management, SNMP, device management and vendors' classes.
const SERVICES: u32 = 0b1_1011 << 16;

impl Executor<'_> {
    /// A function with one port may leave its number out.
    fn selected(&self) -> Result<PortSelect, Refusal> {
        let select: PortSelect = self.read(0)?;
        ensure!(!select.is_another(), UNSUPPORTED, "the card has no other function to ask about");
        ensure!(select.port() <= PORT, BAD_PARAMETER, "the card has no port {}", select.port());
        Ok(select)
    }

    /// The bits of the capability mask that the driver may change.
    fn drivers_capabilities(&self) -> u32 {
        SERVICES | if self.hca.profile.is_vf { 0 } else { IS_SM }
    }

    pub(super) fn query_port(&mut self) -> Outcome {
        self.selected()?;
        let agent = &self.hca.agent;
        let (node, info) = (agent.node_info(PORT), agent.port(PORT).info());
        let context = VirtualPort::default()
            .with_has_smi(!self.hca.profile.is_vf)
            .with_physical_state(info.physical_state().0)
            .with_port_state(info.state())
            .with_state(info.state())
            .with_system_guid(node.system_guid())
            .with_port_guid(node.port_guid())
            .with_node_guid(node.node_guid())
            .with_capabilities(info.capabilities())
            .with_changing(self.drivers_capabilities())
            .with_capabilities2(info.capabilities2().into())
            .with_lid(agent.shown_lid(PORT))
            .with_lmc(info.lmc())
            .with_subnet_timeout(info.subnet_timeout())
            .with_sm_lid(info.sm_lid())
            .with_sm_sl(info.sm_sl())
            .with_qkey_violations(info.q_key_violations())
            .with_pkey_violations(info.p_key_violations());
        reply(CONTEXT, &context.0)
    }

    pub(super) fn modify_port(&mut self) -> Outcome {
        let (_, new): (_, VirtualPort) = (self.selected()?, self.read(CONTEXT)?);
        let changing = new.changing();
        if new.fields() != 0 || changing & !self.drivers_capabilities() != 0 {
            bail!(
                UNSUPPORTED,
                "a driver can change only the bits {:#x} of its port's capability mask",
                self.drivers_capabilities()
            );
        }
        let kept = self.hca.agent.port(PORT).info().capabilities() & !changing;
        self.hca.agent.set_capabilities(PORT, kept | new.capabilities() & changing, self.hca.now);
        done()
    }

    /// One entry of the GID or P_Key table, or all of them.
    pub(super) fn query_table(&mut self) -> Outcome {
        let (index, port) = (self.selected()?.index(), self.hca.agent.port(PORT));
        let (limits, is_gid) =
            (&self.hca.profile.limits, self.opcode() == Opcode::QUERY_HCA_VPORT_GID);
        let entries = u16::from(if is_gid { limits.gids } else { limits.pkeys });
        let range = match index {
            WHOLE_TABLE => 0..entries,
            _ if index < entries => index..index + 1,
            _ => bail!(BAD_PARAMETER, "the table has {entries} entries, and no entry {index}"),
        };
        let mut output = vec![0; HEAD];
        for index in range.clone().map(usize::from) {
            if is_gid {
                let unset = ib_protocol::Gid::new(port.info().gid_prefix(), ib_protocol::Guid(0));
                output.extend(port.gid(index).unwrap_or(unset).0);
            } else {
                output.extend(u32::from(port.pkey(index).0).to_be_bytes());
            }
        }
        if is_gid {
            output[12..14].copy_from_slice(&(range.end - range.start).to_be_bytes());
        }
        Ok(output)
    }

    pub(super) fn answer_mad(&mut self) -> Outcome {
        let (header, request): (_, Mad) = (self.header(), self.read(CONTEXT)?);
        let port = header.low() & 0xff;
        ensure!(port == PORT.into(), BAD_PARAMETER, "the card has no port {port}");
        if self.hca.profile.is_vf && request.class().is_subnet() {
            bail!(ACCESS_DENIED, "a virtual function has no subnet management interface");
        }
        let arrival =
            Arrival::new(PORT, Lid(header.high()), header.opmod() & opmod::MAD_SKIP_M_KEY == 0);
        match self.hca.agent.handle(&request, arrival, self.hca.now) {
            Some(answer) => reply(CONTEXT, &answer.0),
            None if request.method() == Method::TRAP_REPRESS => reply(CONTEXT, &request.0),
            None => fail!(
                Status::BAD_PACKET,
                PACKET_DROPPED,
                "a MAD gets no answer: its M_Key is wrong, or it is no request"
            ),
        }
    }

    pub(super) fn access_register(&mut self) -> Outcome {
        let header = self.header();
        if header.opmod() > opmod::READ {
            return Err(self.unknown_opmod());
        }
        // No register is longer, and a driver may give only the start of one.
        let mut data = [0; 0x100];
        data.iter_mut().zip(&self.input[HEAD..]).for_each(|(byte, given)| *byte = *given);
        self.hca.access_register(
            Register(header.low()),
            header.opmod() == opmod::WRITE,
            &mut data,
        )?;
        reply(HEAD, &data)
    }
}
