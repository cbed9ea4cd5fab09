"""What can go wrong."""


def printable(text: str) -> str:
    """Spells out whatever in a guest's text would steer a terminal."""
    return "".join(
        c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text
    )


class Error(Exception):
    """The base of this package's errors."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class Refused(Error):
    """The lab has refused a request, which has changed nothing."""


class Unreachable(Error):
    """No lab listens, or it has stopped answering."""


class Timeout(Error):
    """A wait, or a command, has taken too long."""


class LabFailed(Error):
    """A lab did not start, or did not end well. `status` is hcasim's exit status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (str(self), self.status)


class CommandFailed(Error):
    """A command in a guest has ended with another `status` than 0, or too early."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (str(self), self.status)


class CommandLost(Error):
    """A command did not get to its end. `cause` says why, such as `powered-off`."""

    def __init__(self, message: str, cause: str) -> None:
        super().__init__(message)
        self.cause = cause

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (str(self), self.cause)
