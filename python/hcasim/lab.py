"""A running lab."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from .control import PATIENCE, Control, Row
from .errors import Error, LabFailed, Timeout
from .fault import Fault
from .guest import Guest

#: How many MiB of the latest packets a lab keeps unless it is told.
KEPT_PACKETS = 16
SHOWN_EVENTS = 10
#: Where in its directory a lab records if its option `record` names no file.
RECORDING = "lab.rec"


@dataclass(frozen=True)
class Capture:
    """Packets, as the content of a pcap file. It is not `complete` if earlier ones are missing."""

    pcap: bytes
    packets: int
    complete: bool


def flags(options: Mapping[str, object]) -> list[str]:
    """Spells options as a command line does."""
    words = []
    for name, given in sorted(options.items()):
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None and value is not False:
                words.append(flag if value is True else f"{flag}={value}")
    return words


def _clear_away(directory: Path, error: BaseException) -> None:
    """Removes a failed lab's folder, unless it has a recording of the failure."""
    if (directory / RECORDING).exists():
        error.add_note(f"The lab's recording is {directory / RECORDING}")
    else:
        shutil.rmtree(directory, ignore_errors=True)


class Lab:
    """A lab whose guests are up. As a context manager, it ends a lab that `up` has started."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        """Joins the lab that `hcasim up` or `hcasim exec` runs with `--control directory`."""
        self.directory = Path(directory).absolute()
        self._control = Control(self.directory)
        self._is_own = False
        self._first_event = self._first_nanos = 0
        self._awaited_events: set[int] = set()
        self._allowed: list[re.Pattern[str]] = []
        self.guests = tuple(
            Guest(self._control, row["node"]) for row in self.ctl("guests")
        )

    @classmethod
    def up(cls, **options: object) -> Self:
        """Boots a lab that ends with this process at the latest. The options are `hcasim up`'s.

        `True` gives a flag, a list repeats its option, and `None` or `False` leaves it out.
        """
        __tracebackhide__ = True
        directory = tempfile.mkdtemp(prefix="hcasim-")
        program = os.environ.get("HCASIM") or "hcasim"
        command = [program, "up", f"--control={directory}", f"--owner={os.getpid()}"]
        for flag in flags({"keep_packets": KEPT_PACKETS, **options}):
            is_bare = flag == "--record"
            command.append(f"{flag}={directory}/{RECORDING}" if is_bare else flag)
        try:
            if shutil.which(program) is None:
                raise Error(
                    f"there is no program `{program}`: install it, or name it in HCASIM"
                )
            ended = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                check=False,
            )
            if ended.returncode != 0:
                raise LabFailed(
                    f"the lab did not start:\n{ended.stderr}", ended.returncode
                )
        except BaseException as error:
            _clear_away(Path(directory), error)
            raise
        lab = cls(directory)
        lab._is_own = True
        lab.mark()
        return lab

    def down(self) -> None:
        """Ends the lab. It is an error if `hcasim down` would fail, as after a kernel's report."""
        __tracebackhide__ = True
        is_own, self._is_own = self._is_own, False
        try:
            with self._control.connect() as connection:
                conclusion = connection.ask({"command": "down"}, timeout=None)
            if conclusion["status"] != 0:
                raise LabFailed(
                    f"the lab has failed:\n{conclusion['report']}", conclusion["status"]
                )
        except BaseException as error:
            if is_own:
                _clear_away(Path(self.directory), error)
            raise
        if is_own:
            shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._is_own:
            # An error that is on its way out says more.
            with suppress(*([Error] if kind else [])):
                self.down()

    def __getitem__(self, name: str) -> Guest:
        """The guest with this name, such as `node1`."""
        return {guest.name: guest for guest in self.guests}[name]

    def ctl(self, command: str, /, **fields: object) -> Any:
        """Gives a command of `hcasim ctl`, and returns its answer."""
        __tracebackhide__ = True
        return self._control.ask(command, **fields)

    def inject(self, fault: str, /, **fields: object) -> Fault:
        """Injects a fault. One that starts now is in force when this returns."""
        __tracebackhide__ = True
        injected = Fault(self._control, self.ctl("inject", fault=fault, **fields)["id"])
        # This is answered only once the guests' machines have followed.
        self.ctl("guests")
        return injected

    def record(self, *kinds: str) -> None:
        """Records these kinds of event too, such as `completion` or `packet`."""
        self.ctl("record", kinds=[*self.ctl("record")["kinds"], *kinds])

    def mark(self) -> None:
        """Hides the events, packets and console lines so far from waits and lists."""
        self._first_nanos = self.ctl("status")["nanos"]
        self._first_event = self._control.latest("events", "sequence")
        self._awaited_events.clear()
        for guest in self.guests:
            guest.mark()

    def events(self, *kinds: str, node: str | Guest | None = None) -> list[Row]:
        """The events since `mark`, or those of these kinds and at this node."""
        since, chosen = self._first_event, list(kinds) or None
        return self._control.rows_after(
            "events", "sequence", since, kinds=chosen, node=node
        )

    def wait_event(
        self,
        kind: str,
        /,
        *,
        node: str | Guest | None = None,
        after: Row | None = None,
        timeout: float = PATIENCE,
        **fields: object,
    ) -> Row:
        """Gives the first event since `mark`, or `after` another, that no wait has given yet.

        It may have happened already. A field is a value, or a function that accepts values.
        """
        __tracebackhide__ = True
        since = self._first_event if after is None else after["sequence"]
        request = {"command": "events", "follow": True, "since": since}
        deadline, others = time.monotonic() + timeout, []
        with self._control.connect() as connection, suppress(Timeout):
            news = {"ok": connection.ask({**request, "kinds": [kind], "node": node})}
            if kind not in self.ctl("record")["kinds"]:
                raise Error(
                    f"the lab does not record such events: call record({kind!r}) first"
                )
            while True:
                if "dropped" in news:
                    others.append(
                        f"{news['dropped']} events that the lab no longer had"
                    )
                for event in news.get("ok", []):
                    if event["sequence"] not in self._awaited_events and _fits(
                        event, fields
                    ):
                        self._awaited_events.add(event["sequence"])
                        return dict(event)
                    others.append(event["text"])
                del others[:-SHOWN_EVENTS]
                if (left := deadline - time.monotonic()) <= 0:
                    break
                news = connection.receive(left)
        wanted = " ".join(
            f"{k}={v}" for k, v in {"node": node, **fields}.items() if v is not None
        )
        headline = f"waited {timeout} s in vain for the event `{kind} {wanted}`"
        raise Timeout("\n  instead: ".join([headline, *others]))

    def capture(self) -> Capture:
        """The cards' latest packets since `mark`."""
        answer = self.ctl("capture", since=self._first_nanos)
        return Capture(b64decode(answer["pcap"]), answer["packets"], answer["complete"])

    def problems(self) -> list[Row]:
        """What would fail the run if it ended now, apart from what has been allowed."""
        rows: list[Row] = self.ctl("problems")
        return [
            row
            for row in rows
            if not any(it.search(row["title"]) for it in self._allowed)
        ]

    def allow(self, pattern: str) -> None:
        """Keeps problems whose title has this regular expression out of `problems`."""
        self._allowed.append(re.compile(pattern))


def _fits(event: Row, fields: Mapping[str, object]) -> bool:
    for name, wanted in fields.items():
        if name not in event:
            known = ", ".join(event)
            raise Error(
                f"a `{event['kind']}` event has no field `{name}`; it has {known}"
            )
        wanted = wanted.name if isinstance(wanted, Guest) else wanted
        if not (wanted(event[name]) if callable(wanted) else event[name] == wanted):
            return False
    return True
