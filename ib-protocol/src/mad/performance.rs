//! The port counters, and where each lies in its attribute (IBA 16.1.3.5, 16.1.4).

use super::{Attribute, Mad};
use crate::layout::{Span, bits};

crate::layout! {
    /// How every counter attribute starts.
    pub struct CounterSelect[20] {
        /// The BTH opcode to count, in the attributes that go by one.
        opcode: u8 = bytes(0, 1),
        port: u8 = bytes(1, 1),
        /// A bit for each counter that a Set clears.
        select: u16 = bytes(2, 2),
        /// Eight more bits, in PortCounters only.
        select2: u8 = bytes(18, 1),
    }

    /// How PortSamplesControl starts. The rest is zero, as no counter can be sampled.
    pub struct SamplesControl[4] {
        port: u8 = bytes(1, 1),
        /// One less than the symbol times in a tick of PortXmitWait.
        tick: u8 = bytes(2, 1),
    }
}

impl CounterSelect {
    /// The port number that stands for all of a switch's ports.
    pub(crate) const ALL_PORTS: u8 = 0xff;
    /// The opcode that stands for all.
    pub const ALL_OPCODES: u8 = 0xff;
}

macro_rules! counters {
    ($($attribute:ident { $($name:ident = $select:literal, $start:literal, $width:literal;)* })*) => {
        /// A counter of a port, by the name that `perfquery` prints. The `Extended` ones and the
        /// unicast and multicast ones are 64 bits wide.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[allow(missing_docs)]
        pub enum Counter {
            $($($name,)*)*
        }

        impl Counter {
            /// Every counter.
            pub const ALL: &[Self] = &[$($(Self::$name,)*)*];

            /// Its name.
            pub const fn name(self) -> &'static str {
                match self { $($(Self::$name => stringify!($name),)*)* }
            }

            /// The attribute that holds it.
            pub const fn attribute(self) -> Attribute {
                match self { $($(Self::$name)|* => Attribute::$attribute,)* }
            }

            /// Its bit in `select`, with `select2` as bits 16 to 23.
            pub(crate) const fn select_bit(self) -> u32 {
                match self { $($(Self::$name => 1 << $select,)*)* }
            }

            pub(crate) const fn span(self) -> Span {
                match self { $($(Self::$name => bits($start, $width),)*)* }
            }
        }
    };
}

