//! Packets and MADs that are right or nearly so, for cards and switches alike.

use ib_protocol::Packet;
use ib_protocol::mad::{Attribute, Class, Mad, Method};
use ib_protocol::packet::{Bth, Grh, Lrh};

use crate::choices::Choices;

/// What the SM protects ports with, where it does.
pub(crate) const M_KEY: u64 = 0x6863_6173_696d_4d4b;
/// An SMP's header, up to the end of its directed LIDs.
pub(crate) const SMP_HEADER_BYTES: usize = 36;

/// A packet in parts, so that one can be spoiled under correct lengths and CRCs.
#[derive(Clone, Default)]
pub(crate) struct Draft {
    pub lrh: Lrh,
    pub grh: Option<Grh>,
    pub bth: Bth,
    /// At most 48 bytes of extended headers.
    pub headers: Vec<u8>,
    /// At most 4096 bytes.
    pub payload: Vec<u8>,
}

impl Draft {
    /// The parts of a UD packet.
    pub fn of(packet: &Packet) -> Self {
        let view = packet.parse().expect("a packet that was just built");
        let (headers, payload) = (view.deth.0.into(), view.payload.into());
        Self { lrh: view.lrh, grh: view.grh, bth: view.bth, headers, payload }
    }

    pub fn finish(&self) -> Packet {
        let mut writer = Packet::begin(self.lrh, self.grh, self.bth);
        writer.put(&self.headers).put(&self.payload);
        writer.finish()
    }

    pub fn spoiled(mut self, choose: &mut Choices) -> Packet {
        match choose.below(10) {
            0 | 1 => choose.spoil(&mut self.bth.0),
            2..=4 => choose.spoil(&mut self.headers),
            5 => choose.spoil(&mut self.lrh.0),
            6 => self.grh = Some(Grh(choose.spoiled(self.grh.unwrap_or_default().0))),
            7 => self.payload.resize(usize::from(choose.short()).min(4096), 0xee),
            8 => {
                self.headers.truncate(choose.below(28).into());
                self.payload.clear();
            }
            _ => {
                let mut bytes = self.finish().seal().to_vec();
                choose.spoil(&mut bytes);
                bytes.truncate(bytes.len() - usize::from(choose.below(8)));
                return Packet::from_wire(&bytes).unwrap_or_else(|_| self.finish());
            }
        }
        self.finish()
    }
}

/// A Get for a node's SMA or PMA, routed by LID.
pub(crate) fn agent_get(choose: &mut Choices) -> Mad {
    let any = Attribute(choose.short());
    if choose.one_in(5) {
        let attribute = choose.pick(&[
            Attribute::PORT_COUNTERS,
            Attribute::PORT_COUNTERS_EXTENDED,
            Attribute::PORT_RCV_ERROR_DETAILS,
            Attribute::PORT_XMIT_DISCARD_DETAILS,
            Attribute::CLASS_PORT_INFO,
            any,
        ]);
        let mut get = Mad::request(Class::PERFORMANCE, Method::GET, attribute, 0);
        let port = choose.pick(&[1, 2, 0, 3, 0xff]);
        get.data_bytes_mut()[..4].copy_from_slice(&[0, port, 0xff, 0xff]);
        return get;
    }
    let attribute = choose.pick(&[
        Attribute::PORT_INFO,
        Attribute::PORT_INFO,
        Attribute::PORT_INFO,
        Attribute::NODE_DESCRIPTION,
        Attribute::NODE_INFO,
        Attribute::SWITCH_INFO,
        Attribute::GUID_INFO,
        Attribute::PKEY_TABLE,
        Attribute::SL_TO_VL_TABLE,
        Attribute::VL_ARBITRATION_TABLE,
        Attribute::LINEAR_FORWARDING_TABLE,
        Attribute::MULTICAST_FORWARDING_TABLE,
        Attribute::SM_INFO,
        Attribute::LED_INFO,
        Attribute::EXTENDED_PORT_INFO,
        Attribute::NOTICE,
        any,
    ]);
    let modifiers = [0, 1, choose.number(), u32::from(choose.below(4)) << 16 | 1];
    Mad::request(Class::SUBNET, Method::GET, attribute, choose.pick(&modifiers)).with_m_key(M_KEY)
}

/// `get` made into a request that may change what `answer` showed.
pub(crate) fn agent_change(choose: &mut Choices, get: Mad, answer: Option<Mad>) -> Mad {
    let mut data = choose.spoiled(answer.unwrap_or(get).smp_data());
    if choose.one_in(8) {
        data.fill(choose.pick(&[0xff, 0, 1, 2, 3]));
    }
    let methods = [Method::SET, Method::SET, Method::SET, Method::GET, Method::TRAP_REPRESS];
    let mut request = get.with_method(choose.pick(&methods)).with_smp_data(data);
    if choose.one_in(6) {
        choose.spoil(&mut request.0[..SMP_HEADER_BYTES]);
    }
    request
}

/// The same SMP on a directed route.
pub(crate) fn directed(smp: Mad, path: &[u8]) -> Mad {
    let routed = Mad::directed(smp.method(), smp.attribute(), smp.modifier(), path);
    routed.with_m_key(smp.m_key()).with_smp_data(smp.smp_data())
}
