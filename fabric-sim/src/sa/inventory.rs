//! The records that show what the SM has found and programmed.

use ib_protocol::mad::SmInfo;
use ib_protocol::mad::sa::{
    GuidInfoRecord, LinearTableRecord, LinkRecord, MulticastTableRecord, NodeRecord,
    PKeyTableRecord, PortInfoRecord, Record, SlToVlRecord, SmInfoRecord, SwitchInfoRecord,
    VlArbitrationRecord,
};
use ib_protocol::{Guid, Lid};

use super::query::{Query, Refusal, Table, refuse};
use crate::subnet::{OWN, PKEYS_PER_BLOCK, Station, lanes, pkey_block};

/// Each record's components, as widths in bits.
const NODE: &[usize] = &[16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512];
#[rustfmt::skip]
const PORT: &[usize] = &[
    16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4, 2, 3, 3, 4, 4, 4, 4, 4, 4, 8, 8,
    8, 4, 4, 3, 5, 4, 1, 1, 1, 1, 16, 16, 16, 8, 1, 2, 5, 3, 5, 4, 4, 16, 8, 24, 16, 4, 4, 3, 5,
];
const SWITCH: &[usize] = &[16, 16, 16, 16, 16, 16, 8, 8, 8, 5, 1, 2, 16, 16, 1, 1, 1, 1, 1];
const MANAGER: &[usize] = &[16, 16, 64, 64, 32, 4, 4];
const LINK: &[usize] = &[16, 8, 8, 16];
const SL_TO_VL: &[usize] = &[16, 8, 8, 32, 64];
const ARBITRATION: &[usize] = &[16, 8, 8];
const PKEYS: &[usize] = &[16, 16, 8];
const GUIDS: &[usize] = &[16, 8, 8, 32, 64, 64, 64, 64, 64, 64, 64, 64];
const LINEAR: &[usize] = &[16, 16];
const MULTICAST: &[usize] = &[16, 4, 3, 9];

/// The first component of all these records, which any of a port's LIDs matches.
const LID: u64 = 1;
const NODE_PORT_GUID: u64 = 1 << 8;
const PORT_CAPABILITIES: u64 = 1 << 7;
/// In a PortInfoRecord's modifier: a port matches if it has at least the capabilities asked for.
const ANY_MORE_CAPABILITIES: u32 = 1 << 31;

struct Search<'a> {
    query: &'a Query<'a>,
    table: Table,
    /// The station in hand.
    at: usize,
    station: &'a Station,
    own: SmInfo,
    /// The components that do not count at this station, or that are matched in another way.
    ignored: u64,
}

pub(super) fn find(query: &Query<'_>, own: SmInfo) -> Result<Table, Refusal> {
    let add = match query.mad.mad().attribute() {
        NodeRecord::ATTRIBUTE => Search::node,
        PortInfoRecord::ATTRIBUTE => Search::ports,
        SwitchInfoRecord::ATTRIBUTE => Search::switch,
        SmInfoRecord::ATTRIBUTE => Search::manager,
        LinkRecord::ATTRIBUTE => Search::links,
        SlToVlRecord::ATTRIBUTE => Search::sl_to_vl,
        VlArbitrationRecord::ATTRIBUTE => Search::arbitration,
        GuidInfoRecord::ATTRIBUTE => Search::guids,
        LinearTableRecord::ATTRIBUTE => Search::linear,
        MulticastTableRecord::ATTRIBUTE => Search::multicast,
        PKeyTableRecord::ATTRIBUTE if query.is_trusted() => Search::pkeys,
        PKeyTableRecord::ATTRIBUTE => {
            return refuse!("P_Key tables need the SM_Key");
        }
        _ => return refuse!(UNSUPPORTED_ATTRIBUTE, "the SA has no such records"),
    };
    let mut search = Search {
        query,
        table: Table::default(),
        at: OWN,
        station: query.requester,
        own,
        ignored: 0,
    };
    let (asked, subnet): (NodeRecord, _) = (query.mad.record(), query.subnet);
    let only = |found: Option<usize>| found.map_or(0..0, |at| at..at + 1);
    let stations = if query.has(LID) {
        only(subnet.with_lid(asked.lid()))
    } else if query.mad.mad().attribute() == NodeRecord::ATTRIBUTE && query.has(NODE_PORT_GUID) {
        only(subnet.with_guid(asked.info().port_guid()))
    } else {
        0..subnet.stations.len()
    };
    for at in stations {
        (search.at, search.station) = (at, &query.subnet.stations[at]);
        if query.requester.sees(search.station) {
            add(&mut search)?;
        }
    }
    Ok(search.table)
}

