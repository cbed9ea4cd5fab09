//! The registers that ACCESS_REG and the gateway's mailbox reach.

use ib_protocol::diagnosis::Result;
use ib_protocol::layout::Layout;
use ib_protocol::link::{Speed, Speeds, Width, Widths};
use ib_protocol::{bail, ensure};

use crate::hca::work::segment;
use crate::mlx5::abi::port::{Lanes, Mtus, PortSwitch, Rates, Register};
use crate::mlx5::{Hca, PORT};

const INFINIBAND: u8 = 1;
const UP: u8 = 1;
const DOWN: u8 = 2;
const BIG_ENDIAN: u8 = 0x80;

fn width_bits(widths: impl Iterator<Item = Width>) -> u16 {
    widths.map(|width| 1 << width as u16).sum()
}

fn speed_bits(speeds: impl Iterator<Item = Speed>) -> u16 {
    speeds.map(|speed| 1 << speed as u16).sum()
}

/// A driver may ask for only the start of a register.
pub(super) fn store<L: Layout>(data: &mut [u8], value: &L) {
    data.iter_mut().zip(value.as_bytes()).for_each(|(byte, own)| *byte = *own);
}

impl Hca {
    /// `data` has 64 bytes at least. It is left as the register then reads.
    pub(in crate::mlx5) fn access_register(
        &mut self,
        register: Register,
        writes: bool,
        data: &mut [u8],
    ) -> Result<()> {
        use Register as Name;
        let is_ethernet = self.profile.has_ethernet();
        if matches!(
            register,
            Name::PTYS | Name::PMTU | Name::PVLC | Name::PAOS | Name::PFCC | Name::PPCNT
        ) {
            ensure!(data[1] == PORT, BAD_PARAMETER, "the card has no port {}", data[1]);
            // On Ethernet these two are the function's own.
            let is_own = is_ethernet && matches!(register, Name::PMTU | Name::PAOS);
            ensure!(
                !writes || !self.profile.is_vf || is_own,
                ACCESS_DENIED,
                "a virtual function cannot write {register}"
            );
        }
        if is_ethernet && self.access_ethernet(register, writes, data)? {
            return Ok(());
        }
        let (link, port) = (self.profile.link(), self.agent.port(PORT));
        match register {
            Register::PTYS => {
                self.access_rates(segment(data, 0), writes).map(|rates| store(data, &rates))?
            }
            Register::PAOS => {
                self.access_switch(segment(data, 0), writes).map(|it| store(data, &it))?
            }
            Register::PMTU | Register::PVLC if writes => {
                bail!(
                    BAD_PARAMETER,
                    "on InfiniBand, it is the subnet manager that sets {register}"
                );
            }
            Register::PMTU => {
                let [largest, active] = [link.mtu, port.active_mtu()].map(|mtu| 128 << mtu.code());
                store(
                    data,
                    &Mtus::default()
                        .with_port(PORT)
                        .with_largest(largest)
                        .with_enabled(largest)
                        .with_active(active),
                );
            }
            Register::PVLC => {
                let codes = [port.info().vl_cap(), port.info().operational_vls()];
                let [most, active] = codes.map(|code| (1 << code.clamp(1, 5) >> 1).min(15));
                store(
                    data,
                    &Lanes::default()
                        .with_port(PORT)
                        .with_most(most)
                        .with_enabled(most)
                        .with_active(active),
                );
            }
            Register::NODE_DESCRIPTION if writes => {
                self.agent.set_description(segment(data, 0), self.now)
            }
            Register::NODE_DESCRIPTION => store(data, self.agent.description()),
            Register::HOST_ENDIANNESS if writes => {
                self.setup.is_big_endian_host = data[0] & BIG_ENDIAN != 0
            }
            Register::HOST_ENDIANNESS => {
                data[0] = if self.setup.is_big_endian_host { BIG_ENDIAN } else { 0 }
            }
            _ => bail!(UNSUPPORTED, "the card has no register {register}"),
        }
        Ok(())
    }

    fn access_rates(&mut self, asked: Rates, writes: bool) -> Result<Rates> {
        ensure!(
            asked.protocols() == INFINIBAND,
            BAD_PARAMETER,
            "the port has only InfiniBand's rates"
        );
        let link = self.profile.link();
        let (widths, speeds) = (width_bits(link.widths.iter()), speed_bits(link.speeds.iter()));
        if writes {
            for (name, asked, possible) in [
                ("widths", asked.enabled_widths(), widths),
                ("speeds", asked.enabled_speeds(), speeds),
            ] {
                ensure!(
                    asked != 0 && asked & !possible == 0,
                    BAD_PARAMETER,
                    "the port has the {name} {possible:#x}, and the driver asks for {asked:#x}"
                );
            }
            let widths: Widths = link
                .widths
                .iter()
                .filter(|&it| asked.enabled_widths() >> it as u16 & 1 != 0)
                .collect();
            let speeds: Speeds = link
                .speeds
                .iter()
                .filter(|&it| asked.enabled_speeds() >> it as u16 & 1 != 0)
                .collect();
            self.agent.set_supported_rates(PORT, Some(widths), Some(speeds));
        }
        let port = self.agent.port(PORT);
        let (width, speed) =
            port.link().map_or((Width::X4, Speed::Sdr), |link| (link.width, link.speed));
        Ok(Rates::default()
            .with_port(PORT)
            .with_protocols(INFINIBAND)
            .with_widths(widths)
            .with_speeds(speeds)
            .with_enabled_widths(width_bits(Widths::from_bits(port.info().width_enabled()).iter()))
            .with_enabled_speeds(speed_bits(port.enabled_speeds().iter()))
            .with_width(1 << width as u16)
            .with_speed(1 << speed as u16))
    }

    fn access_switch(&mut self, asked: PortSwitch, writes: bool) -> Result<PortSwitch> {
        if writes && asked.changes() {
            ensure!(
                [UP, DOWN].contains(&asked.wanted()),
                BAD_PARAMETER,
                "a port has no state {}",
                asked.wanted()
            );
            self.set_open(PORT, asked.wanted() == UP);
        }
        let state = |is_up| if is_up { UP } else { DOWN };
        let (is_open, has_link) =
            (self.agent.offer(PORT).is_some(), self.agent.port(PORT).link().is_some());
        Ok(PortSwitch::default()
            .with_port(PORT)
            .with_wanted(state(is_open))
            .with_actual(state(has_link)))
    }
}
