use fabric_sim::{Fabric, FabricOptions, NodeId};
use ib_protocol::link::{Speed, Width};

use crate::clean;

/// The best that both ends of the last CA's link support. Each CA has one of the `rates`.
fn could_be(devices: [u16; 2], switch_ports: u8, rates: &[&str]) -> (Width, Speed) {
    let mut switch = format!("devid={:#x}\nSwitch {switch_ports} \"s\"\n", devices[0]);
    let mut cas = format!("devid={:#x}\n", devices[1]);
    for (rate, port) in rates.iter().zip(1..) {
        switch += &format!("[{port}] \"h{port}\"[1] # {rate}\n");
        cas += &format!("Ca 1 \"h{port}\"\n[1] \"s\"[{port}] # {rate}\n");
    }
    let fabric = Fabric::new(&clean(switch + &cas), FabricOptions::default()).unwrap();
    let last = u8::try_from(rates.len()).unwrap();
    let offer = |node: u8, port| fabric.agent(NodeId(node.into())).unwrap().offer(port).unwrap();
    let link = offer(0, last).train(offer(last, 1)).unwrap();
    (link.width, link.speed)
}

#[test]
fn a_link_could_be_what_its_nodes_models_reach() {
    assert_eq!(could_be([0, 0], 36, &["4xFDR", "4xQDR"]), (Width::X4, Speed::Fdr));
    assert_eq!(could_be([0, 0], 36, &["1xQDR"]), (Width::X4, Speed::Qdr));
    assert_eq!(could_be([0, 0], 40, &["4xHDR", "2xHDR"]), (Width::X4, Speed::Hdr));
    assert_eq!(could_be([0xcb20, 0x1017], 36, &["4xSDR"]), (Width::X4, Speed::Edr));
}

#[test]
fn a_link_that_is_slow_by_design_is_not_degraded() {
    assert_eq!(could_be([0, 0], 36, &["4xFDR", "4xQDR", "4xQDR"]), (Width::X4, Speed::Qdr));
    assert_eq!(could_be([0, 0], 36, &["12xQDR", "4xQDR"]), (Width::X4, Speed::Qdr));
    assert_eq!(could_be([0, 0], 81, &["4xHDR", "2xHDR"]), (Width::X2, Speed::Hdr));
    let variant = [["4xHDR"; 20].as_slice(), &["4xEDR"; 8]].concat();
    assert_eq!(could_be([0xd2f0, 0x101b], 40, &variant), (Width::X4, Speed::Edr));
}
