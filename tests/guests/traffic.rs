//! The whole set of two-guest traffic checks, for labs other than the default one.

use crate::harness::Rig;
use crate::pingpong::{pingpong, rping};
use crate::{ipoib, payloads, perftest};

pub fn check_all(rig: &Rig) {
    ipoib::ping(&rig.nodes[0], "node2");
    pingpong(rig, "ibv_rc_pingpong", 16384);
    pingpong(rig, "ibv_rc_pingpong -e", 16384);
    pingpong(rig, "ibv_ud_pingpong", 2048);
    rping(rig);
    for tool in ["ib_send_bw -b", "ib_write_bw", "ib_read_bw"] {
        perftest::all_sizes(rig, tool, 5);
    }
    payloads::compare(rig, 3, 3);
    ipoib::tcp_transfer(rig);
}
