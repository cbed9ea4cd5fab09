//! A lab with a guest on each host.

use std::path::PathBuf;
use std::time::Duration;

use lab::{Lab, LabOptions, Profile};
use qemu_glue::ServedLab;
use qemu_glue::guest::{Guest, GuestOptions, Launcher};
use runtime::{Gateway, Runtime, RuntimeOptions, Summary};
use tempfile::TempDir;

use super::node::{Node, OrFail};

const OUTSIDE: &str = "outside.sock";

/// What a test may vary.
pub struct Setup {
    /// Each card gets a guest.
    pub lab: LabOptions,
    pub guest: GuestOptions,
    pub pcap: Option<PathBuf>,
}

impl Default for Setup {
    fn default() -> Self {
        Self { lab: LabOptions::star(2).unwrap(), guest: GuestOptions::default(), pcap: None }
    }
}

impl Setup {
    /// A host for each of these built-in profiles, on one switch.
    pub fn of(profiles: &[&str]) -> Self {
        let (mut lab, mut guest) =
            (LabOptions::star(profiles.len()).unwrap(), GuestOptions::default());
        for (card, name) in lab.cards.iter_mut().zip(profiles) {
            card.profile = Some(Profile::named(name).unwrap());
        }
        guest.families = profiles.iter().filter_map(|name| Profile::family_of(name)).collect();
        Self { lab, guest, pcap: None }
    }

    /// So many ConnectX-6 with device memory, which QEMU's cards lack by default.
    pub fn with_device_memory(hosts: usize) -> Self {
        let mut setup = Self::of(&vec!["connectx6"; hosts]);
        let profile =
            Profile::from_toml(b"extends = 'connectx6'\nfeatures.device_memory = true").unwrap();
        setup.lab.cards.iter_mut().for_each(|card| card.profile = Some(profile.clone()));
        setup
    }
}

pub struct Rig {
    pub nodes: Vec<Node>,
    pub lab: ServedLab,
    pub launcher: Launcher,
    sockets: TempDir,
}

impl Rig {
    pub(super) fn boot(setup: Setup) -> Self {
        Self::boot_leaving(0, setup)
    }

    /// The last `spare` cards get no guest.
    pub(super) fn boot_leaving(spare: usize, mut setup: Setup) -> Self {
        setup.lab.expect_guests();
        let launcher = Launcher::new(super::kit(), setup.guest).or_fail();
        let sockets = TempDir::with_prefix("hcasim-").unwrap();
        let options = RuntimeOptions { pcap: setup.pcap, ..RuntimeOptions::default() };
        let mut runtime = Runtime::new(Lab::new(&setup.lab).unwrap(), options).unwrap();
        if let Some(&node) = runtime.lab().outside().first() {
            runtime
                .add(|watcher, _| Gateway::listen(watcher, node, &sockets.path().join(OUTSIDE)))
                .unwrap();
        }
        let transport = |_| qemu_glue::Transport::VfioUser;
        let lab = ServedLab::start_with(runtime, sockets.path(), 1, transport).unwrap();
        let (hosts, names) =
            (setup.lab.cards.len(), setup.lab.cards.len() + usize::from(setup.lab.outside));
        let start = |node| Node::new(launcher.start(node, names, lab.sockets(node - 1)).or_fail());
        let nodes = (1..=hosts - spare).map(start).collect();
        let rig = Self { nodes, lab, launcher, sockets };
        rig.nodes.iter().for_each(|node| node.guest.wait_until_ready().or_fail());
        if setup.lab.fabric.sm {
            rig.wait_for_ports();
        }
        rig
    }

    /// Boots one more guest, with no card but a virtio one that is cabled to the lab.
    pub(super) fn boot_outside(&mut self) {
        let mut options = GuestOptions::default();
        let netdev = format!(
            "stream,id=lab,addr.type=unix,addr.path={}",
            self.sockets.path().join(OUTSIDE).display()
        );
        options.qemu_arguments =
            ["-netdev", &netdev, "-device", "virtio-net-pci,netdev=lab,romfile="]
                .map(Into::into)
                .into();
        let node = self.nodes.len() + 1;
        let guest = Launcher::new(super::kit(), options).or_fail().start(node, node, &[]).or_fail();
        guest.wait_until_ready().or_fail();
        self.nodes.push(Node::new(guest));
    }

    /// Takes in a guest that the test has booted on a spare card.
    pub fn adopt(&mut self, guest: Guest) {
        self.nodes.push(Node::new(guest));
        self.wait_for_ports();
    }

    /// node1 and node2.
    pub fn pair(&self) -> (&Node, &Node) {
        (&self.nodes[0], &self.nodes[1])
    }

    pub fn wait_for_ports(&self) {
        for node in &self.nodes {
            node.guest.wait_for_ports(1, Duration::from_secs(30)).or_fail();
        }
    }

    pub(super) fn assert_clean(&self) {
        for node in &self.nodes {
            let complaints = node.take_kernel_complaints().join("\n");
            assert!(complaints.is_empty(), "{}'s kernel complained:\n{complaints}", node.name());
            if let Some(report) = node.guest.kernel_reports().first() {
                panic!("{}'s kernel reported: {report}", node.name());
            }
        }
        let diagnoses = self.summary().diagnoses;
        let mut severities = diagnoses.iter().map(|logged| logged.diagnosis.code.severity);
        assert!(
            severities.all(|it| it != ib_protocol::Severity::DriverMistake),
            "the cards saw driver mistakes"
        );
    }

    fn summary(&self) -> Summary {
        self.lab.call(|lab| Summary::of(lab)).unwrap()
    }
}

impl Drop for Rig {
    /// Shows both sides' view of a failure.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for node in &self.nodes {
            let log = node.guest.kernel_log();
            for line in &log[log.len().saturating_sub(20)..] {
                eprintln!("{}: {}", node.name(), line.text);
            }
        }
        for logged in self.lab.call(|lab| lab.diagnoses().to_vec()).unwrap_or_default() {
            eprintln!("{}: {} ({} times)", logged.origin, logged.diagnosis, logged.count);
        }
    }
}
