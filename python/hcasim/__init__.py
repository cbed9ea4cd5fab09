"""Drive hcasim's simulated InfiniBand labs from Python and pytest."""

from .errors import (
    CommandFailed,
    CommandLost,
    Error,
    LabFailed,
    Refused,
    Timeout,
    Unreachable,
)
from .fault import Fault
from .guest import Guest
from .lab import Capture, Lab
from .process import Process

__all__ = [
    "Capture",
    "CommandFailed",
    "CommandLost",
    "Error",
    "Fault",
    "Guest",
    "Lab",
    "LabFailed",
    "Process",
    "Refused",
    "Timeout",
    "Unreachable",
]
