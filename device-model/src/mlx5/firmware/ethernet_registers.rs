//! The registers of an Ethernet port.

use ib_protocol::diagnosis::Result;
use ib_protocol::ethernet::{Cast, Counters, EthernetPort, PRIORITIES, Pause, PortEvent};
use ib_protocol::layout::Layout;
use ib_protocol::link::{Link, Speed, Speeds, Width, Widths};
use ib_protocol::{bail, ensure};

use super::registers::store;
use crate::hca::work::segment;
use crate::mlx5::abi::ethernet::FRAMING;
use crate::mlx5::abi::port::{CounterGroup, FlowControl, Mtus, PortCapabilities, Rates, Register};
use crate::mlx5::{Hca, PORT};

const ETHERNET: u8 = 4;

/// A link mode, with its bit among the earlier modes if it has one, and among the extended ones.
struct Mode(Width, Speed, Option<u8>, u8);

/// From the slowest: 10, 25, 40, 50, 100, 100 and 200 Gb/s.
const MODES: [Mode; 7] = [
    Mode(Width::X1, Speed::Fdr, Some(12), 4),
    Mode(Width::X1, Speed::Edr, Some(27), 6),
    Mode(Width::X4, Speed::Fdr, Some(6), 5),
    Mode(Width::X1, Speed::Hdr, None, 8),
    Mode(Width::X4, Speed::Edr, Some(20), 9),
    Mode(Width::X2, Speed::Hdr, None, 10),
    Mode(Width::X4, Speed::Hdr, None, 12),
];

/// The counters of one of PPCNT's groups, in their order.
fn group(counters: &Counters, select: CounterGroup) -> Option<Vec<u64>> {
    use Cast::{Broadcast, Multicast, Unicast};
    use PortEvent as Event;
    let (rx, tx, pauses) = (&counters.received, &counters.sent, counters.all_pauses());
    let [rx_of, tx_of] = [rx, tx].map(|traffic| move |cast| traffic.of_cast(cast).frames);
    let (received, sent, of) = (rx.total(), tx.total(), |event| counters.of(event));
    let priority = usize::from(select.priority()) % PRIORITIES;
    Some(match select.group() {
        // IEEE 802.3.
        0 => [
            &[sent.frames, received.frames, of(Event::BadFcs), 0, sent.bytes, received.bytes][..],
            &[
                tx_of(Multicast),
                tx_of(Broadcast),
                rx_of(Multicast),
                rx_of(Broadcast),
                0,
                0,
                of(Event::TooLong),
                0,
            ],
            &[pauses.sent, pauses.received, 0, pauses.received, pauses.sent],
        ]
        .concat(),
        // RFC 2863.
        1 => [
            &[received.bytes, rx_of(Unicast), of(Event::ReceiveDiscard), of(Event::BadFcs), 0][..],
            &[sent.bytes, tx_of(Unicast), of(Event::SendDiscard), 0],
            &[rx_of(Multicast), rx_of(Broadcast), tx_of(Multicast), tx_of(Broadcast)],
        ]
        .concat(),
        // RFC 2819.
        2 => [
            &[
                of(Event::ReceiveDiscard),
                received.bytes,
                received.frames,
                rx_of(Broadcast),
                rx_of(Multicast),
            ][..],
            &[of(Event::BadFcs), 0, of(Event::TooLong), 0, 0, 0],
            &rx.by_size,
        ]
        .concat(),
        5 => [&[0; 7][..], &[of(Event::BadIcrc)]].concat(),
        0x10 => {
            let (rx, tx, own) =
                (rx.of_priority(priority), tx.of_priority(priority), counters.pauses[priority]);
            let pauses = [own.received, own.received_nanos / 1000, own.sent, own.sent_nanos / 1000];
            [&[rx.bytes, 0, 0, 0, rx.frames, tx.bytes, 0, 0, 0, tx.frames][..], &pauses].concat()
        }
        // The physical layer's. Its count of lost links has only 4 bytes.
        0x12 => [&[0; 24][..], &[of(Event::LinkDown) << 32]].concat(),
        _ => return None,
    })
}

