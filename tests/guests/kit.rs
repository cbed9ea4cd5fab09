//! The real kit. How kits are stored is tested without building one, in `tests/cli/kit.rs`.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use qemu_glue::guest;
use tempfile::TempDir;

use crate::harness::cli::{expect_status, hcasim};
use crate::harness::{
    Listener, alone, assert_has, beside_others, client_and_server, kit, with_pair,
};

#[test]
fn it_lists_its_versions_and_has_a_qemu_for_the_card() {
    let (folder, _) = expect_status(&mut hcasim(&["kit", "path"]), 0);
    let versions = fs::read_to_string(Path::new(folder.trim_end()).join("versions.txt")).unwrap();
    assert_has(&versions, &["linux-image-amd64 6.", "rdma-core ", "opensm ", "perftest ", "ipxe "]);
    let (devices, _) = expect_status(&mut hcasim(&["kit", "qemu", "--", "-device", "help"]), 0);
    assert_has(&devices, &["vfio-user-pci"]);
}

#[test]
fn rdma_cores_own_tests_are_ready_to_run() {
    with_pair(|rig| {
        let ran = rig.nodes[0].sh("python3 /opt/rdma-core/tests/run_tests.py test_pd 2>&1");
        assert_has(&ran, &["Ran 4 tests"]);
        assert!(ran.ends_with("\nOK\n"), "{ran}");
    });
}

#[test]
fn tcpdump_captures_on_ib0_and_strace_follows_verbs() {
    with_pair(|rig| {
        let (one, two) = rig.pair();
        let pinging = one.spawn(guest::Command::shell("ping -i 0.2 node2"));
        let captured = two.sh("tcpdump -n -i ib0 -c 2 icmp 2>&1");
        pinging.signal(signal_hook::consts::SIGKILL);
        pinging.wait().unwrap();
        let echo = ["10.11.0.1 > 10.11.0.2: ICMP echo request", "10.11.0.1: ICMP echo reply"];
        assert_has(&captured, &echo);
        let traced = one.sh("strace -y -e trace=ioctl ibv_devinfo 2>&1");
        assert_has(&traced, &["</dev/infiniband/uverbs0>, RDMA_VERBS_IOCTL"]);
    });
}

#[test]
fn gdbserver_holds_a_program_for_a_debugger_and_then_runs_it() {
    with_pair(|rig| {
        let (one, two) = rig.pair();
        // In gdb's protocol: "why has it stopped?", and "continue".
        let debugger = "exec 3<>/dev/tcp/node2/2345
            for request in '$?#3f' '+$c#63'; do
                printf %s \"$request\" >&3; read -r -d '#' answer <&3; echo \"$answer\"
                read -r -N 2 checksum <&3
            done
            printf + >&3";
        let server = "gdbserver --once --no-startup-with-shell :2345 /usr/bin/ibv_devices";
        let [answers, printed] =
            client_and_server((one, debugger), (two, server), Listener::Tcp(2345));
        assert_has(&answers, &["$T05", "$W00"]);
        assert_has(&printed, &["mlx4_0"]);
    });
}

/// A module that says which RDMA devices there are.
const MODULE: &str = r#"#include <linux/module.h>
#include <rdma/ib_verbs.h>

static int greet(struct ib_device *device)
{
	pr_info("greeter: %s has %u ports\n", dev_name(&device->dev), device->phys_port_cnt);
	return 0;
}

static struct ib_client client = { .name = "greeter", .add = greet };
static int __init greeter_start(void) { return ib_register_client(&client); }
static void __exit greeter_stop(void) { ib_unregister_client(&client); }
module_init(greeter_start);
module_exit(greeter_stop);
MODULE_LICENSE("Dual MIT/GPL");
MODULE_DESCRIPTION("A test");
"#;