counters! {
    PORT_COUNTERS {
        SymbolErrorCounter = 0, 32, 16;
        LinkErrorRecoveryCounter = 1, 48, 8;
        LinkDownedCounter = 2, 56, 8;
        PortRcvErrors = 3, 64, 16;
        PortRcvRemotePhysicalErrors = 4, 80, 16;
        PortRcvSwitchRelayErrors = 5, 96, 16;
        PortXmitDiscards = 6, 112, 16;
        PortXmitConstraintErrors = 7, 128, 8;
        PortRcvConstraintErrors = 8, 136, 8;
        LocalLinkIntegrityErrors = 9, 152, 4;
        ExcessiveBufferOverrunErrors = 10, 156, 4;
        VL15Dropped = 11, 176, 16;
        PortXmitData = 12, 192, 32;
        PortRcvData = 13, 224, 32;
        PortXmitPkts = 14, 256, 32;
        PortRcvPkts = 15, 288, 32;
        PortXmitWait = 16, 320, 32;
    }
    PORT_COUNTERS_EXTENDED {
        ExtendedPortXmitData = 0, 64, 64;
        ExtendedPortRcvData = 1, 128, 64;
        ExtendedPortXmitPkts = 2, 192, 64;
        ExtendedPortRcvPkts = 3, 256, 64;
        PortUnicastXmitPkts = 4, 320, 64;
        PortUnicastRcvPkts = 5, 384, 64;
        PortMulticastXmitPkts = 6, 448, 64;
        PortMulticastRcvPkts = 7, 512, 64;
    }
    PORT_RCV_ERROR_DETAILS {
        PortLocalPhysicalErrors = 0, 32, 16;
        PortMalformedPktErrors = 1, 48, 16;
        PortBufferOverrunErrors = 2, 64, 16;
        PortDLIDMappingErrors = 3, 80, 16;
        PortVLMappingErrors = 4, 96, 16;
        PortLoopingErrors = 5, 112, 16;
    }
    PORT_XMIT_DISCARD_DETAILS {
        PortInactiveDiscards = 0, 32, 16;
        PortNeighborMTUDiscards = 1, 48, 16;
        PortSwLifetimeLimitDiscards = 2, 64, 16;
        PortSwHOQLifetimeLimitDiscards = 3, 80, 16;
    }
    PORT_OP_RCV_COUNTERS {
        PortOpRcvPkts = 0, 32, 32;
        PortOpRcvData = 1, 64, 32;
    }
    PORT_FLOW_CTL_COUNTERS {
        PortXmitFlowPkts = 0, 32, 32;
        PortRcvFlowPkts = 1, 64, 32;
    }
    PORT_VL_OP_PACKETS {
        PortVLOpPackets0 = 0, 32, 16;
        PortVLOpPackets1 = 1, 48, 16;
        PortVLOpPackets2 = 2, 64, 16;
        PortVLOpPackets3 = 3, 80, 16;
        PortVLOpPackets4 = 4, 96, 16;
        PortVLOpPackets5 = 5, 112, 16;
        PortVLOpPackets6 = 6, 128, 16;
        PortVLOpPackets7 = 7, 144, 16;
        PortVLOpPackets8 = 8, 160, 16;
        PortVLOpPackets9 = 9, 176, 16;
        PortVLOpPackets10 = 10, 192, 16;
        PortVLOpPackets11 = 11, 208, 16;
        PortVLOpPackets12 = 12, 224, 16;
        PortVLOpPackets13 = 13, 240, 16;
        PortVLOpPackets14 = 14, 256, 16;
        PortVLOpPackets15 = 15, 272, 16;
    }
    PORT_VL_OP_DATA {
        PortVLOpData0 = 0, 32, 32;
        PortVLOpData1 = 1, 64, 32;
        PortVLOpData2 = 2, 96, 32;
        PortVLOpData3 = 3, 128, 32;
        PortVLOpData4 = 4, 160, 32;
        PortVLOpData5 = 5, 192, 32;
        PortVLOpData6 = 6, 224, 32;
        PortVLOpData7 = 7, 256, 32;
        PortVLOpData8 = 8, 288, 32;
        PortVLOpData9 = 9, 320, 32;
        PortVLOpData10 = 10, 352, 32;
        PortVLOpData11 = 11, 384, 32;
        PortVLOpData12 = 12, 416, 32;
        PortVLOpData13 = 13, 448, 32;
        PortVLOpData14 = 14, 480, 32;
        PortVLOpData15 = 15, 512, 32;
    }
    PORT_VL_XMIT_FLOW_CTL_UPDATE_ERRORS {
        PortVLXmitFlowCtlUpdateErrors0 = 0, 32, 2;
        PortVLXmitFlowCtlUpdateErrors1 = 1, 34, 2;
        PortVLXmitFlowCtlUpdateErrors2 = 2, 36, 2;
        PortVLXmitFlowCtlUpdateErrors3 = 3, 38, 2;
        PortVLXmitFlowCtlUpdateErrors4 = 4, 40, 2;
        PortVLXmitFlowCtlUpdateErrors5 = 5, 42, 2;
        PortVLXmitFlowCtlUpdateErrors6 = 6, 44, 2;
        PortVLXmitFlowCtlUpdateErrors7 = 7, 46, 2;
        PortVLXmitFlowCtlUpdateErrors8 = 8, 48, 2;
        PortVLXmitFlowCtlUpdateErrors9 = 9, 50, 2;
        PortVLXmitFlowCtlUpdateErrors10 = 10, 52, 2;
        PortVLXmitFlowCtlUpdateErrors11 = 11, 54, 2;
        PortVLXmitFlowCtlUpdateErrors12 = 12, 56, 2;
        PortVLXmitFlowCtlUpdateErrors13 = 13, 58, 2;
        PortVLXmitFlowCtlUpdateErrors14 = 14, 60, 2;
        PortVLXmitFlowCtlUpdateErrors15 = 15, 62, 2;
    }
    PORT_VL_XMIT_WAIT_COUNTERS {
        PortVLXmitWait0 = 0, 32, 16;
        PortVLXmitWait1 = 1, 48, 16;
        PortVLXmitWait2 = 2, 64, 16;
        PortVLXmitWait3 = 3, 80, 16;
        PortVLXmitWait4 = 4, 96, 16;
        PortVLXmitWait5 = 5, 112, 16;
        PortVLXmitWait6 = 6, 128, 16;
        PortVLXmitWait7 = 7, 144, 16;
        PortVLXmitWait8 = 8, 160, 16;
        PortVLXmitWait9 = 9, 176, 16;
        PortVLXmitWait10 = 10, 192, 16;
        PortVLXmitWait11 = 11, 208, 16;
        PortVLXmitWait12 = 12, 224, 16;
        PortVLXmitWait13 = 13, 240, 16;
        PortVLXmitWait14 = 14, 256, 16;
        PortVLXmitWait15 = 15, 272, 16;
    }
    PORT_RCV_CON_CTRL {
        PortPktRcvFECN = 0, 32, 32;
        PortPktRcvBECN = 1, 64, 32;
    }
    PORT_SL_RCV_FECN {
        PortSLRcvFECN0 = 0, 32, 32;
        PortSLRcvFECN1 = 1, 64, 32;
        PortSLRcvFECN2 = 2, 96, 32;
        PortSLRcvFECN3 = 3, 128, 32;
        PortSLRcvFECN4 = 4, 160, 32;
        PortSLRcvFECN5 = 5, 192, 32;
        PortSLRcvFECN6 = 6, 224, 32;
        PortSLRcvFECN7 = 7, 256, 32;
        PortSLRcvFECN8 = 8, 288, 32;
        PortSLRcvFECN9 = 9, 320, 32;
        PortSLRcvFECN10 = 10, 352, 32;
        PortSLRcvFECN11 = 11, 384, 32;
        PortSLRcvFECN12 = 12, 416, 32;
        PortSLRcvFECN13 = 13, 448, 32;
        PortSLRcvFECN14 = 14, 480, 32;
        PortSLRcvFECN15 = 15, 512, 32;
    }
    PORT_SL_RCV_BECN {
        PortSLRcvBECN0 = 0, 32, 32;
        PortSLRcvBECN1 = 1, 64, 32;
        PortSLRcvBECN2 = 2, 96, 32;
        PortSLRcvBECN3 = 3, 128, 32;
        PortSLRcvBECN4 = 4, 160, 32;
        PortSLRcvBECN5 = 5, 192, 32;
        PortSLRcvBECN6 = 6, 224, 32;
        PortSLRcvBECN7 = 7, 256, 32;
        PortSLRcvBECN8 = 8, 288, 32;
        PortSLRcvBECN9 = 9, 320, 32;
        PortSLRcvBECN10 = 10, 352, 32;
        PortSLRcvBECN11 = 11, 384, 32;
        PortSLRcvBECN12 = 12, 416, 32;
        PortSLRcvBECN13 = 13, 448, 32;
        PortSLRcvBECN14 = 14, 480, 32;
        PortSLRcvBECN15 = 15, 512, 32;
    }
    PORT_XMIT_CON_CTRL {
        PortXmitTimeCong = 0, 32, 32;
    }
    PORT_VL_XMIT_TIME_CONG {
        PortVLXmitTimeCong0 = 0, 32, 32;
        PortVLXmitTimeCong1 = 1, 64, 32;
        PortVLXmitTimeCong2 = 2, 96, 32;
        PortVLXmitTimeCong3 = 3, 128, 32;
        PortVLXmitTimeCong4 = 4, 160, 32;
        PortVLXmitTimeCong5 = 5, 192, 32;
        PortVLXmitTimeCong6 = 6, 224, 32;
        PortVLXmitTimeCong7 = 7, 256, 32;
        PortVLXmitTimeCong8 = 8, 288, 32;
        PortVLXmitTimeCong9 = 9, 320, 32;
        PortVLXmitTimeCong10 = 10, 352, 32;
        PortVLXmitTimeCong11 = 11, 384, 32;
        PortVLXmitTimeCong12 = 12, 416, 32;
        PortVLXmitTimeCong13 = 13, 448, 32;
        PortVLXmitTimeCong14 = 14, 480, 32;
    }
}

impl Counter {
    /// The counter of a lane or service level, given that of number 0.
    #[must_use]
    pub fn plus(self, number: u8) -> Self {
        Self::ALL[self as usize + usize::from(number)]
    }

    /// Whether only switches and nodes with no card have it.
    pub const fn is_optional(self) -> bool {
        self as usize >= Self::PortOpRcvPkts as usize
    }

    /// Whether it counts only the packets with the opcode that a request names.
    pub(crate) const fn goes_by_opcode(self) -> bool {
        matches!(
            self.attribute(),
            Attribute::PORT_OP_RCV_COUNTERS
                | Attribute::PORT_VL_OP_PACKETS
                | Attribute::PORT_VL_OP_DATA
        )
    }

    /// The value at which it stops.
    pub const fn limit(self) -> u64 {
        u64::MAX >> (64 - self.span().width)
    }

    /// Its value in an answer that holds [its attribute](Self::attribute).
    pub fn read(self, answer: &Mad) -> u64 {
        self.span().get(answer.data_bytes())
    }
}
