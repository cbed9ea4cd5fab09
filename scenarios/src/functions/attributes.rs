//! The management attributes that scripts know by name.

use ib_protocol::layout::bytes;
use ib_protocol::mad::sa::{self, Record};
use ib_protocol::mad::{Attribute, Class, CounterSelect, NodeInfo, PortInfo, SmInfo, SwitchInfo};

use crate::value::Fields;

pub(crate) struct Known {
    pub name: &'static str,
    pub class: Class,
    pub number: Attribute,
    pub fields: Fields,
}

fn description() -> Fields {
    Fields::one("description", bytes(0, 64))
}

pub(crate) fn mad_attributes() -> Vec<Known> {
    let smp = |name, number, fields| Known { name, class: Class::SUBNET, number, fields };
    let table = |name, number| smp(name, number, Fields::default());
    let counters = |name, number| Known {
        name,
        class: Class::PERFORMANCE,
        number,
        fields: Fields::of::<CounterSelect>(),
    };
    vec![
        smp("NodeDescription", Attribute::NODE_DESCRIPTION, description()),
        smp("NodeInfo", Attribute::NODE_INFO, Fields::of::<NodeInfo>()),
        smp("SwitchInfo", Attribute::SWITCH_INFO, Fields::of::<SwitchInfo>()),
        smp("PortInfo", Attribute::PORT_INFO, Fields::of::<PortInfo>()),
        smp("SMInfo", Attribute::SM_INFO, Fields::of::<SmInfo>()),
        table("GUIDInfo", Attribute::GUID_INFO),
        table("PKeyTable", Attribute::PKEY_TABLE),
        table("SLtoVLTable", Attribute::SL_TO_VL_TABLE),
        table("VLArbitrationTable", Attribute::VL_ARBITRATION_TABLE),
        table("LinearForwardingTable", Attribute::LINEAR_FORWARDING_TABLE),
        table("MulticastForwardingTable", Attribute::MULTICAST_FORWARDING_TABLE),
        counters("PortCounters", Attribute::PORT_COUNTERS),
        counters("PortCountersExtended", Attribute::PORT_COUNTERS_EXTENDED),
    ]
}

fn record<R: Record>(name: &'static str) -> Known {
    Known { name, class: Class::ADMINISTRATION, number: R::ATTRIBUTE, fields: Fields::of::<R>() }
}

impl Known {
    fn nesting(self, name: &str, inner: Fields) -> Self {
        Self { fields: self.fields.nesting(name, inner), ..self }
    }
}

pub(crate) fn sa_records() -> Vec<Known> {
    vec![
        record::<sa::NodeRecord>("NodeRecord")
            .nesting("info", Fields::of::<NodeInfo>())
            .nesting("text", description()),
        record::<sa::PortInfoRecord>("PortInfoRecord")
            .nesting("lid", Fields::one("end_port_lid", bytes(0, 2)))
            .nesting("info", Fields::of::<PortInfo>()),
        record::<sa::SwitchInfoRecord>("SwitchInfoRecord")
            .nesting("info", Fields::of::<SwitchInfo>()),
        record::<sa::SmInfoRecord>("SMInfoRecord").nesting("info", Fields::of::<SmInfo>()),
        record::<sa::LinkRecord>("LinkRecord"),
        record::<sa::PathRecord>("PathRecord"),
        record::<sa::McMemberRecord>("MCMemberRecord"),
        record::<sa::ServiceRecord>("ServiceRecord"),
        record::<sa::InformInfo>("InformInfo"),
    ]
}
