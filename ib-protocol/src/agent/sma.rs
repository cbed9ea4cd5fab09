//! The subnet management agent: which attribute, and for which port (IBA 14.2.5).

use super::{Agent, AgentEvent, Arrival};
use crate::mad::{Attribute, Mad, Method, NodeInfo, PortInfoExtended, Status};
use crate::{Guid, Time};

const LED_ON: u8 = 0x80;

impl Agent {
    /// NodeInfo, as it reads through one of the node's ports.
    pub fn node_info(&self, port: u8) -> NodeInfo {
        self.info.with_port_guid(self.port(self.end_port(port)).guid).with_local_port(port)
    }

    /// Replaces the system image GUID.
    pub fn set_system_guid(&mut self, guid: Guid) {
        self.info.set_system_guid(guid);
    }

    /// Replaces the node GUID.
    pub fn set_node_guid(&mut self, guid: Guid) {
        self.info.set_node_guid(guid);
    }

    /// Replaces a port's GUID, and so its first GID.
    pub fn set_port_guid(&mut self, port: u8, guid: Guid) {
        if std::mem::replace(&mut self.port_mut(port).guid, guid) != guid {
            self.emit(AgentEvent::GuidsChanged { port, block: 0, entries: 1 });
        }
    }

    /// Gives a port the capability mask that it started with.
    pub fn reset_capabilities(&mut self, port: u8, now: Time) {
        self.set_capabilities(port, self.port(port).first_capabilities, now);
    }

    pub(super) fn serve_subnet(
        &mut self,
        request: &Mad,
        arrival: Arrival,
        answer: &mut Mad,
        other: &mut dyn FnMut(&Mad, &mut Mad) -> Result<(), Status>,
    ) -> Result<(), Status> {
        let is_set = request.method() == Method::SET;
        let new = is_set.then(|| request.smp_data());
        let [modifier3, modifier2, modifier1, modifier0] = request.modifier().to_be_bytes();
        let high_half = u16::from_be_bytes([modifier3, modifier2]);
        let low_half = u16::from_be_bytes([modifier1, modifier0]);
        match request.attribute() {
            Attribute::NODE_DESCRIPTION | Attribute::NODE_INFO if is_set => {
                return Err(Status::UNSUPPORTED_ATTRIBUTE);
            }
            Attribute::NODE_DESCRIPTION => answer.set_data(&self.description),
            Attribute::NODE_INFO => answer.set_data(&self.node_info(arrival.port)),
            Attribute::PORT_INFO => {
                let port = self.named_port(modifier0, arrival)?;
                return self.serve_port_info(port, request, arrival, answer);
            }
            Attribute::EXTENDED_PORT_INFO => {
                let port = self.named_port(modifier0, arrival)?;
                answer.set_data(&self.extended_port_info(port, is_set.then(|| request.data()))?);
            }
            // Links have no error correction, so there is no mode to set.
            Attribute::PORT_INFO_EXTENDED if self.is_switch() => {
                self.named_port(modifier0, arrival)?;
                answer.set_data(&PortInfoExtended::default());
            }
            Attribute::GUID_INFO => {
                let port = self.end_port(arrival.port);
                answer.set_smp_data(self.guid_block(port, request.modifier(), new)?);
            }
            Attribute::PKEY_TABLE => {
                let port = self.switch_port(modifier2, arrival)?;
                answer.set_smp_data(self.pkey_block(port, low_half, new)?);
            }
            Attribute::SL_TO_VL_TABLE => {
                let (all_outputs, all_inputs) = (modifier2 & 1 != 0, modifier2 & 2 != 0);
                let input =
                    if self.is_switch() { self.switch_port(modifier1, arrival)? } else { 0 };
                let output = self.switch_port(modifier0, arrival)?;
                if let Some(table) = new.as_ref().and_then(|data| data.first_chunk()) {
                    let every = self.is_switch() && all_outputs;
                    for port in if every { 1..=self.port_count() } else { output..=output } {
                        let only = (self.is_switch() && !all_inputs).then_some(input);
                        self.set_sl_to_vl(port, only, *table);
                    }
                }
                let table = self.port(output).tables.sl_to_vl(input);
                answer.data_bytes_mut()[..table.len()].copy_from_slice(table);
            }
            Attribute::VL_ARBITRATION_TABLE => {
                let port = self.switch_port(modifier0, arrival)?;
                answer.set_smp_data(self.arbitration_block(port, high_half, new)?);
            }
            Attribute::LED_INFO => {
                self.led_on = new.map_or(self.led_on, |data| data[0] & LED_ON != 0);
                answer.data_bytes_mut()[0] = if self.led_on { LED_ON } else { 0 };
            }
            _ => return other(request, answer),
        }
        Ok(())
    }

    /// The port that a modifier names. On an end node, zero is the one that the SMP came through.
    pub(super) fn named_port(&self, number: u8, arrival: Arrival) -> Result<u8, Status> {
        match number {
            _ if self.has_port(number) => Ok(number),
            0 => Ok(arrival.port),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    /// The port for attributes whose modifier names one on switches only.
    fn switch_port(&self, number: u8, arrival: Arrival) -> Result<u8, Status> {
        if self.is_switch() { self.named_port(number, arrival) } else { Ok(arrival.port) }
    }
}
