"""The plugin, in pytest runs of their own."""

import os
import select
import socket
import struct
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import hcasim
import pytest

SHARING = """
import pytest

seen = {}

def test_leaves_a_mess(lab):
    seen["first"] = lab.directory
    guest = lab["node1"]
    guest.start("echo begun; exec sleep 654").wait_output("begun")
    guest.run("ping -b -c 1 -W 0.1 -p feedface 10.11.0.255", check=False)
    guest.run("echo earlier >/dev/kmsg")
    lab.record("packet")
    lab.inject("link-down", node=guest)
    guest.freeze()

def test_finds_it_tidied_up_and_fails(lab):
    guest = lab["node1"]
    assert lab.directory == seen["first"]
    assert lab.ctl("status")["active_faults"] == 0
    assert "packet" not in lab.ctl("record")["kinds"]
    assert "654" not in guest.run("cat /proc/[0-9]*/cmdline", check=False).stdout
    guest.run("ping -b -c 1 -W 0.1 -p 5ca1ab1e 10.11.0.255", check=False)
    with lab.inject("dma-blocked", node=guest):
        guest.start("ibv_devinfo")
        lab.wait_event("diagnosis", code="dma-blocked")
    guest.run("echo '<4>WARNING: CPU: 0 PID: 1 at planted.c:1' >/dev/kmsg")

def test_gets_another_after_that_and_spoils_it(lab):
    seen["second"] = lab.directory
    assert not seen["first"].exists()
    lab.inject("counter-set", node="node1", counter="PortRcvErrors", value=7)

def test_with_no_lab():
    assert not seen["second"].exists()

@pytest.mark.xfail(strict=True)
def test_a_known_bug_with_a_kernel_report(lab):
    lab["node1"].run("echo '<4>WARNING: CPU: 0 PID: 1 at known.c:1' >/dev/kmsg; false")
"""


def test_labs_are_shared_where_that_is_safe_and_a_failure_gets_its_evidence(pytester):
    pytester.makeini("[pytest]\nhcasim_options =\n  hosts = 1\n  profile = connectx5")
    pytester.makepyfile(test_inner=SHARING)
    result = pytester.runpytest_subprocess(
        "-n1",
        "--hcasim-option=record",
        "--hcasim-artifacts=out",
        "--junitxml=junit.xml",
    )
    result.assert_outcomes(passed=3, failed=1, xfailed=1)

    failure = ElementTree.parse(pytester.path / "junit.xml").find(".//failure").text
    for shown in result.stdout.str(), failure:
        assert "node1's kernel reported: WARNING: CPU: 0 PID: 1 at planted.c:1" in shown
        assert "diagnosis [dma-blocked]" in shown
        assert "link-down" not in shown
    (folder,) = (pytester.path / "out").iterdir()
    assert "earlier" not in (folder / "node1-console.txt").read_text()
    tshark = [
        "tshark",
        "-r",
        folder / "capture.pcap",
        "-Y",
        "icmp",
        "-Tfields",
        "-edata.data",
    ]
    pings = subprocess.run(tshark, capture_output=True, text=True, check=True).stdout
    assert "5ca1ab1e" in pings
    assert "feedface" not in pings
    assert (folder / "lab.rec").stat().st_mode & 0o777 == 0o600
    replay = [os.environ["HCASIM"], "replay", folder / "lab.rec"]
    replayed = subprocess.run(
        [*replay, "--events=/dev/stdout"], capture_output=True, check=True
    )
    assert b'"code":"dma-blocked"' in replayed.stdout


def test_each_worker_has_a_lab_of_its_own(pytester):
    pytester.makepyfile(
        test_inner="""
        import pathlib, pytest

        @pytest.mark.parametrize("lab", [{"hosts": 1}] * 4, indirect=True)
        def test_one(lab, worker_id):
            lab["node1"].run("ibstat | grep Active")
            with pathlib.Path("labs").open("a") as file:
                print(worker_id, lab.directory, file=file)
            lab.inject("link-down", node="node1")
        """
    )
    pytester.runpytest_subprocess("-n2").assert_outcomes(passed=4)
    used = {
        tuple(line.split())
        for line in (pytester.path / "labs").read_text().splitlines()
    }
    workers, directories = map(set, zip(*used))
    assert len(used) == len(workers) == len(directories) == 2
    assert not any(map(os.path.exists, directories))


def test_no_lab_outlives_a_pytest_that_is_killed(pytester):
    pytester.makepyfile(
        test_inner="""
        import pytest

        @pytest.mark.hcasim(hosts=1, no_wait=True)
        def test_hangs(lab):
            print(f"\\nlab in {lab.directory}", flush=True)
            lab["node1"].run("sleep 600", timeout=None)
        """
    )
    with subprocess.Popen(
        [sys.executable, "-m", "pytest", "-s"], stdout=subprocess.PIPE
    ) as run:
        line = next(line for line in run.stdout if line.startswith(b"lab in "))
        directory = Path(line.removeprefix(b"lab in ").strip().decode())
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(directory / "control.sock"))
            (pid,) = struct.unpack(
                "i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4)
            )
        lab = os.pidfd_open(pid)
        run.kill()
    assert select.select([lab], [], [], 60)[0]
    assert [path.name for path in directory.iterdir()] == ["hcasim.log"]
    (directory / "hcasim.log").unlink()
    directory.rmdir()


def test_a_lab_that_does_not_start_says_why():
    with pytest.raises(hcasim.LabFailed, match="never booted") as failed:
        hcasim.Lab.up(boot_timeout=0.2)
    assert failed.value.status == 125
    with pytest.raises(hcasim.LabFailed, match="a similar argument exists: '--hosts'"):
        hcasim.Lab.up(host=2)
