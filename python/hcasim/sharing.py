"""Lends labs to tests, and keeps those that a test has left as it found them."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

from .control import Row, poll
from .errors import Error
from .lab import Lab, flags

#: After so many seconds, to boot another lab is the quicker way.
RESTORE_PATIENCE = 20.0


class Loan:
    """One test's use of a lab."""

    def __init__(self, directory: Path, *, is_users: bool) -> None:
        # An object of its own, so that nothing of an earlier test's marks or allowances stays.
        self.lab = Lab(directory)
        self.lab.mark()
        self.is_spoilt = False
        self.earlier_faults = {fault["id"] for fault in self.lab.ctl("faults")}
        self._status = self.lab.ctl("status")
        self._recorded = self.lab.ctl("record")["kinds"]
        # In a lab that was booted for tests, a problem of the boot is the first test's.
        self._earlier_problems: list[Row] = self.lab.ctl("problems") if is_users else []
        self._told = list(self._earlier_problems)

    def take_problems(self) -> list[Row]:
        """The problems that have come up since the last call, unless they are allowed."""
        new = _without(self.lab.problems(), self._told)
        self._told += new
        return new

    def problems_so_far(self) -> list[Row]:
        """All of the test's problems, the allowed ones too."""
        return _without(self.lab.ctl("problems"), self._earlier_problems)

    def has_lasting_changes(self) -> bool:
        """Whether `restore` cannot give the next test what a new lab would."""
        changes = self.lab.ctl("status")["lasting_changes"]
        return bool(
            changes != self._status["lasting_changes"] or self.lab.ctl("problems")
        )

    def restore(self) -> None:
        """Clears the faults, ends the commands, and waits until all is up again."""
        lab, ports = self.lab, self._status["active_ports"]
        lab.ctl("clear")
        lab.ctl("record", kinds=self._recorded)
        for guest in lab.guests:
            guest.power_on(wait=False)
            guest.kill_all(RESTORE_PATIENCE)
        for guest in lab.guests:
            guest.run(["true"], timeout=RESTORE_PATIENCE)
        poll(
            "active ports",
            RESTORE_PATIENCE,
            lambda: lab.ctl("status")["active_ports"] >= ports,
        )
        for guest in lab.guests:
            guest.wait_ready(RESTORE_PATIENCE)


class Pool:
    """The labs that no test uses just now, the one used longest ago first."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._idle: dict[tuple[str, ...], Lab] = {}

    def take(self, options: Mapping[str, object], *, is_fresh: bool) -> Lab:
        """Gives a lab with these options, booting one if need be."""
        __tracebackhide__ = True
        if not is_fresh and (lab := self._idle.pop(tuple(flags(options)), None)):
            return lab
        while self._idle and len(self._idle) >= self._capacity:
            self._idle.pop(next(iter(self._idle))).down()
        return Lab.up(**options)

    def put_back(self, options: Mapping[str, object], lab: Lab) -> None:
        self._idle[tuple(flags(options))] = lab

    def close(self) -> None:
        """Ends them all. It is an error if one has failed while no test used it."""
        __tracebackhide__ = True
        if self._idle:
            try:
                self._idle.popitem()[1].down()
            finally:
                self.close()


def discard(lab: Lab) -> None:
    """Ends a lab whose problems a test has been told of."""
    with suppress(Error):
        lab.down()
    # The test has its own copy of any recording.
    shutil.rmtree(lab.directory, ignore_errors=True)


def _without(problems: list[Row], known: list[Row]) -> list[Row]:
    # A report's text can still grow.
    identity = itemgetter("node", "number", "title")
    seen = set(map(identity, known))
    return [problem for problem in problems if identity(problem) not in seen]
