"""What a lab knows about a test that has failed."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .errors import Error, Refused, printable
from .lab import RECORDING
from .sharing import Loan

SHOWN_LINES = 20
#: A lab writes its recording every 0.1 s.
RECORDING_DELAY = 0.5

#: A title, and the text under it.
Section = tuple[str, str]


def gather(loan: Loan, folder: Path) -> list[Section]:
    """Saves all of it in `folder`, and gives what is short enough to be shown."""
    folder.mkdir(parents=True, exist_ok=True)
    sections, files = [], []
    try:
        for title, lines, is_shown_whole in _lists(loan):
            path = folder / f"{title.replace(' ', '-')}.txt"
            path.write_text(
                "".join(f"{printable(line)}\n" for line in lines), encoding="utf-8"
            )
            if not is_shown_whole and len(lines) > SHOWN_LINES:
                lines = [f"… earlier lines are in {path}", *lines[-SHOWN_LINES:]]
            if lines:
                sections.append((f"hcasim {title}", printable("\n".join(lines))))
        files.append(_save_capture(loan, folder / "capture.pcap"))
    except Error as error:
        log = ""
        with suppress(OSError):
            log = (loan.lab.directory / "hcasim.log").read_text(
                "utf-8", errors="replace"
            )
        sections.append(("hcasim log", printable(f"{log}{error}")))
    files += _save_recording(loan.lab.directory / RECORDING, folder / RECORDING)
    return [*sections, ("hcasim files", "\n".join([str(folder), *files]))]


def _lists(loan: Loan) -> Iterator[tuple[str, list[str], bool]]:
    lab = loan.lab
    faults = [
        fault for fault in lab.ctl("faults") if fault["id"] not in loan.earlier_faults
    ]
    yield (
        "faults",
        [f"{it['text']}: {it['state']}, fired {it['fired']}" for it in faults],
        False,
    )
    yield "diagnoses", [event["text"] for event in lab.events("diagnosis")], False
    problems = [
        (it["kind"] == "kernel-report", it["text"]) for it in loan.problems_so_far()
    ]
    yield "kernel reports", [text for is_report, text in problems if is_report], True
    yield (
        "other problems",
        [text for is_report, text in problems if not is_report],
        True,
    )
    events = [
        it for it in lab.events() if (it["kind"], it.get("status")) != ("command", "OK")
    ]
    yield "events", [event["text"] for event in events], False
    for guest in lab.guests:
        yield f"{guest} console", guest.console(), False


def _save_capture(loan: Loan, path: Path) -> str:
    path.unlink(missing_ok=True)
    try:
        capture = loan.lab.capture()
    except Refused as refusal:
        return f"no capture: {refusal}"
    # It holds the guests' data.
    path.touch(0o600, exist_ok=False)
    path.write_bytes(capture.pcap)
    return (
        f"{path}: {'all' if capture.complete else 'the last'} {capture.packets} packets"
    )


def _save_recording(source: Path, path: Path) -> list[str]:
    path.unlink(missing_ok=True)
    if not source.exists():
        return []
    time.sleep(RECORDING_DELAY)
    # It holds the guests' data.
    path.touch(0o600, exist_ok=False)
    shutil.copyfile(source, path)
    return [f"{path}: the lab's life so far, for `hcasim replay`"]
