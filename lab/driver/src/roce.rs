//! Ethernet ports: the addresses that the driver gives them, and paths between them.

use std::net::Ipv4Addr;

use device_model::mlx4::abi::ethernet::PortTable;
use device_model::{mlx4, mlx5};
use ib_protocol::Gid;
use ib_protocol::agent::Port;
use ib_protocol::ethernet::{Mac, RoceVersion};
use ib_protocol::link::LinkLayer;

use crate::{Command, Error, Host, Path, Qp, Result, by_family};

/// Port 1 of the first card has the address after this, as in a guest.
const FIRST_SUBNET: Ipv4Addr = Ipv4Addr::new(10, 11, 0, 0);
const LINK_LOCAL: [u8; 8] = [0xfe, 0x80, 0, 0, 0, 0, 0, 0];
/// It has room for every path MTU.
const JUMBO_MTU: u16 = 9000;
/// How both families number RoCE v2.
const VERSION_2: u8 = 2;

impl Path {
    /// The entry of the driver's GID table that has the port's IPv4 address for RoCE v1. Entry 0
    /// has it for the card's latest version, and entries 1 and 3 have the link-local address likewise.
    pub const ROCE_V1: u8 = 2;

    /// The same path, led to `peer`: to its LID, or to its MAC and its GID of the same index.
    pub fn leading_to(self, peer: &Port) -> Result<Self> {
        let Some(port) = peer.ethernet() else { return Ok(self.dlid(peer.lid())) };
        let entry =
            port.gid(self.gid_index).or(port.gid(0)).ok_or(Error::NoSuch("GID at the peer"))?;
        Ok(self.mac(port.mac).dgid(entry.gid))
    }
}

impl Host<'_> {
    pub(crate) fn is_ethernet(&self, port: u8) -> bool {
        self.lab.card(self.driver.card).profile().link_layer(port) == LinkLayer::Ethernet
    }

    /// Makes a QP of [`Service::FrameSender`](crate::Service::FrameSender) or its counterpart ready on a port.
    pub fn start_frames(&mut self, qp: Qp, port: u8) -> Result<()> {
        by_family!(self, frames::start(qp, port))
    }

    pub(crate) fn set_port_table(
        &mut self,
        port: u8,
        table: PortTable,
        entries: &[u8],
    ) -> Result<()> {
        let command = Command::new(
            mlx4::abi::command::Opcode::SET_PORT,
            u32::from(table.0) << 8 | u32::from(port),
        );
        self.command(command.opmod(1).mailbox(entries)).map(drop)
    }

    fn gid_table(&self, port: u8, Mac([a, b, c, d, e, f]): Mac) -> [(Gid, u8); 4] {
        let address = FIRST_SUBNET.to_bits() + (u32::from(port - 1) << 8) + self.driver.card.0 + 1;
        let ipv4 = Gid(Ipv4Addr::from_bits(address).to_ipv6_mapped().octets());
        let mut local = Gid::default();
        local.0.copy_from_slice([LINK_LOCAL, [a ^ 2, b, c, 0xff, 0xfe, d, e, f]].as_flattened());
        let has_v2 = self.lab.card(self.driver.card).profile().roce_version() == RoceVersion::V2;
        let latest = if has_v2 { VERSION_2 } else { 0 };
        [(ipv4, latest), (local, latest), (ipv4, 0), (local, 0)]
    }

    pub(crate) fn give_addresses(&mut self, port: u8) -> Result<()> {
        match self.driver.family {
            device_model::Family::Mlx4 => self.give_mlx4_addresses(port),
            device_model::Family::Mlx5 => self.give_mlx5_addresses(),
        }
    }

    fn give_mlx4_addresses(&mut self, port: u8) -> Result<()> {
        use mlx4::abi::command::Opcode;
        use mlx4::abi::ethernet::{FRAMING, MacEntry, PortGeneral, RoceAddress};
        let mac = self
            .query::<mlx4::abi::query::QueryPort>(Command::new(Opcode::QUERY_PORT, port.into()))?
            .mac();
        let gids = self.gid_table(port, mac);
        let entry = |(gid, version)| RoceAddress::default().with_gid(gid).with_version(version).0;
        let addresses = match gids[0].1 {
            VERSION_2 => (PortTable::ROCE_ADDRESSES, gids.map(entry).concat()),
            _ => (PortTable::GIDS, gids.map(|(gid, _)| gid.0).concat()),
        };
        let general = PortGeneral::default().with_change_mtu(true).with_mtu(JUMBO_MTU + FRAMING);
        let macs =
            (PortTable::MACS, MacEntry::default().with_is_valid(true).with_mac(mac).0.to_vec());
        let tables = [(PortTable::GENERAL, general.0.to_vec()), macs, addresses];
        tables.iter().try_for_each(|(table, entries)| self.set_port_table(port, *table, entries))
    }

    fn give_mlx5_addresses(&mut self) -> Result<()> {
        use mlx5::abi::command::{CONTEXT, HEAD, Opcode};
        use mlx5::abi::ethernet::{NEW_VPORT, NicVport, RoceAddress, VportChanges};
        use mlx5::abi::port::{Mtus, Register};
        let mtu =
            Mtus::default().with_port(1).with_enabled(JUMBO_MTU + mlx5::abi::ethernet::FRAMING);
        self.command(Command::new(Opcode::ACCESS_REG, Register::PMTU.0.into()).mailbox(&mtu.0))?;
        let query = Command::new(Opcode::QUERY_NIC_VPORT_CONTEXT, 0);
        let mac = crate::mlx5::command::query_at::<NicVport>(self, query, CONTEXT)?.mac();
        let changes =
            u32::from_be_bytes(VportChanges::default().with_roce(true).0.as_chunks().0[3]);
        let new = [&[0; NEW_VPORT - HEAD][..], &NicVport::default().with_roce(true).0].concat();
        self.command(
            Command::new(Opcode::MODIFY_NIC_VPORT_CONTEXT, 0).input(changes.into()).mailbox(&new),
        )?;
        (0..).zip(self.gid_table(1, mac)).try_for_each(|(index, (gid, version))| {
            let entry = RoceAddress::default().with_gid(gid).with_mac(mac).with_version(version);
            self.run_with(Opcode::SET_ROCE_ADDRESS, index << 16, &entry.0)
        })
    }
}
