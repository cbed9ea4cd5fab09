//! The performance management agent (IBA 16.1).

use super::{Agent, Arrival};
use crate::mad::{
    Attribute, ClassPortInfo, Counter, CounterSelect, Mad, Method, SamplesControl, Status,
};

const ALL_PORT_SELECT: u16 = 1 << 8;
const EXTENDED_WIDTH: u16 = 1 << 9;
const XMIT_WAIT: u16 = 1 << 12;

impl Agent {
    pub(super) fn serve_performance(
        &mut self,
        request: &Mad,
        arrival: Arrival,
        answer: &mut Mad,
    ) -> Result<(), Status> {
        let attribute = request.attribute();
        answer.data_bytes_mut().fill(0);
        if attribute == Attribute::CLASS_PORT_INFO {
            let all_ports = if self.is_switch() { ALL_PORT_SELECT } else { 0 };
            let info = ClassPortInfo::default()
                .with_base_version(1)
                .with_class_version(1)
                .with_capabilities(EXTENDED_WIDTH | XMIT_WAIT | all_ports)
                .with_response_time(18);
            answer.set_data(&info);
            return Ok(());
        }
        if attribute == Attribute::PORT_SAMPLES_CONTROL && request.method() == Method::GET {
            let asked = request.data::<SamplesControl>().port();
            let port = self.named_port(asked, arrival)?;
            let tick = self.port(port).tick_symbols() - 1;
            answer.set_data(&SamplesControl::default().with_port(asked).with_tick(tick));
            return Ok(());
        }
        let has_optional = self.has_optional_counters;
        let is_asked =
            |it: &&Counter| it.attribute() == attribute && (has_optional || !it.is_optional());
        let mut counters = Counter::ALL.iter().filter(is_asked).peekable();
        let goes_by_opcode = counters.peek().ok_or(Status::UNSUPPORTED_ATTRIBUTE)?.goes_by_opcode();

        let asked: CounterSelect = request.data();
        let mut echo = CounterSelect::default().with_port(asked.port()).with_select(asked.select());
        if attribute == Attribute::PORT_COUNTERS {
            echo.set_select2(asked.select2());
        } else if goes_by_opcode {
            echo.set_opcode(asked.opcode());
        }
        answer.set_data(&echo);
        let ports = match asked.port() {
            CounterSelect::ALL_PORTS if self.is_switch() => 1..=self.port_count(),
            port => self.named_port(port, arrival).map(|port| port..=port)?,
        };
        let selected = u32::from(echo.select()) | u32::from(echo.select2()) << 16;
        for &counter in counters {
            let mut sum = 0u64;
            for number in ports.clone() {
                let counters = &mut self.port_mut(number).counters;
                if request.method() == Method::SET && selected & counter.select_bit() != 0 {
                    counters.set(counter, echo.opcode(), 0);
                }
                sum = sum.saturating_add(counters.get(counter, echo.opcode()));
            }
            counter.span().set(answer.data_bytes_mut(), sum.min(counter.limit()));
        }
        Ok(())
    }
}
