"""A command in a guest."""

import os
import shlex
import threading
from base64 import b64decode, b64encode
from collections.abc import Sequence
from queue import SimpleQueue
from signal import SIGKILL
from typing import Self

from .control import PATIENCE, Control, Row
from .errors import CommandFailed, CommandLost, Error, Timeout

#: A script for bash, or a program and its arguments.
Command = str | Sequence[str | bytes | os.PathLike[str]]

SHELL = ("bash", "-e", "-o", "pipefail", "-c")
MAX_INPUT = 32 << 10
MAX_OUTPUT = 256 << 20
SHOWN_OUTPUT = 2000


class Process:
    """A command that runs in a guest, or has ended. Its output is collected as it comes."""

    def __init__(
        self,
        control: Control,
        node: str,
        command: Command,
        stdin: str | bytes | None,
        timeout: float | None,
    ) -> None:
        words = [*SHELL, command] if isinstance(command, str) else command
        line = (
            command
            if isinstance(command, str)
            else shlex.join(map(os.fsdecode, command))
        )
        self._title = f"`{line}` on {node}"
        self._outputs = {"stdout": bytearray(), "stderr": bytearray()}
        self._cursors = dict.fromkeys(self._outputs, 0)
        self._ending: int | Error | None = None
        self._changed = threading.Condition()
        self._outgoing: SimpleQueue[Row | None] = SimpleQueue()

        self._connection = control.connect()
        request = {
            "command": "run",
            "node": node,
            "arguments": [{"base64": _encode(os.fsencode(word))} for word in words],
            "stdin": stdin is not None,
            "timeout": None if timeout is None else f"{timeout:f}s",
        }
        try:
            # The lab limits the wait for a guest that is booting.
            self._connection.ask(request, timeout=None)
        except BaseException:
            self._connection.close()
            raise
        if stdin is not None:
            data = stdin.encode() if isinstance(stdin, str) else stdin
            for start in range(0, len(data), MAX_INPUT):
                self._outgoing.put({"stdin": _encode(data[start : start + MAX_INPUT])})
            self._outgoing.put({"stdin": ""})
        threading.Thread(target=self._converse, daemon=True).start()

    @property
    def stdout_bytes(self) -> bytes:
        """Its standard output so far."""
        return self._output("stdout")

    @property
    def stderr_bytes(self) -> bytes:
        """Its standard error so far."""
        return self._output("stderr")

    @property
    def stdout(self) -> str:
        """Its standard output so far, as text."""
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """Its standard error so far, as text."""
        return self.stderr_bytes.decode(errors="replace")

    @property
    def is_running(self) -> bool:
        return self._ending is None

    @property
    def status(self) -> int | None:
        """Its exit status as a shell gives it, once it has got to its end."""
        return self._ending if isinstance(self._ending, int) else None

    def wait(self, timeout: float | None = PATIENCE, *, check: bool = True) -> Self:
        """Waits for its end. With `check`, a status other than 0 is an error."""
        __tracebackhide__ = True
        with self._changed:
            self._changed.wait_for(lambda: not self.is_running, timeout)
        if self._ending is None:
            raise Timeout(self._tell(f"has not ended within {timeout} s"))
        if isinstance(self._ending, Error):
            raise self._ending
        if check and self._ending != 0:
            raise CommandFailed(
                self._tell(f"ended with status {self._ending}"), self._ending
            )
        return self

    def wait_output(self, text: str, timeout: float = PATIENCE) -> None:
        """Waits until it writes `text` to either output, after what earlier waits found there."""
        __tracebackhide__ = True
        wanted, searched, is_found = text.encode(), dict(self._cursors), False

        def is_over() -> bool:
            nonlocal is_found
            for name, output in self._outputs.items():
                if (place := output.find(wanted, searched[name])) >= 0:
                    self._cursors[name], is_found = place + len(wanted), True
                    return True
                searched[name] = max(searched[name], len(output) - len(wanted))
            return not self.is_running

        with self._changed:
            if not self._changed.wait_for(is_over, timeout):
                raise Timeout(
                    self._tell(f"has not written {text!r} within {timeout} s")
                )
        if not is_found:
            status = self.wait(check=False).status or 0
            raise CommandFailed(
                self._tell(f"ended with status {status} before {text!r}"), status
            )

    def signal(self, number: int) -> None:
        """Sends a signal to its process group."""
        self._outgoing.put({"signal": int(number)})

    def kill(self, timeout: float = PATIENCE) -> None:
        """Kills it if it still runs, and waits until it has gone."""
        self.signal(SIGKILL)
        with self._changed:
            if not self._changed.wait_for(lambda: not self.is_running, timeout):
                self._connection.hang_up()
                raise Timeout(self._tell(f"has not died within {timeout} s"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def __repr__(self) -> str:
        return f"<{self._title}: {'running' if self._ending is None else repr(self._ending)}>"

    def _output(self, name: str) -> bytes:
        with self._changed:
            return bytes(self._outputs[name])

    def _tell(self, news: str) -> str:
        lines = [f"{self._title} {news}"]
        with self._changed:
            for name, output in self._outputs.items():
                end = output[-SHOWN_OUTPUT:].decode(errors="replace")
                lines += [f"{name} | {line}" for line in end.splitlines()]
        return "\n".join(lines)

    def _converse(self) -> None:
        # On a thread of its own, as the command may not read its input.
        sender = threading.Thread(target=self._send, daemon=True)
        sender.start()
        ending: int | Error
        try:
            ending = self._collect()
        except Error as error:
            ending = error
        self._connection.hang_up()
        self._outgoing.put(None)
        sender.join()
        self._connection.close()
        with self._changed:
            self._ending = ending
            self._changed.notify_all()

    def _send(self) -> None:
        for message in iter(self._outgoing.get, None):
            self._connection.send(message)

    def _collect(self) -> int:
        while "exit" not in (message := self._connection.receive()):
            if lost := message.get("lost"):
                text = f"{self._tell('did not get to its end')}\n{lost['message']}"
                is_late = lost["cause"] == "timed-out"
                raise Timeout(text) if is_late else CommandLost(text, lost["cause"])
            with self._changed:
                for name, output in self._outputs.items():
                    output += b64decode(message.get(name, ""))
                    if len(output) > MAX_OUTPUT:
                        raise Error(self._tell(f"wrote over {MAX_OUTPUT >> 20} MiB"))
                self._changed.notify_all()
        return int(message["exit"]["status"])


def _encode(data: bytes) -> str:
    return b64encode(data).decode()
