//! Whole packets on timed links: a card's, and multicast.

use fabric_sim::Output;
use fabric_sim::intercept::Activity;
use ib_protocol::mad::sa::McMemberRecord;
use ib_protocol::packet::{Bth, Lrh, Operation, Transport};
use ib_protocol::{PKey, Packet, Psn};

use super::*;

/// A star whose first host is a card.
fn with_card(set: impl FnOnce(&mut FabricOptions)) -> Bench {
    let mut bench = timed(generate("star:3"), set);
    bench.attach(bench.hosts[0], true);
    bench.settle();
    bench.sync();
    bench
}

fn packet(dlid: Lid, psn: u32) -> Packet {
    let bth = Bth::default().with_transport(Transport::RC).with_operation(Operation::SEND_MIDDLE);
    let bth = bth.with_pkey(PKey::DEFAULT).with_psn(Psn(psn));
    let mut writer = Packet::begin(Lrh::default().with_dlid(dlid), None, bth);
    writer.put(&[0; 4096]);
    writer.finish()
}

impl Bench {
    fn sync(&mut self) {
        let agent = &mut self.card.as_mut().unwrap().agent;
        self.fabric.sync_card(self.hosts[0].node, agent, self.now);
    }

    /// Keeps the card's lane 0 fed for a while. Returns how many packets it has taken.
    fn feed(&mut self, dlid: Lid, time: Duration, mut take: impl FnMut(&mut Self, Output)) -> u32 {
        let (card, end, mut sent) = (self.hosts[0], self.now + time, 0);
        while self.now < end {
            while self.fabric.open_lanes(card) & 1 != 0 {
                let mut packet = packet(dlid, sent);
                packet.seal();
                self.fabric.send(card.node, 1, packet, self.now);
                sent += 1;
            }
            while self.fabric.is_busy() {
                self.fabric.poll(self.now).into_iter().for_each(|output| take(self, output));
            }
            if self.fabric.open_lanes(card) & 1 == 0 {
                self.now = self.fabric.run_ahead(end);
            }
        }
        sent
    }
}

#[test]
fn a_card_is_asked_for_packets_at_the_rate_that_it_gets() {
    let mut bench = with_card(|_| {});
    let (lid, mut ready) = (bench.lid(bench.hosts[2]), 0);
    let gbps = |packets: u32| f64::from(packets) * 4096.0 * 8.0 / 2e6;
    let count = |_: &mut Bench, output| ready += u32::from(matches!(output, Output::Ready { .. }));
    assert_near(gbps(bench.feed(lid, micros(2000), count)), FDR, 0.2);
    assert_near(gbps(ready), FDR, 0.2);
    bench.stream(1, 2, 0);
    assert_near(gbps(bench.feed(lid, micros(2000), |_, _| {})), FDR / 2.0, 1.0);
    bench.sync();
    let waited = bench.card().agent.port(1).counter(Counter::PortXmitWait);
    assert_near(waited as f64, 1e6 / (128.0 * 8.0 / 54.545), 2.0);
}

#[test]
fn flows_reach_a_card_and_count_there() {
    let mut bench = with_card(|_| {});
    let before = bench.card().agent.port(1).counter(Counter::PortRcvPkts);
    let flows = [bench.flow(0, 1, 1 << 20, |_| {}), bench.flow(1, 0, 1 << 20, |_| {})];
    bench.settle();
    bench.sync();
    assert_eq!(flows.map(|id| bench.fabric.flow(id).unwrap().delivered), [1 << 20; 2]);
    assert_eq!(bench.card().agent.port(1).counter(Counter::PortRcvPkts), before + 256);
}

#[test]
fn intercepted_packets_keep_their_order_their_rate_and_their_crcs_when_marked() {
    let mut bench = timed(generate("star:3"), |options| options.congestion_control = true);
    bench.attach(bench.hosts[0], true);
    bench.pass(micros(100));
    bench.sync();
    // The card ignores its marks, and the flow's are few, so the queue stands.
    bench.stream(1, 2, 0);
    bench.fabric.watch_cable(bench.hosts[2], true);
    let (lid, mut next, mut marked) = (bench.lid(bench.hosts[2]), 0, 0);
    let sent = bench.feed(lid, micros(1000), |bench, output| {
        if let Output::Activity(Activity::PacketWaits(crossing)) = output {
            assert_eq!(crossing.packet.parse().unwrap().bth.psn(), Psn(next));
            (next, marked) = (next + 1, marked + u32::from(crossing.packet.has_fecn()));
            // Every other one is lost, which must not lose its credits.
            if next % 2 == 0 {
                bench.fabric.resume(crossing, bench.now);
            }
        }
    });
    assert!(sent > 800 && sent - next < 20 && marked > 40, "{sent} {next} {marked}");
}

#[test]
fn multicast_reaches_each_member_once_at_the_rate_of_the_slowest() {
    let mut bench = with_card(|_| {});
    let mgid = bench.fabric.groups()[0].0.mgid();
    for host in [1, 2].map(|host| bench.hosts[host]) {
        let record = McMemberRecord::default().with_mgid(mgid).with_port_gid(bench.gid(host));
        let components =
            McMemberRecord::MGID | McMemberRecord::PORT_GID | McMemberRecord::JOIN_STATE;
        let join = ib_protocol::mad::sa::SaMad::request(
            Method::SET,
            &record.with_join_state(1),
            components,
        );
        bench.fabric.send_mad(host, &join.mad(), bench.to_sa(host), bench.now).unwrap();
        bench.pass(micros(10));
    }
    bench.fabric.slow_receiver(bench.hosts[2], Some(10_000), bench.now).unwrap();
    let sent = bench.feed(Lid::FIRST_MULTICAST, micros(10_000), |_, _| {});
    assert_near(f64::from(sent) * 4122.0 * 8.0 / 1e7, 10.0, 2.0);
    bench.settle();
    for host in [1, 2] {
        assert_eq!(bench.counter(bench.hosts[host], Counter::PortMulticastRcvPkts), sent.into());
    }
}
