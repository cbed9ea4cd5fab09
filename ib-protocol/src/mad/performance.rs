//! The port counters, and where each lies in its attribute (IBA 16.1.3.5, 16.1.4).

use super::{Attribute, Mad};
use crate::layout::{Span, bits};

crate::layout! {
    /// How every counter attribute starts.
    pub struct CounterSelect[20] {
        port: u8 = bytes(1, 1),
        /// A bit for each counter that a Set clears.
        select: u16 = bytes(2, 2),
        /// Eight more bits, in PortCounters only.
        select2: u8 = bytes(18, 1),
    }
}

impl CounterSelect {
    /// The port number that stands for all of a switch's ports.
    pub(crate) const ALL_PORTS: u8 = 0xff;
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
}

impl Counter {
    /// The value at which it stops.
    pub const fn limit(self) -> u64 {
        u64::MAX >> (64 - self.span().width)
    }

    /// Its value in an answer that holds [its attribute](Self::attribute).
    pub fn read(self, answer: &Mad) -> u64 {
        self.span().get(answer.data_bytes())
    }
}
