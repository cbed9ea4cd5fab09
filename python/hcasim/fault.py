"""A fault that has been injected."""

from typing import Self

from .control import PATIENCE, Control, Row, poll


class Fault:
    """A fault in a lab. As a context manager, it is cleared at the block's end."""

    def __init__(self, control: Control, id: int) -> None:
        self.id = id
        self._control = control

    @property
    def state(self) -> str:
        """`waiting`, `active`, `spent` or `ended`."""
        return str(self._row()["state"])

    @property
    def fired(self) -> int:
        """How often it has fired."""
        return int(self._row()["fired"])

    def wait_fired(self, timeout: float = PATIENCE) -> None:
        """Waits until it has fired at least once."""
        __tracebackhide__ = True
        poll(f"`{self._row()['text']}` to fire", timeout, lambda: self.fired)

    def wait_ended(self, timeout: float = PATIENCE) -> None:
        """Waits until its time has run out."""
        __tracebackhide__ = True
        poll(f"`{self._row()['text']}` to end", timeout, lambda: self.state == "ended")

    def clear(self) -> None:
        """Ends it, and undoes what lasts of it."""
        self._control.ask("clear", id=self.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def _row(self) -> Row:
        rows: list[Row] = self._control.ask("faults")
        return next(row for row in rows if row["id"] == self.id)
