//! The commands that set an Ethernet port up.

use ib_protocol::diagnosis::Result;
use ib_protocol::ethernet::{EthernetPort, GidEntry, Pause, ROCE_PORT, RoceVersion};
use ib_protocol::layout::Layout;
use ib_protocol::{Gid, ensure};

use super::{Executor, unknown, unknown_opmod};
use crate::mlx4::abi::ethernet::{
    ConfigDev, DefaultEntry, FRAMING, MacEntry, PortGeneral, PortTable, RoceAddress, TABLE_ENTRIES,
    VlanEntry,
};
use crate::mlx4::abi::mailbox::{GroupEntry, GroupMember};
use crate::mlx4::abi::register::Hcr;
use crate::mlx4::memory::BusAddr;
use crate::refusal::{Refusal, require};

/// A table, without the empty entries at its end.
fn trimmed<T>(entries: impl Iterator<Item = Option<T>>) -> Vec<Option<T>> {
    let mut entries = Vec::from_iter(entries);
    entries.truncate(entries.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
    entries
}

fn gid_entry(gid: Gid, version: RoceVersion) -> Option<GidEntry> {
    (gid != Gid::default()).then_some(GidEntry { gid, version, mac: None, vlan: None })
}

impl Executor<'_> {
    /// The port in the low byte of a modifier.
    pub(super) fn ethernet_port(&mut self, modifier: u32) -> Result<u8, Refusal> {
        let port = self.checked_port(modifier & 0xff)?;
        Ok(self.hca.ethernet(port).map(|_| port)?)
    }

    /// `count` entries of `N` bytes, from `skip` bytes into the input.
    fn entries<const N: usize>(
        &self,
        command: &Hcr,
        skip: usize,
        count: usize,
    ) -> Result<impl Iterator<Item = [u8; N]> + use<N>> {
        let mut entries = vec![[0; N]; count];
        self.hca
            .memory
            .bus
            .read(BusAddr(command.input()).plus(skip as u64), entries.as_flattened_mut())?;
        Ok(entries.into_iter())
    }

    pub(super) fn set_ethernet_port(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let port = self.ethernet_port(command.modifier())?;
        match PortTable(command.modifier().to_le_bytes()[1]) {
            PortTable::GENERAL => self.set_general(port, &self.input(command)?)?,
            PortTable::RECEIVE_QPS => {
                self.hca.setup.steering.port_mut(port).receive_qps = Some(self.input(command)?)
            }
            PortTable::MACS => {
                let entries = self.entries(command, 0, TABLE_ENTRIES)?.map(MacEntry);
                let macs = trimmed(entries.map(|entry| entry.is_valid().then(|| entry.mac())));
                self.hca.ethernet(port)?.macs = macs.iter().flatten().copied().collect();
                self.hca.setup.steering.port_mut(port).macs = macs;
            }
            PortTable::VLANS => {
                let entries = self.entries(command, 0, TABLE_ENTRIES)?.map(VlanEntry);
                self.hca.setup.steering.port_mut(port).vlans =
                    trimmed(entries.map(|it| it.is_valid().then(|| it.vlan())));
            }
            PortTable::GIDS => {
                let entries = self.entries(command, 0, TABLE_ENTRIES)?;
                self.hca.ethernet(port)?.gids =
                    trimmed(entries.map(|gid| gid_entry(Gid(gid), RoceVersion::V1)));
            }
            PortTable::ROCE_ADDRESSES => {
                require(self.hca.profile.features.roce_v2, "RoCE v2")?;
                let version = |it: RoceAddress| {
                    if it.version() == 0 { RoceVersion::V1 } else { RoceVersion::V2 }
                };
                let entries = self.entries(command, 0, TABLE_ENTRIES)?.map(RoceAddress);
                self.hca.ethernet(port)?.gids =
                    trimmed(entries.map(|it| gid_entry(it.gid(), version(it))));
            }
            other => return Err(unknown(format_args!("table {other} of a port"))),
        }
        Ok(())
    }

    fn set_general(&mut self, port: u8, new: &PortGeneral) -> Result<()> {
        require(!new.change_roce() || self.hca.profile.features.roce_v2, "RoCE v2")?;
        let port = self.hca.ethernet(port)?;
        if new.change_mtu() {
            ensure!(
                new.mtu() >= FRAMING,
                BAD_PARAMETER,
                "the port cannot have an MTU of {}",
                new.mtu()
            );
            port.mtu = (new.mtu() - FRAMING).min(EthernetPort::MAX_MTU);
        }
        if new.change_sending() {
            port.sends_pause = Pause { global: new.sends_global(), priorities: new.sends() };
        }
        if new.change_obeying() {
            port.obeys_pause = Pause { global: new.obeys_global(), priorities: new.obeys() };
        }
        Ok(())
    }

    pub(super) fn filter_vlans(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let port = self.ethernet_port(command.modifier())?;
        self.hca.setup.steering.port_mut(port).vlan_filter =
            self.entries(command, 0, 1)?.next().map(Box::new);
        Ok(())
    }

    pub(super) fn set_promiscuous(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let which = DefaultEntry(command.modifier().to_be_bytes());
        let (port, entry): (_, GroupEntry) =
            (self.ethernet_port(which.port().into())?, self.input(command)?);
        let (count, most) = (entry.members(), self.hca.setup.groups.max_members());
        ensure!(count <= most, BAD_PARAMETER, "the entry has {count} members, and room for {most}");
        let members = self.entries(command, GroupEntry::SIZE, count as usize)?.map(GroupMember);
        let members = members.map(|it| transport::GroupMember {
            qpn: it.qpn(),
            blocks_loopback: it.block_loopback(),
        });
        self.hca.setup.steering.port_mut(port).promiscuous[usize::from(which.is_unicast())] =
            members.collect();
        Ok(())
    }

    pub(super) fn configure_device(&mut self, command: &Hcr) -> Result<(), Refusal> {
        if command.opmod() != 0 || !self.hca.profile.features.roce_v2 {
            return Err(unknown_opmod(command));
        }
        let new: ConfigDev = self.input(command)?;
        ensure!(
            (new.fields(), new.roce_port()) == (ConfigDev::ROCE_PORT, ROCE_PORT),
            UNSUPPORTED,
            "only the UDP port of RoCE v2 can be set, and only to {ROCE_PORT}"
        );
        Ok(())
    }
}
