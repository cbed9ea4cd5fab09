//! Slurm's `topology.conf`.

use fabric_sim::Topology;

use crate::clean;

fn switches(topology: &Topology) -> Vec<String> {
    let (text, _) = topology.to_slurm();
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| line.strip_prefix("SwitchName=").unwrap().to_owned()).collect()
}

fn of(generator: &str) -> Vec<String> {
    switches(&Topology::generate(generator).unwrap())
}

#[test]
fn a_tree_is_written_from_its_leaves_up() {
    assert_eq!(
        of("fat-tree:4,levels=2,taper=3"),
        [
            "leaf1 Nodes=node[1-3]",
            "leaf2 Nodes=node[4-6]",
            "leaf3 Nodes=node[7-9]",
            "leaf4 Nodes=node[10-12]",
            "spine1 Switches=leaf[1-4]",
        ]
    );
    assert_eq!(of("fat-tree:4").last().unwrap(), "core4 Switches=spine[2,4,6,8]");
    assert_eq!(of("star:12"), ["switch1 Nodes=node[1-12]"]);
}

#[test]
fn a_host_is_on_the_leaf_of_each_of_its_rails() {
    let lines = of("rail:3,rails=2,ports=4");
    assert_eq!(lines[..2], ["leaf-1-1 Nodes=node[1-2]", "leaf-1-2 Nodes=node[1-2]"]);
    assert_eq!(lines.last().unwrap(), "spine2 Switches=leaf-1-[1-2],leaf-2-[1-2]");
}

#[test]
fn a_fabric_with_no_root_is_given_one() {
    assert_eq!(of("torus:3").last().unwrap(), "fabric Switches=switch-[0-2]");
    let root = "fabric Switches=spine-1-[1-2],spine-2-[1-2]";
    assert_eq!(of("dragonfly+:2,ports=4").last().unwrap(), root);
}

#[test]
fn names_are_ones_that_slurm_takes() {
    let hosts = ["n08 HCA-1", "n09", "n10", "n12", "MT4119 ConnectX5 Mellanox Technologies", "a,b"];
    let mut text = "Switch 8 \"MF0;top:SX6036/U1\"\n[1] \"x y\"[8]\n[2] \"login\"[1]\n\
                    Hca 1 \"login\"\n[1] \"MF0;top:SX6036/U1\"[2]\n\
                    Switch 8 \"x y\"\n[8] \"MF0;top:SX6036/U1\"[1]\n"
        .to_owned();
    text.extend(hosts.iter().zip(1..).map(|(host, port)| format!("[{port}] \"{host}\"[1]\n")));
    text.extend(
        hosts.iter().zip(1..).map(|(it, port)| format!("Hca 1 \"{it}\"\n[1] \"x y\"[{port}]\n")),
    );
    let topology = clean(text);
    assert_eq!(
        switches(&topology),
        [
            "x_y Nodes=n[08-10,12]",
            "top_SX6036_U1-hosts Nodes=login",
            "top_SX6036_U1 Switches=top_SX6036_U1-hosts,x_y",
        ]
    );
    assert_eq!(topology.to_slurm().1.len(), 2);
}