#[test]
#[ignore = "fetches the kernel's symbols and headers once, and boots a guest; make test-full runs it"]
fn gdb_stops_in_the_stock_drivers_and_in_a_module_that_was_built_out_of_tree() {
    let folder = TempDir::new().unwrap();
    let makefile =
        "obj-m := greeter.o\nall:\n\t$(MAKE) -C /lib/modules/`uname -r`/build M=$(PWD)\n";
    fs::write(folder.path().join("Makefile"), makefile).unwrap();
    fs::write(folder.path().join("greeter.c"), MODULE).unwrap();
    let in_folder = |arguments: &[&str]| {
        let mut command = hcasim(arguments);
        command.current_dir(folder.path());
        command
    };
    let module = folder.path().join("greeter.ko");
    expect_status(&mut in_folder(&["kit", "run", "make"]), 0);
    assert!(module.exists());
    expect_status(&mut in_folder(&["kit", "make", ".", "clean"]), 0);
    assert!(!module.exists());
    expect_status(&mut in_folder(&["kit", "make", "."]), 0);
    let (_, refusal) = expect_status(&mut in_folder(&["kit", "run", "touch", "/usr/bin/env"]), 1);
    assert_has(&refusal, &["Read-only file system"]);
    expect_status(&mut in_folder(&["kit", "symbols"]), 0);

    // The second load may be at another address.
    let script = "insmod greeter.ko; rmmod greeter; modprobe -a mlx5_ib; insmod greeter.ko; dmesg";
    let mut exec = in_folder(&["exec", "--gdb", "--qemu-arg=-S", "--share=.", "--timeout=300"]);
    exec.args(["sh", "-ec", script]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let steps = [
        ["tbreak start_kernel", "continue", "echo"],
        ["tbreak mlx4_init_one", "continue", "print/x pdev->vendor"],
        ["tbreak mlx4_ib_query_port", "continue", "list"],
        ["break greeter_start", "continue", "echo"],
        ["tbreak greet", "continue", "print device->name"],
        ["tbreak mlx5_ib_init", "continue", "echo"],
        ["continue", "delete", "detach"],
    ];
    let (session, log) = beside_others(|| {
        let mut lab = exec.spawn().unwrap();
        let mut messages = BufReader::new(lab.stderr.take().unwrap());
        let mut advice = String::new();
        messages.read_line(&mut advice).unwrap();
        let gdb = advice.trim_end().split_once("to debug node1: ").expect(&advice).1;
        let mut debugger = Command::new("sh");
        debugger.args(["-c", &format!("exec timeout 300 {gdb} -nx -batch \"$@\" 2>&1"), "sh"]);
        debugger.args(steps.as_flattened().iter().flat_map(|step| ["-ex", step]));
        let session = String::from_utf8_lossy(&debugger.output().unwrap().stdout).into_owned();
        if !session.contains("detached") {
            lab.kill().unwrap();
        }
        messages.read_to_string(&mut advice).unwrap();
        let ended = lab.wait_with_output().unwrap();
        assert!(ended.status.success(), "{session}{advice}");
        (session, String::from_utf8_lossy(&ended.stdout).into_owned())
    });
    assert_has(&log, &["greeter: mlx4_0 has 2 ports"]);
    let stops = ["start_kernel () at", "mlx4_init_one (pdev=0x", "= 0x15b3", "= \"mlx4_0"];
    assert_has(&session, &stops);
    assert_has(&session, &["mlx5_ib_init () at", "struct ib_port_attr *props"]);
    assert_eq!(session.matches(", greeter_start () at").count(), 2, "{session}");
    assert!(!session.contains("Python Exception"), "{session}");
}

#[test]
#[ignore = "asks Debian's archive, and makes copies of the kit; make test-full runs it"]
fn the_users_packages_reach_the_guest() {
    let folder = TempDir::new().unwrap();
    let package = folder.path().join("my package");
    fs::create_dir_all(package.join("DEBIAN")).unwrap();
    let control = "Package: mine\nVersion: 1\nArchitecture: all\nDepends: tree\n\
        Maintainer: none\nDescription: a test\n";
    fs::write(package.join("DEBIAN/control"), control).unwrap();
    expect_status(Command::new("dpkg-deb").arg("--build").arg(&package), 0);
    let kits = folder.path().join("kits");
    fs::create_dir(&kits).unwrap();
    expect_status(Command::new("cp").arg("-a").arg(kit().folder()).arg(&kits), 0);
    let in_folder = |arguments: &[&str], status| {
        let mut command = hcasim(arguments);
        command.env("HCASIM_KIT", &kits).current_dir(folder.path());
        alone(|| expect_status(&mut command, status))
    };
    // As a regular expression, it would fit.
    let (_, refusal) = in_folder(&["kit", "build", "--package", "hell."], 2);
    assert_has(&refusal, &["there is no Debian 13 package `hell.`; did you mean `"]);
    let both = ["kit", "build", "--package", "hello", "--package", "my package.deb"];
    let (_, steps) = in_folder(&both, 0);
    assert_has(&steps, &["adding your packages to a copy"]);
    let script = "hello; tree --version; dpkg-query --show mine; /usr/sbin/sshd; ssh node1 ibstat";
    let (said, _) = in_folder(&["exec", "sh", "-ec", script], 0);
    assert_has(&said, &["Hello, world!", "tree v", "mine 1", "State: Active"]);
}
