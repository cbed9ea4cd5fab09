"""A guest of a lab."""

from math import ceil

from .control import PATIENCE, Control, Row, poll
from .errors import Error
from .process import Command, Process

BOOT_PATIENCE = 180.0


class Guest:
    """A Linux guest. It can stand for its name in any field of a fault or a command."""

    def __init__(self, control: Control, name: str) -> None:
        self.name = name
        self._control = control
        self._processes: list[Process] = []
        self._first_line = 0
        self._awaited_line = 0

    def start(
        self,
        command: Command,
        *,
        stdin: str | bytes | None = None,
        timeout: float | None = None,
    ) -> Process:
        """Starts a command as root, and does not wait for its end.

        Text is a script for `bash -e -o pipefail`. A list is a program and its arguments.
        """
        process = Process(self._control, self.name, command, stdin, timeout)
        self._processes = [
            *(other for other in self._processes if other.is_running),
            process,
        ]
        return process

    def run(
        self,
        command: Command,
        *,
        stdin: str | bytes | None = None,
        timeout: float | None = PATIENCE,
        check: bool = True,
    ) -> Process:
        """As `start`, and waits for the end. With `check`, a status other than 0 is an error."""
        __tracebackhide__ = True
        return self.start(command, stdin=stdin, timeout=timeout).wait(None, check=check)

    def kill_all(self, timeout: float = PATIENCE) -> None:
        """Kills the commands that this object has started."""
        while self._processes:
            self._processes.pop().kill(timeout)

    @property
    def state(self) -> str:
        """`booting`, `ready`, `frozen`, `off` or `failed`."""
        return str(self._row()["state"])

    def power_off(self) -> None:
        """Cuts its power."""
        self._switch("power-off")

    def power_on(self, *, wait: bool = True) -> None:
        """Boots it if it is off or has failed. With `wait`, that includes `wait_ready`."""
        self._switch("power-on")
        if wait:
            self.wait_ready()

    def freeze(self) -> None:
        """Stops its processors. Its cards work on."""
        self._switch("freeze")

    def thaw(self) -> None:
        """Lets it run on."""
        self._switch("thaw")

    def wait_ready(self, timeout: float = BOOT_PATIENCE) -> None:
        """Waits until it runs, and until its ports are active and can carry IP."""
        __tracebackhide__ = True
        poll(f"{self.name} to boot", timeout, lambda: self.state in ("ready", "failed"))
        row, limit = self._row(), ceil(min(timeout, PATIENCE))
        if row["state"] == "failed":
            problems = self._control.ask("problems")
            raise Error(
                "\n".join(it["text"] for it in problems if it["node"] == self.name)
            )
        self.run(
            ["wait-for-ports", str(row["ports"]), str(limit)], timeout=limit + PATIENCE
        )

    def console(self) -> list[str]:
        """The lines of its console since `Lab.mark`."""
        return [row["text"] for row in self._lines_after(self._first_line)]

    def wait_console(self, text: str, timeout: float = PATIENCE) -> str:
        """Waits for a line that holds `text`, after `Lab.mark` and the line last waited for."""
        __tracebackhide__ = True
        seen = self._awaited_line

        def look() -> Row | None:
            nonlocal seen
            for row in self._lines_after(seen):
                seen = row["line"]
                if text in row["text"]:
                    return row
            return None

        found = poll(f"{text!r} on {self.name}'s console", timeout, look)
        self._awaited_line = seen
        return str(found["text"])

    def mark(self) -> None:
        """Its part of `Lab.mark`."""
        latest = self._control.latest("console", "line", node=self.name)
        self._first_line = self._awaited_line = latest

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Guest {self.name}>"

    def _lines_after(self, line: int) -> list[Row]:
        return self._control.rows_after("console", "line", line, node=self.name)

    def _row(self) -> Row:
        rows: list[Row] = self._control.ask("guests")
        return next(row for row in rows if row["node"] == self.name)

    def _switch(self, command: str) -> None:
        self._control.ask(command, node=self.name)
        # This is answered only once the machine has followed.
        self._row()
