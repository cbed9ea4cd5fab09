//! Packets and MADs into the switches, the SM and the SA.

pub(crate) mod queries;
pub(crate) mod subnet;

use std::sync::LazyLock;
use std::time::Duration;

use fabric_sim::topology::{Builder, Cable, Node, NodeKind};
use fabric_sim::{FabricOptions, Partitions, PortId, Routing, Topology};
use ib_protocol::mad::sa::{NodeRecord, RmppType, SaMad};
use ib_protocol::mad::{
    Address, Attribute, Capabilities, Class, Mad, Method, Notice, SmInfo, SmState, Status,
    TrapNumber,
};
use ib_protocol::{Gid, Guid, Lid, PKey, Qpn};
use subnet::{Fate, Subnet};

use crate::Reached;
use crate::choices::{Choices, steps};
use crate::packets::{Draft, M_KEY, SMP_HEADER_BYTES, agent_change, agent_get, directed};

const PARTITIONS: &str =
    "Default=0x7fff, ipoib : ALL=full ; b=0x10, ipoib : ALL_CAS=limited, SELF=full ;";
const SWITCH_PORTS: u8 = 6;
const MINUTE: Duration = Duration::from_secs(60);

/// Three switches in a ring with one cable doubled, and four CAs.
static RING: LazyLock<Topology> = LazyLock::new(|| {
    let mut builder = Builder::default();
    let mut add = |kind, number: u64, ports| {
        let node = Node::new(kind, Guid(number << 8), format!("n{number}"), ports);
        builder.add_node(node).expect("a new GUID")
    };
    let [a, b, c] = [1, 2, 3].map(|number| add(NodeKind::Switch, number, SWITCH_PORTS));
    let [h, i, j, k] = [4, 5, 6, 7].map(|number| add(NodeKind::Ca, number, 1).port(1));
    let ring = [(a.port(1), b.port(2)), (b.port(1), c.port(2)), (c.port(1), a.port(2))];
    let hosts = [(a.port(3), h), (b.port(3), i), (b.port(4), j), (c.port(3), k)];
    for (one, other) in ring.into_iter().chain(hosts).chain([(a.port(5), b.port(5))]) {
        builder.add_cable(Cable::new(one, other)).expect("two free ports");
    }
    builder.finish().expect("a valid topology")
});

pub(crate) fn run(input: &[u8]) -> Reached {
    let (mut scene, steps) = steps(input);
    let mut attack = Attack::new(&mut scene);
    // Those who only ask the SA cannot take the subnet down.
    let only_clients = scene.one_in(3);
    for mut choose in steps {
        let pause = choose.pick(&[0, 0, 0, 0, 0, 0, 1, 300, 2500, 20_000]);
        let from = choose.pick(&attack.programs);
        match choose.below(if only_clients { 12 } else { 32 }) {
            0..=8 => attack.ask_sa(&mut choose, from),
            9..=11 => attack.answer(&mut choose),
            12..=21 => attack.manage(&mut choose, from),
            22 | 23 => attack.send_trap(&mut choose, from),
            24 | 25 => attack.play_sm(&mut choose, from),
            26..=29 => attack.send_packet(&mut choose),
            _ => attack.disturb(&mut choose),
        }
        attack.subnet.wait(Duration::from_millis(pause));
    }
    if !only_clients {
        attack.power_cycle();
    }
    attack.subnet.wait(MINUTE);
    attack.subnet.check_up(&RING);
    attack.check_sa();
    attack.subnet.reached
}

struct Attack {
    subnet: Subnet,
    /// The ports that programs send from: all end ports but the card's.
    programs: Vec<PortId>,
    pulled: Vec<Cable>,
}

impl Attack {
    fn new(choose: &mut Choices) -> Self {
        let mut options = FabricOptions::default();
        options.lmc = choose.pick(&[None, Some(1), Some(3)]);
        options.routing = choose.pick(Routing::ALL);
        options.m_key = choose.pick(&[0, M_KEY]);
        options.sm_at = choose.one_in(4).then(|| RING.nodes_of(NodeKind::Ca).nth(1)).flatten();
        if choose.any() {
            options.partitions = Partitions::parse(PARTITIONS.as_bytes()).ok();
        }
        let mut subnet = Subnet::new(&RING, options).expect("valid options");
        subnet.plug_card(&RING);
        let ports = RING.iter().filter_map(|(node, _)| subnet.fabric.management_port(node).ok());
        let programs: Vec<_> = ports.collect();
        for &port in &programs {
            subnet.fabric.listen(port, true).expect("an end port");
        }
        subnet.settle();
        Self { subnet, programs, pulled: Vec::new() }
    }