impl Hca {
    /// As [`Self::access_register`], and says whether it knows the register.
    pub(super) fn access_ethernet(
        &mut self,
        register: Register,
        writes: bool,
        data: &mut [u8],
    ) -> Result<bool> {
        let extended = self.has_extended_modes();
        let port = self.ethernet(PORT)?;
        match register {
            Register::PTYS => {
                self.access_modes(segment(data, 0), writes).map(|it| store(data, &it))?
            }
            Register::PMTU => {
                let (asked, largest) =
                    (segment::<Mtus>(data, 0).enabled(), EthernetPort::MAX_MTU + FRAMING);
                if writes {
                    ensure!(
                        (FRAMING..=largest).contains(&asked),
                        BAD_PARAMETER,
                        "the port cannot have an MTU of {asked}"
                    );
                    port.mtu = asked - FRAMING;
                }
                let mtus = Mtus::default().with_port(PORT).with_largest(largest);
                store(data, &mtus.with_enabled(port.mtu + FRAMING).with_active(port.mtu + FRAMING));
            }
            Register::PFCC => {
                let (asked, sends, obeys) =
                    (segment::<FlowControl>(data, 0), &mut port.sends_pause, &mut port.obeys_pause);
                let change = |pause: &mut Pause, global: bool, priorities: u8, mask: u8| {
                    // The two kinds exclude each other.
                    let kept = if global { 0 } else { pause.priorities & !mask };
                    *pause = Pause { global, priorities: kept | priorities & mask };
                };
                if writes {
                    change(sends, asked.sends_global(), asked.sends(), asked.send_mask());
                    change(obeys, asked.obeys_global(), asked.obeys(), asked.obey_mask());
                }
                let now = FlowControl::default()
                    .with_port(PORT)
                    .with_sends_global(sends.global)
                    .with_sends(sends.priorities);
                store(data, &now.with_obeys_global(obeys.global).with_obeys(obeys.priorities));
            }
            Register::PPCNT => {
                let select: CounterGroup = segment(data, 0);
                let Some(counters) = group(&port.counters, select) else {
                    bail!(UNSUPPORTED, "the card has no group {:#x} of counters", select.group());
                };
                let places = data[CounterGroup::SIZE..].as_chunks_mut().0.iter_mut();
                places.zip(counters).for_each(|(place, counter)| *place = counter.to_be_bytes());
            }
            Register::PCAM => {
                let caps = PortCapabilities::default().with_counters(true).with_icrc_counter(true);
                store(data, &caps.with_extended_modes(extended));
            }
            // Its status of zero says that the card knows no reason why a link is down.
            Register::PDDR => data[4..].fill(0),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn has_extended_modes(&self) -> bool {
        self.profile.speed() >= Speed::Hdr
    }

    fn access_modes(&mut self, asked: Rates, writes: bool) -> Result<Rates> {
        ensure!(asked.protocols() == ETHERNET, BAD_PARAMETER, "the port has only Ethernet's rates");
        let (extended, offer) = (self.has_extended_modes(), self.profile.link());
        let bit =
            |mode: &Mode| if extended { Some(mode.3) } else { mode.2 }.map_or(0, |bit| 1 << bit);
        let modes = MODES.iter().filter(|mode| {
            offer.widths.contains(mode.0) && mode.1 <= self.profile.speed().max(Speed::Fdr)
        });
        let all: u32 = modes.clone().map(bit).sum();
        let link = self.agent.port(PORT).link();
        let runs =
            |mode: &&Mode, link: Link| (mode.0, mode.1) == (link.width, link.speed.max(Speed::Fdr));
        let active =
            modes.clone().filter(|mode| link.is_some_and(|link| runs(mode, link))).map(bit).sum();
        if writes {
            let wanted =
                if extended { asked.enabled_extended_modes() } else { asked.enabled_modes() };
            let Some(&Mode(width, speed, ..)) = modes.clone().rfind(|mode| wanted & bit(mode) != 0)
            else {
                bail!(
                    BAD_PARAMETER,
                    "the port has the link modes {all:#x}, and the driver asks for {wanted:#x}"
                );
            };
            let (widths, speeds) = (
                Widths::up_to(width).intersection(offer.widths),
                Speeds::up_to(speed).intersection(offer.speeds),
            );
            (self.setup.link_modes, self.setup.is_forced) = (Some(wanted & all), asked.is_forced());
            self.agent.set_supported_rates(PORT, Some(widths), Some(speeds));
        }
        let (rates, enabled) = (
            Rates::default()
                .with_port(PORT)
                .with_protocols(ETHERNET)
                .with_can_be_forced(true)
                .with_is_forced(self.setup.is_forced),
            self.setup.link_modes.unwrap_or(all),
        );
        Ok(match extended {
            true => rates
                .with_extended_modes(all)
                .with_enabled_extended_modes(enabled)
                .with_extended_mode(active),
            false => rates.with_modes(all).with_enabled_modes(enabled).with_mode(active),
        })
    }
}