impl Search<'_> {
    /// Adds a record if it matches the request. `widths` has its components.
    fn offer(&mut self, record: &impl Record, widths: &[usize]) -> Result<(), Refusal> {
        let matches = self.query.matches(record, widths, LID | self.ignored);
        if matches { self.table.push(record) } else { Ok(()) }
    }

    fn lid(&self) -> Lid {
        self.station.lid
    }

    fn node(&mut self) -> Result<(), Refusal> {
        let record = NodeRecord::default().with_lid(self.lid()).with_info(self.station.node);
        self.offer(&record.with_text(self.station.description), NODE)
    }

    fn ports(&mut self) -> Result<(), Refusal> {
        let query = self.query;
        let asked = query.mad.record::<PortInfoRecord>().info().capabilities();
        let at_least =
            query.has(PORT_CAPABILITIES) && query.mad.mad().modifier() & ANY_MORE_CAPABILITIES != 0;
        self.ignored = PortInfoRecord::OPTIONS | if at_least { PORT_CAPABILITIES } else { 0 };
        for (number, port) in self.station.numbered_ports() {
            let info = port.info.with_m_key(if query.is_trusted() { port.info.m_key() } else { 0 });
            let record =
                PortInfoRecord::default().with_lid(self.lid()).with_port(number).with_info(info);
            if !at_least || info.capabilities() & asked == asked {
                self.offer(&record, PORT)?;
            }
        }
        Ok(())
    }

    fn switch(&mut self) -> Result<(), Refusal> {
        let record =
            SwitchInfoRecord::default().with_lid(self.lid()).with_info(self.station.switch);
        if self.station.is_switch() { self.offer(&record, SWITCH) } else { Ok(()) }
    }

    fn manager(&mut self) -> Result<(), Refusal> {
        let info = self.station.sm.or((self.at == OWN).then_some(self.own));
        let record = SmInfoRecord::default().with_lid(self.lid());
        info.map_or(Ok(()), |info| self.offer(&record.with_info(info.with_sm_key(0)), MANAGER))
    }

    fn links(&mut self) -> Result<(), Refusal> {
        let query = self.query;
        let asked = query.subnet.with_lid(query.mad.record::<LinkRecord>().to_lid());
        self.ignored = LinkRecord::TO_LID;
        for (number, port) in self.station.numbered_ports() {
            let Some(peer) = port.peer else { continue };
            let far = &query.subnet.stations[peer.station];
            if (!query.has(LinkRecord::TO_LID) || asked == Some(peer.station))
                && query.requester.sees(far)
            {
                let record = LinkRecord::default().with_from_lid(self.lid()).with_from_port(number);
                self.offer(&record.with_to_lid(far.lid).with_to_port(peer.port), LINK)?;
            }
        }
        Ok(())
    }

    /// An end node's LID names its port, so the port numbers in a request do not count there.
    fn ignore_at_end_nodes(&mut self, components: u64) {
        self.ignored = if self.station.is_switch() { 0 } else { components };
    }

    /// As in OpenSM, each port has records, which are zero where the SM has written nothing.
    fn sl_to_vl(&mut self) -> Result<(), Refusal> {
        let station = self.station;
        self.ignore_at_end_nodes(SlToVlRecord::INPUT_PORT | SlToVlRecord::OUTPUT_PORT);
        let last = if station.is_switch() { station.node.ports() } else { 0 };
        for (output, port) in (0..=last).zip(&station.ports) {
            let record = SlToVlRecord::default()
                .with_lid(self.lid())
                .with_output_port(output)
                .with_table(lanes::sl_to_vl(port.lanes));
            for input in 0..=last {
                self.offer(&record.with_input_port(input), SL_TO_VL)?;
            }
        }
        Ok(())
    }

    fn arbitration(&mut self) -> Result<(), Refusal> {
        self.ignore_at_end_nodes(VlArbitrationRecord::PORT);
        for (number, port) in self.station.numbered_ports() {
            let record = VlArbitrationRecord::default().with_lid(self.lid()).with_port(number);
            for block in 1..=4 {
                let table =
                    lanes::arbitration(port.lanes, block, self.query.subnet.arbitration.as_ref());
                self.offer(&record.with_block(block).with_table(table), ARBITRATION)?;
            }
        }
        Ok(())
    }

    fn pkeys(&mut self) -> Result<(), Refusal> {
        let station = self.station;
        for (number, port) in station.numbered_ports().filter(|(_, port)| !port.pkeys.is_empty()) {
            let room = match number == station.end_number() {
                true => station.node.partition_cap(),
                false => station.switch.enforcement_cap(),
            };
            let record = PKeyTableRecord::default().with_lid(self.lid()).with_port(number);
            for block in 0..room.div_ceil(PKEYS_PER_BLOCK) {
                let table = pkey_block(&port.pkeys, block);
                self.offer(&record.with_block(block).with_table(table), PKEYS)?;
            }
        }
        Ok(())
    }

    /// The SM gives no alias GUIDs, so all but the first entry are empty.
    fn guids(&mut self) -> Result<(), Refusal> {
        for block in 0..self.station.end_port().info.guid_cap().div_ceil(8) {
            let guid = if block == 0 { self.station.guid() } else { Guid(0) };
            let record = GuidInfoRecord::default().with_lid(self.lid()).with_block(block);
            self.offer(&record.with_first_guid(guid), GUIDS)?;
        }
        Ok(())
    }

    fn linear(&mut self) -> Result<(), Refusal> {
        for (block, &table) in (0..).zip(self.query.subnet.tables[self.at].linear_blocks()) {
            let record = LinearTableRecord::default().with_lid(self.lid()).with_block(block);
            self.offer(&record.with_table(table), LINEAR)?;
        }
        Ok(())
    }

    fn multicast(&mut self) -> Result<(), Refusal> {
        let tables = &self.query.subnet.tables[self.at];
        let record = MulticastTableRecord::default().with_lid(self.lid());
        for block in tables.multicast_blocks() {
            let record = record.with_block(block.block).with_position(block.position);
            self.offer(&record.with_table(tables.multicast_block(block)), MULTICAST)?;
        }
        Ok(())
    }
}