    fn port(&self, port: PortId) -> &ib_protocol::agent::Port {
        self.subnet.fabric.agent(port.node).expect("a node with no card").port(port.port)
    }

    fn addresses(&self, port: PortId) -> (Lid, Gid) {
        (self.port(port).lid(), self.port(port).gid(0).unwrap_or_default())
    }

    /// The LID of a port, or any other.
    fn lid(&self, choose: &mut Choices) -> Lid {
        let lid = self.port(choose.pick(&self.programs)).lid();
        choose.mostly(lid, |choose| Lid(choose.short()))
    }

    /// Sends a MAD, and returns the last one that this brings to a program.
    fn send(&mut self, from: PortId, mad: &Mad, to: Address) -> Option<Mad> {
        let subnet = &mut self.subnet;
        let earlier = std::mem::take(&mut subnet.mads);
        subnet.fabric.send_mad(from, mad, to, subnet.now).expect("an end port");
        subnet.settle();
        let answer = subnet.mads.front().map(|&(_, answer, _)| answer);
        subnet.mads.extend(earlier);
        answer
    }

    fn ask_sa(&mut self, choose: &mut Choices, from: PortId) {
        let other = self.addresses(choose.pick(&self.programs));
        let mut to = Address::gmp(Lid(0), self.port(from).sm_lid());
        to.pkey = PKey(choose.mostly(0xffff, Choices::short));
        let request = queries::request(choose, self.addresses(from), other);
        if self.send(from, &request, to).is_some_and(|answer| answer.status() == Status::OK) {
            self.subnet.reached.insert("sa-answered");
        }
    }

    /// Answers a MAD that has come: a table's segment, a report, or an SM's question.
    fn answer(&mut self, choose: &mut Choices) {
        let Some(&(at, mad, from)) = self.subnet.mads.get(choose.pick(&[0, 0, 1, 2, 5])) else {
            return;
        };
        let segment = SaMad(mad.0);
        let mut answer = if mad.class() == Class::ADMINISTRATION && segment.rmpp_active() {
            let kind = choose.mostly(RmppType::ACK, |choose| RmppType(choose.below(6)));
            let number = choose.mostly(segment.segment(), Choices::number);
            let ack = segment.with_rmpp_type(kind).with_rmpp_first(false).with_rmpp_last(false);
            let ack =
                ack.with_segment(number).with_window_last(number.wrapping_add(choose.number()));
            ack.mad().with_method(Method::GET_TABLE)
        } else if mad.attribute() == Attribute::SM_INFO && mad.class().is_subnet() {
            let answer = mad.answer(Status::OK).with_data(&self.sm_info(choose, at));
            answer.with_returning(mad.class() == Class::SUBNET_DIRECTED)
        } else {
            mad.answer(Status::OK)
        };
        if choose.one_in(6) {
            // Not its class, or a client could reach the SMAs.
            choose.spoil(&mut answer.0[2..]);
        }
        self.send(at, &answer, from.reversed());
    }

    /// Reads an attribute of any node, and writes it back changed.
    fn manage(&mut self, choose: &mut Choices, from: PortId) {
        let mut get = agent_get(choose);
        let mut to = match get.class() {
            Class::SUBNET => Address::smp(Lid(0), self.lid(choose)),
            _ => Address::gmp(Lid(0), self.lid(choose)),
        };
        if get.class() == Class::SUBNET && choose.any() {
            let hops = choose.pick(&[1, 2, 2, 3, 0, 63]);
            let ports = [choose.below(4).max(1), choose.below(SWITCH_PORTS + 2), choose.below(6)];
            let path: Vec<_> = ports.into_iter().cycle().take(hops).collect();
            get = directed(get, &path);
            if choose.one_in(6) {
                get = get.with_dr_slid(self.lid(choose)).with_dr_dlid(self.lid(choose));
            } else {
                to = Address::DIRECTED;
            }
        }
        let answer = self.send(from, &get, to);
        self.send(from, &agent_change(choose, get, answer), to);
    }

    fn send_trap(&mut self, choose: &mut Choices, from: PortId) {
        let number = TrapNumber(choose.pick(&[128, 144, 256, 257, 258, 259, 64, 145]));
        let notice = Notice::generic(number).with_issuer_lid(self.lid(choose));
        let notice = notice.with_lid(self.lid(choose));
        let notice = Notice(choose.spoiled(notice.0));
        let trap = Mad::request(Class::SUBNET, Method::TRAP, Attribute::NOTICE, 0);
        self.send(from, &trap.with_data(&notice), Address::smp(Lid(0), self.port(from).sm_lid()));
    }

