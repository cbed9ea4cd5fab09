//! The traps that reach the SM.

use ib_protocol::diagnosis::Object;
use ib_protocol::mad::{Address, Mad, Notice, Status, TrapNumber};
use ib_protocol::{Diagnosis, Time};

use super::SubnetManager;
use crate::codes;
use crate::subnet::Outgoing;

impl SubnetManager {
    pub(super) fn take_trap(&mut self, trap: &Mad, from: &Address, now: Time) {
        let repress = trap.answer(Status::OK).with_m_key(self.options.m_key);
        self.outgoing.push_back(Outgoing::Answer(repress, *from));
        let notice: Notice = trap.data();
        let issuer = self.subnet.station_with_lid(from.slid);
        match notice.trap() {
            _ if !notice.is_generic() => {}
            TrapNumber::LINK_STATE_CHANGED => self.sweep_wanted = true,
            TrapNumber::LOCAL_CHANGE => {
                self.changed.extend(issuer.map(|issuer| issuer.guid()));
                self.sweep_wanted = true;
            }
            _ => {}
        }
        let Some(issuer) = issuer else { return };
        let (name, node, trap) = (issuer.name(), issuer.node.node_guid(), notice.trap().0);
        if let Some(trouble) = link_trouble(&notice) {
            let port = notice.port();
            let mut say = |code, message| {
                let diagnosis = Diagnosis::new(code, message).about_port(node, port);
                self.outgoing.push_back(Outgoing::Diagnosis(diagnosis));
            };
            say(codes::LINK_TRAP, format!("{name} sent trap {trap}: port {port} {trouble}"));
            if self.health.count((issuer.guid(), port), now) {
                let message = format!(
                    "{name} keeps sending traps about port {port}, so routes avoid its link where they can"
                );
                say(codes::LINK_AVOIDED, message);
                self.sweep_wanted = true;
            }
            // OpenSM reports these to no subscriber.
            return;
        }
        if let Some(offence) = offence(&notice) {
            let message = format!("{name} sent trap {trap}: LID {} {offence}", notice.lid());
            let diagnosis = Diagnosis::new(codes::SECURITY_TRAP, message).about(Object::Node(node));
            self.outgoing.push_back(Outgoing::Diagnosis(diagnosis));
        }
        self.sa.report(&self.subnet, notice, issuer.gid(), now);
    }
}

fn link_trouble(notice: &Notice) -> Option<&'static str> {
    match notice.trap() {
        _ if !notice.is_generic() => None,
        TrapNumber::LINK_INTEGRITY => Some("has reached its threshold of physical errors"),
        TrapNumber::BUFFER_OVERRUN => Some("has reached its threshold of buffer overruns"),
        TrapNumber::FLOW_CONTROL_WATCHDOG => Some("has had no flow control update in time"),
        _ => None,
    }
}

fn offence(notice: &Notice) -> Option<String> {
    let to = notice.dlid();
    Some(match notice.trap() {
        _ if !notice.is_generic() => return None,
        TrapNumber::BAD_M_KEY => {
            format!("gave a wrong M_Key in a {} of {}", notice.method(), notice.attribute())
        }
        TrapNumber::BAD_P_KEY => format!("sent P_Key {:#06x} to LID {to}", notice.key()),
        TrapNumber::BAD_Q_KEY => {
            format!(
                "sent Q_Key {:#x} to QP {} at LID {to}",
                notice.key(),
                notice.dest_qp().in_full()
            )
        }
        TrapNumber::BAD_P_KEY_AT_SWITCH => {
            let (pkey, port) = (notice.switch_pkey(), notice.enforcing_port());
            format!("sent P_Key {pkey} to LID {to}, which port {port} stopped")
        }
        _ => return None,
    })
}
