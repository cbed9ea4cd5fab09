"""The package against real guests: node1 has an mlx4 card, and node2 an mlx5 card."""

import pickle
import signal

import hcasim
import pytest

pytestmark = pytest.mark.hcasim(profile="node2=connectx5")


def test_a_command_gets_its_arguments_and_input_as_they_are(lab):
    words = ["two words", "", "$(id)", "\u00a0\ufeff", b"\xff"]
    shown = lab["node1"].run(["printf", "%s|", *words])
    assert shown.stdout_bytes == "two words||$(id)|\u00a0\ufeff|".encode() + b"\xff|"
    data = bytes(range(256)) * 8192
    assert lab["node2"].run(["cat"], stdin=data).stdout_bytes == data
    assert lab["node2"].run(["cat"]).stdout == ""


def test_each_way_in_which_a_command_fails_has_its_error(lab):
    guest = lab["node1"]
    with pytest.raises(
        hcasim.CommandFailed, match=r"status 3\nstderr \| \\x1b\[2J"
    ) as failed:
        guest.run(r"printf '\033[2J' >&2; (exit 3) | cat; echo unreached")
    assert failed.value.status == 3
    assert guest.run(["no-such-program"], check=False).status == 127
    with pytest.raises(hcasim.Timeout, match=r"stdout \| begun"):
        guest.run("echo begun; sleep 600", timeout=2)
    with pytest.raises(hcasim.CommandFailed, match="status 0 before 'never'"):
        guest.start(["true"]).wait_output("never")
    with pytest.raises(hcasim.Refused, match="the command is empty"):
        guest.run([])


def test_a_command_in_the_background_is_waited_for_and_signalled(lab):
    process = lab["node2"].start("echo one; echo one; exec sleep 600")
    process.wait_output("one")
    process.wait_output("one")
    with pytest.raises(hcasim.Timeout):
        process.wait_output("one", timeout=0.1)
    assert process.is_running
    process.signal(signal.SIGTERM)
    assert process.wait(check=False).status == 128 + signal.SIGTERM


def test_a_wait_finds_an_event_that_has_passed_and_finds_it_once(lab):
    lab.inject("link-down", node="node1").clear()
    up = lab.wait_event(
        "link", node="switch1", up=True, rate=lambda rate: rate.startswith("4x")
    )
    assert (
        lab.wait_event("link", node=lab["node1"], up=False)["sequence"] < up["sequence"]
    )
    with pytest.raises(hcasim.Timeout, match="instead: .* is down"):
        lab.wait_event("link", up=False, timeout=0.1)
    lab.mark()
    assert lab.events("link") == []


def test_a_mistake_is_named_at_once(lab):
    with pytest.raises(hcasim.Refused, match="did you mean `link-down`"):
        lab.inject("link-dwn", node="node1")
    with pytest.raises(hcasim.Refused, match="did you mean `link`"):
        lab.wait_event("lnk")
    with pytest.raises(hcasim.Error, match="does not record"):
        lab.wait_event("packet")
    lab.inject("link-flap", node="node1")
    with pytest.raises(hcasim.Error, match="no field `upp`"):
        lab.wait_event("link", upp=True)


def test_events_and_packets_of_traffic_are_those_since_the_mark(lab):
    lab.record("completion")
    lab["node1"].run("ping -c 1 -w 30 node2")
    assert lab.wait_event("completion", node="node2", queue="receive")["status"] == "OK"
    with lab.inject("packet-drop", node="node2", duration="1h") as fault:
        lab["node1"].start("ping -i 0.1 -p 5ca1ab1e node2")
        fault.wait_fired()
        lab["node1"].run("ping -c 1 -W 0.1 -p feedface node2", check=False)
    assert fault.state == "ended"
    assert bytes.fromhex("feedface") in lab.capture().pcap
    lab.mark()
    assert bytes.fromhex("feedface") not in lab.capture().pcap


def test_a_frozen_guest_answers_once_it_is_thawed(lab):
    one, two = lab.guests
    two.freeze()
    late = two.start(["echo", "thawed"])
    assert one.run("ping -c 1 -W 1 node2", check=False).status == 1
    assert (two.state, late.is_running) == ("frozen", True)
    two.thaw()
    assert late.wait().stdout == "thawed\n"


def test_a_guest_that_loses_its_power_boots_afresh(lab):
    one, two = lab.guests
    victim = two.start("touch /tmp/before; echo begun; sleep 600")
    victim.wait_output("begun")
    fault = lab.inject("guest-off", node=two, duration="2s")
    with pytest.raises(hcasim.CommandLost) as lost:
        victim.wait()
    assert lost.value.cause == "powered-off"
    lab.wait_event("link", node=two, up=False)
    fault.wait_ended()
    two.wait_ready()
    two.wait_console("Linux version")
    two.run("test ! -e /tmp/before")
    one.run("ping -c 1 -w 30 node2")


def test_errors_cross_between_processes():
    for error in [hcasim.CommandFailed("x", 1), hcasim.CommandLost("x", "powered-off")]:
        again = pickle.loads(pickle.dumps(error))
        assert (type(again), str(again), vars(again)) == (type(error), "x", vars(error))
