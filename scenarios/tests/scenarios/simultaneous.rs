//! Faults that start or end at one moment act one after the other.

use crate::{assert_passes, run};

#[test]
fn a_held_completion_is_dropped_if_an_earlier_release_destroys_its_qp() {
    assert_passes(&run(r#"
        let a = host(); let b = host(); start();
        let c = a.qp(); let s = b.qp(); connect(c, s);
        fault("completions-held", #{ node: a, qp: c.number });
        fault("command-hangs", #{ node: a, opcode: "TO_RST_QP" });
        c.post_send(#{ op: "WRITE", data: "x" });
        sleep("1ms"); forget();
        a.firmware("TO_RST_QP", #{ modifier: c.number, opmod: 2 });
        ctl("clear");
        sleep("1s");
        expect(events("completion", #{ node: a }), []);
    "#));
}

#[test]
fn a_trigger_meets_what_the_next_fault_causes() {
    assert_passes(&run(r#"
        let a = host(); start();
        let l = fault("async-event-lost", #{ node: a, event: "PORT_DOWN", after: "1s" });
        fault("async-event", #{ node: a, event: "PORT_DOWN", after: "1s" });
        sleep("2s");
        expect(fired(l), 1);
    "#));
}

#[test]
fn a_fault_that_has_ended_does_not_strike_the_next() {
    assert_passes(&run(r#"
        let a = host(); start();
        fault("dma-blocked", #{ node: a, duration: "1s", optional: true });
        fault("async-event", #{ node: a, event: "PORT_ACTIVE", after: "1s" });
        sleep("2s");
        expect(events("diagnosis"), []);
    "#));
}

#[test]
fn a_fault_ends_before_a_late_command_goes_on() {
    assert_passes(&run(r#"
        let a = host(); start();
        fault("dma-blocked", #{ node: a, duration: "1s", optional: true });
        fault("command-late", #{ node: a, opcode: "QUERY_FW", delay: "1s" });
        expect(a.firmware("QUERY_FW").status, "OK");
    "#));
}