    fn sm_info(&self, choose: &mut Choices, port: PortId) -> SmInfo {
        let state = choose.pick(&[SmState::MASTER, SmState::STANDBY, SmState::DISCOVERING]);
        let info = SmInfo::default().with_guid(self.port(port).guid()).with_sm_key(1);
        info.with_state(state).with_priority(choose.below(3))
    }

    /// Claims to be another SM.
    fn play_sm(&mut self, choose: &mut Choices, from: PortId) {
        if choose.any() {
            // The built-in SM's own port refuses.
            let _ = self.subnet.fabric.set_is_sm(from, !choose.one_in(4), self.subnet.now);
            self.subnet.settle();
            return self.answer(choose);
        }
        let set =
            Mad::request(Class::SUBNET, Method::SET, Attribute::SM_INFO, choose.below(7).into());
        let set = set.with_m_key(M_KEY).with_data(&self.sm_info(choose, from));
        self.send(from, &set, Address::smp(Lid(0), self.port(from).sm_lid()));
    }

    /// Sends from the card, which no kernel checks.
    fn send_packet(&mut self, choose: &mut Choices) {
        let group = Lid(Lid::FIRST_MULTICAST.0 + u16::from(choose.below(4)));
        let (any, get) = (self.lid(choose), agent_get(choose));
        let Some(card) = &self.subnet.card else { return };
        let (own, node) = (card.agent.port(1).lid(), card.port.node);
        let packet = match choose.below(4) {
            0 => {
                let path = [1, choose.below(SWITCH_PORTS + 2), choose.below(4)];
                let mut smp = directed(get, &path[..=choose.index(3)]).with_hop_pointer(1);
                choose.spoil(&mut smp.0[..SMP_HEADER_BYTES]);
                smp.to_packet(&Address::DIRECTED)
            }
            1 => get.to_packet(&Address::smp(own, choose.pick(&[any, any, group]))),
            _ => {
                let mut to = Address::gmp(own, choose.pick(&[any, group]));
                to.dest_qp = choose.pick(&[Qpn::GSI, Qpn::MULTICAST, Qpn(0x40)]);
                (to.sl, to.pkey) =
                    (choose.below(16), PKey(choose.pick(&[0xffff, 0x10, 0x8020, 0])));
                get.with_class(choose.pick(&[get.class(), Class::PING, Class::CONNECTION]))
                    .to_packet(&to)
            }
        };
        let packet = if choose.one_in(3) { Draft::of(&packet).spoiled(choose) } else { packet };
        self.subnet.fabric.send(node, 1, packet, self.subnet.now);
    }

    /// Pulls or plugs a cable, and has the card spoil some of its next answers to the SM.
    fn disturb(&mut self, choose: &mut Choices) {
        let Subnet { fabric, card: Some(card), now, .. } = &mut self.subnet else { return };
        let end = choose.pick(RING.cables()).ends[0];
        let end = choose.pick(&[card.port, end]);
        card.fates.clear();
        for _ in 0..choose.below(3) {
            card.fates.extend(vec![Fate::Sent; choose.below(6).into()]);
            let spoiled = Fate::Spoiled([choose.edit(), choose.edit()]);
            let harm = choose.mostly(spoiled, |_| Fate::Lost);
            card.fates.extend(vec![harm; choose.pick(&[1, 1, 4, 40])]);
        }
        if choose.one_in(8) {
            card.agent.set_capabilities(1, Capabilities::IS_SM, *now);
        }
        self.pulled.extend(fabric.unplug(end, *now));
        for cable in self.pulled.drain(..choose.pick(&[9, 9, 0, 1]).min(self.pulled.len())) {
            fabric.plug(cable, *now).expect("the cable's own ports");
        }
    }

    /// Restarts every node, and the SM.
    fn power_cycle(&mut self) {
        let Subnet { fabric, now, .. } = &mut self.subnet;
        let sm = fabric.sm_port().expect("the SM has not been stopped");
        fabric.stop_sm(*now);
        for cable in self.pulled.drain(..) {
            fabric.plug(cable, *now).expect("the cable's own ports");
        }
        for port in &self.programs {
            fabric.power_cycle(port.node, RING.node(port.node), *now).expect("a node with no card");
        }
        fabric.start_sm(sm.node, *now).expect("the SM's own node");
        self.subnet.plug_card(&RING);
    }

    fn check_sa(&mut self) {
        let from = self.programs[1];
        let node = NodeRecord::default().with_lid(self.port(from).lid());
        let get = SaMad::request(Method::GET, &node, NodeRecord::LID).mad();
        let answer = self.send(from, &get, Address::gmp(Lid(0), self.port(from).sm_lid()));
        let found = answer.map(|answer| SaMad(answer.0).record::<NodeRecord>().info().port_guid());
        assert_eq!(found, Some(self.port(from).guid()), "the SA does not know a port");
    }
}
