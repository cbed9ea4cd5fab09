//! Debian's unmodified iPXE: its kinds of image, network boot over IPoIB, and an SRP disk.

use std::fs;
use std::process::Command;
use std::time::Duration;

use qemu_glue::guest::{Ipxe, IpxeEnding, IpxeImage, IpxeScript};
use tempfile::TempDir;

use crate::harness::cli::{expect_status, hcasim};
use crate::harness::{Setup, alone, assert_has, beside_others, kit, with_spare_card};
use crate::ipoib::ping;
use crate::storage::srp_target;

/// Waits for the link, which is up only once iPXE has joined the broadcast group.
const LINK_UP: &str = "#!ipxe\nifopen net0\niflinkwait --timeout 30000 net0\nibstat\nifstat net0\n";

/// A folder for the files of one run of `hcasim exec`.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(TempDir::with_prefix("a b,c:").unwrap())
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.0.path().join(name);
        fs::write(&path, content).unwrap();
        path.into_os_string().into_string().unwrap()
    }

    fn exec(&self, image: &str, script: &str) -> Command {
        let script = self.put("script", script);
        hcasim(&["exec", "--strict", "--timeout=120", "--ipxe", image, "--script", &script])
    }
}

fn from_kit(path: &str) -> Vec<u8> {
    fs::read(kit().tree().join(path)).unwrap()
}

