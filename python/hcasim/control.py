"""The control socket: one JSON object a line, each way."""

import json
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from .errors import Refused, Timeout, Unreachable

Row = dict[str, Any]
T = TypeVar("T")

#: How many seconds a wait lasts unless it is told.
PATIENCE = 60.0
POLL = 0.02
#: The most rows that the lab lists at once.
MAX_COUNT = 65_535


class Connection:
    """One connection to a lab."""

    def __init__(self, directory: Path) -> None:
        path = directory / "control.sock"
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.connect(str(path))
        except OSError as error:
            self._socket.close()
            raise Unreachable(f"no lab listens on {path}: {error}") from None
        self._lines = self._socket.makefile("rb")

    def send(self, message: Row) -> None:
        # A lab that hangs up says why first, so the next receive has the better error.
        with suppress(OSError):
            self._socket.sendall(json.dumps(message, default=str).encode() + b"\n")

    def receive(self, timeout: float | None = None) -> Row:
        """Gives the next line. After a `Timeout`, the connection is of no more use."""
        try:
            self._socket.settimeout(timeout)
            line = self._lines.readline()
        except TimeoutError:
            raise Timeout(f"the lab has not answered within {timeout} s") from None
        except OSError as error:
            raise Unreachable(f"the lab does not answer: {error}") from None
        if not line.endswith(b"\n"):
            raise Unreachable("the lab has stopped")
        message: Row = json.loads(line)
        if "error" in message:
            raise Refused(message["error"])
        return message

    def ask(self, request: Row, timeout: float | None = PATIENCE) -> Any:
        self.send(request)
        return self.receive(timeout)["ok"]

    def hang_up(self) -> None:
        """Ends the waits of other threads too."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Control:
    """A lab's socket. Each request has a connection of its own, so threads can share this."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def connect(self) -> Connection:
        return Connection(self.directory)

    def ask(self, command: str, /, **fields: object) -> Any:
        # `for` and `from` are Python's keywords.
        named = {name.removesuffix("_"): value for name, value in fields.items()}
        with self.connect() as connection:
            return connection.ask({"command": command, **named})

    def rows_after(
        self, command: str, key: str, since: int, **fields: object
    ) -> list[Row]:
        """All the rows of a list whose number, in `key`, is above `since`."""
        rows: list[Row] = []
        while True:
            page = self.ask(command, since=since, count=MAX_COUNT, **fields)
            rows += page
            if len(page) < MAX_COUNT:
                return rows
            since = page[-1][key]

    def latest(self, command: str, key: str, **fields: object) -> int:
        """The number of a list's last row, or 0."""
        return max(
            (row[key] for row in self.ask(command, count=1, **fields)), default=0
        )


def poll(awaited: str, timeout: float, look: Callable[[], T | None]) -> T:
    """Looks until it sees something that is true."""
    deadline = time.monotonic() + timeout
    while not (found := look()):
        if time.monotonic() > deadline:
            raise Timeout(f"waited {timeout} s in vain for {awaited}")
        time.sleep(POLL)
    return found
