//! For programs on the host, which run at a switch's port 0 or at a port of a node with no card.

use ib_protocol::Time;
use ib_protocol::mad::{Address, Mad};

use super::{Fabric, FabricError};
use crate::intercept::Arrival;
use crate::{NodeId, PortId};

impl Fabric {
    /// The port that a program at `node` uses by default: port 0, or the first with a cable.
    pub fn management_port(&self, node: NodeId) -> Result<PortId, FabricError> {
        let agent = self.light_agent(node)?;
        let cabled = |&port: &u8| self.network.node(node).socket(port).peer.is_some();
        Ok(node.port(agent.end_port((1..=agent.port_count()).find(cabled).unwrap_or(1))))
    }

    /// Starts or stops giving out, as [`Output::Mad`](crate::Output::Mad), the MADs that reach a port.
    pub fn listen(&mut self, port: PortId, listen: bool) -> Result<(), FabricError> {
        self.check_end_port(port)?;
        if listen {
            self.listeners.insert(port);
        } else {
            self.listeners.remove(&port);
        }
        Ok(())
    }

    /// Gives back an [`Output::Mad`](crate::Output::Mad) that no program wants. The node treats it as it would with
    /// nobody listening.
    pub fn decline(
        &mut self,
        port: PortId,
        mad: &Mad,
        from: Address,
        now: Time,
    ) -> Result<(), FabricError> {
        self.check_end_port(port)?;
        self.network.serve_unclaimed(&Arrival { at: port, mad: *mad, from }, now);
        Ok(())
    }

    /// Sends a MAD, as a program hands it to its kernel: a directed one with its hop pointer not
    /// yet moved. A source LID of zero stands for the port's own.
    ///
    /// Transaction IDs whose upper half is 0x6863_6173 belong to the built-in SM.
    pub fn send_mad(
        &mut self,
        port: PortId,
        mad: &Mad,
        to: Address,
        now: Time,
    ) -> Result<(), FabricError> {
        self.check_end_port(port)?;
        self.power_on(now);
        self.network.send_mad(port, &mut { *mad }, &to, now);
        Ok(())
    }

    /// Sets or clears IsSM in a port's capability mask, as opening `/dev/infiniband/issm0` does.
    /// Two SMs cannot share a port.
    pub fn set_is_sm(&mut self, port: PortId, is_sm: bool, now: Time) -> Result<(), FabricError> {
        self.check_end_port(port)?;
        if self.sm_port() == Some(port) {
            return Err(FabricError::HasSm { name: self.network.node(port.node).name() });
        }
        self.show_is_sm(port, is_sm, now);
        Ok(())
    }
}