/// Debian has no ROM with this card's driver. This is another card's, with `device` as its ID.
fn rom_for(device: u16) -> Vec<u8> {
    let mut rom = from_kit("usr/share/qemu/pxe-virtio.rom");
    let ids = usize::from(u16::from_le_bytes([rom[0x18], rom[0x19]])) + 4;
    rom[ids..ids + 4].copy_from_slice([0x15b3, device].map(u16::to_le_bytes).as_flattened());
    rom[6] = rom.iter().fold(rom[6], |checksum, &byte| checksum.wrapping_sub(byte));
    rom
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn ipxe_boots_linux_over_ipoib_and_hands_it_the_card() {
    with_spare_card(Setup::default(), |rig| {
        let server = &rig.nodes[0];
        rig.launcher.put_boot_files(&server.guest, 2, 2).unwrap();
        server.sh("serve-boot");
        let script = IpxeScript::new("#!ipxe\ndhcp\nroute\nibstat\nchain ${filename}").unwrap();
        let ipxe = Ipxe::new(IpxeImage::stock(&kit()).unwrap()).script(script);
        let machine = rig.launcher.start_ipxe(2, rig.lab.sockets(1), ipxe).unwrap();
        let ending = machine.wait(Some(Duration::from_secs(180)));
        assert_eq!(ending.map_err(|error| eprintln!("{error}")), Ok(IpxeEnding::LinuxBooted));

        rig.adopt(machine.into_guest());
        let (server, booted) = rig.pair();
        let console: Vec<_> = booted.guest.kernel_log().into_iter().map(|line| line.text).collect();
        let gid = booted.sh("cat /sys/class/infiniband/mlx4_0/ports/1/gids/0").replace(':', "");
        let same_port = format!("inf0: {}:{} using", &gid[16..24], &gid[24..32]);
        assert_has(
            &console.join("\n"),
            &[
                "net0: 10.11.0.2/255.255.255.0",
                &same_port,
                "boot.ipxe... ok",
                "vmlinuz... ok initrd... ok",
            ],
        );
        assert_has(&server.sh("cat /run/dnsmasq.log"), &["DHCPACK(ib0) 10.11.0.2"]);
        assert_has(&booted.sh("ibstat mlx4_0 1"), &["State: Active"]);
        ping(booted, "node1");
        crate::lifecycle::assert_link_waits_for_probe(rig);
    });
}

/// A boot sector that prints the text at sector 1000 of its disk.
fn boot_sector() -> Vec<u8> {
    let code: [&[u8]; 7] = [
        b"\x31\xc0\x8e\xd8",             // xor ax, ax; mov ds, ax
        b"\xbe\x40\x7c\xb4\x42\xcd\x13", // mov si, request; mov ah, read; int disk
        b"\xbe\x00\x80",                 // mov si, 0x8000
        b"\xac\x84\xc0\x74\x06",         // next: lodsb; test al, al; jz halt
        b"\xb4\x0e\xcd\x10",             // mov ah, print; int video
        b"\xeb\xf5",                     // jmp next
        b"\xfb\xf4\xeb\xfc",             // halt: sti; hlt; jmp halt
    ];
    let mut sector = code.concat();
    sector.resize(0x40, 0);
    // The request: 32 sectors, to address 0x8000.
    sector.extend([16, 0, 32, 0, 0x00, 0x80, 0, 0].into_iter().chain(1000_u64.to_le_bytes()));
    sector.resize(510, 0);
    sector.extend([0x55, 0xaa]);
    sector
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn ipxe_reads_an_srp_disk() {
    let files = Files::new();
    // It takes several packets, and no line is like another.
    let lines: Vec<_> = (1..=150_u128).map(|n| format!("{:064}", n.pow(17))).collect();
    let mut disk = boot_sector();
    disk.resize(1000 * 512, 0);
    disk.extend(format!("\r\n{}\r\nthe end\r\n", lines.join("\r\n")).bytes());
    // A BIOS disk needs one whole cylinder.
    disk.resize(8 << 20, 0);
    files.put("disk", disk);

    let (extension, port) = ("0123456789abcdef", "fedcba9876543210");
    let set_up = format!(
        "cp disk /tmp/disk; {}
        printf '#!ipxe\\nsanboot %s\\n' ib_srp::{extension}:{port}:$gid::$guid::$guid:$guid >/tmp/srp
        serve-boot /tmp",
        srp_target("/tmp/disk", &format!("{extension}{port}"))
    );
    let mut exec = files.exec("stock", "#!ipxe\ndhcp\nchain tftp://${next-server}/srp");
    exec.args(["--hosts=2", "--until=the end", "--share"]).arg(files.0.path());
    exec.args(["--", "bash", "-ec", &set_up]);
    let (stdout, _) = alone(|| expect_status(&mut exec, 0));
    assert_has(&stdout, &["Booting from SAN device", &lines.join("\nnode2: ")]);
}

#[test]
fn lkrn_and_efi_images_bring_the_link_up() {
    let files = Files::new();
    for image in ["ipxe.lkrn", "ipxe.efi"] {
        let image = files.put("image", from_kit(&format!("usr/lib/ipxe/{image}")));
        let (stdout, stderr) = beside_others(|| expect_status(&mut files.exec(&image, LINK_UP), 0));
        assert_has(&stdout, &["using mt4099 on 0000:01:00.0", "[Link:up LID", "[Link:up, TX:"]);
        assert!(!stdout.contains(['\x1b', '\r', '@']), "{stdout:?}");
        assert_eq!(stderr, "");
    }
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn an_option_rom_runs_from_the_card_and_takes_a_script() {
    let files = Files::new();
    let script = "#!ipxe\nset to two\ngoto ${to}\necho wrong\n:two echo right ${to}\nifopen net7\necho wrong";
    let mut exec = files.exec(&files.put("image", rom_for(0x1003)), script);
    let (stdout, stderr) = beside_others(|| expect_status(&mut exec, 1));
    assert_has(&stdout, &["iPXE (PCI 01:00.0) starting"]);
    assert!(stdout.ends_with("\nright two\n\"net7\": no such network device\n"), "{stdout}");
    assert_eq!(stderr, "hcasim: node1: the iPXE script failed\n");
}

#[test]
#[ignore = "many boots; make test-full runs it"]
fn each_way_to_end_has_its_status() {
    let files = Files::new();
    let other_card = files.put("other", rom_for(0x6340));
    let any_card = files.put("any", from_kit("usr/share/qemu/pxe-e1000.rom"));
    for (image, script, option, status, message) in [
        ("stock", "exit 3", None, 1, "the iPXE script failed"),
        ("stock", "poweroff", None, 0, ""),
        ("stock", "echo done\npoweroff", Some("--until=done"), 0, ""),
        ("stock", "reboot", None, 1, "back in its firmware"),
        ("stock", "bogus || shell", None, 1, "iPXE's shell opened"),
        ("stock", "prompt login:", Some("--until=login: "), 0, ""),
        ("stock", "echo no", Some("--until=yes"), 1, "never showed \"yes\""),
        ("stock-efi", "bogus", None, 1, "the iPXE script failed"),
        (&any_card, "exit 0", None, 0, ""),
        (&any_card, "echo é", None, 1, "cannot be typed"),
        (&other_card, "", None, 125, "only for cards with the PCI ID 15b3:6340"),
    ] {
        let mut exec = files.exec(image, &format!("#!ipxe\n{script}"));
        let (_, stderr) = beside_others(|| expect_status(exec.args(option), status));
        assert!(stderr.contains(message) && stderr.is_empty() == message.is_empty(), "{stderr}");
    }
    // A command line of its own comes before the script, as a built-in script would.
    let mut exec = files.exec("stock", LINK_UP);
    exec.args(["--qemu-arg=-append", "--qemu-arg=echo built in"]);
    assert_has(&beside_others(|| expect_status(&mut exec, 2)).1, &["this iPXE takes no script"]);

    let script = files.put("script", "#!ipxe\nprompt");
    let mut exec = hcasim(&["exec", "--timeout=2", "--script", &script]);
    let (_, stderr) = beside_others(|| expect_status(&mut exec, 1));
    assert_has(&stderr, &["timed out waiting for iPXE to finish"]);
}

#[test]
fn bad_images_scripts_and_options_are_refused() {
    let files = Files::new();
    let refused = |exec: &mut Command, message| assert_has(&expect_status(exec, 2).1, &[message]);
    for (content, message) in [
        (fs::read(kit().kernel()).unwrap(), "it is a Linux kernel"),
        (from_kit("usr/lib/ipxe/ipxe-arm64.efi"), "not built for x86-64"),
        (from_kit("usr/lib/ipxe/undionly.kpxe"), "not a .lkrn, an option ROM or an .efi"),
        (from_kit("usr/lib/ipxe/ipxe.lkrn")[..300_000].to_vec(), "cut short"),
        (from_kit("usr/lib/ipxe/ipxe.efi")[..300_000].to_vec(), "cut short"),
    ] {
        refused(&mut files.exec(&files.put("image", content), LINK_UP), message);
    }
    refused(&mut files.exec("/no/such.lkrn", LINK_UP), "/no/such.lkrn: No such file");
    refused(&mut files.exec("stock", "dhcp"), "script: an iPXE script must start with");
    refused(files.exec("stock", LINK_UP).args(["--", "true"]), "add --hosts 2");
    refused(files.exec("stock", LINK_UP).args(["--hosts=2", "--on=node2"]), "runs iPXE");
    refused(&mut hcasim(&["exec", "--until=x"]), "--until needs --ipxe");
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn ipxe_boots_linux_over_ethernet() {
    with_spare_card(crate::ethernet::setup(&["connectx3"; 2]), |rig| {
        let server = &rig.nodes[0];
        rig.launcher.put_boot_files(&server.guest, 2, 2).unwrap();
        server.sh("serve-boot");
        let script = IpxeScript::new("#!ipxe\ndhcp\nchain ${filename}").unwrap();
        let ipxe = Ipxe::new(IpxeImage::stock(&kit()).unwrap()).script(script);
        let machine = rig.launcher.start_ipxe(2, rig.lab.sockets(1), ipxe).unwrap();
        let ending = machine.wait(Some(Duration::from_secs(180)));
        assert_eq!(ending.map_err(|error| eprintln!("{error}")), Ok(IpxeEnding::LinuxBooted));

        rig.adopt(machine.into_guest());
        assert_has(&rig.nodes[0].sh("cat /run/dnsmasq.log"), &["DHCPACK(eth0) 10.11.0.2"]);
        rig.nodes[1].sh("ping -c 1 -w 60 node1");
    });
}
