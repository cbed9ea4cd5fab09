"""The pytest plugin: the fixture `lab`, and what a failing test gets attached."""

import hashlib
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from . import evidence
from .errors import Error, Unreachable, printable
from .lab import Lab
from .sharing import Loan, Pool, discard

DEFAULT_OPTIONS = {"hosts": 2}
MAX_NAME = 100


@dataclass
class _Use:
    """A test's lab, and its evidence if that had to be taken before the report is made."""

    loan: Loan
    folders: pytest.TempPathFactory
    sections: list[evidence.Section] | None = None


_USE = pytest.StashKey[_Use]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("hcasim")
    option_help = "an option of `hcasim up` for every lab, as in profile=connectx5"
    group.addoption(
        "--hcasim-option",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help=option_help,
    )
    group.addoption(
        "--hcasim-join",
        type=Path,
        metavar="DIR",
        help="use the lab that is up in this directory",
    )
    group.addoption(
        "--hcasim-artifacts",
        type=Path,
        metavar="DIR",
        help="where failing tests leave their files (default: pytest's temporary directory)",
    )
    parser.addini("hcasim_options", f"one a line: {option_help}", type="linelist")
    parser.addini(
        "hcasim_labs", "how many labs each process keeps up at once", default="2"
    )


def pytest_configure(config: pytest.Config) -> None:
    marker = "hcasim(fresh=False, **options): the options of `hcasim up` for the fixture `lab`"
    config.addinivalue_line("markers", marker)
    if config.getoption("hcasim_join") and config.getoption("numprocesses", None):
        raise pytest.UsageError(
            "--hcasim-join names one lab, which several workers cannot share"
        )


@pytest.fixture(scope="session")
def _hcasim_pool(pytestconfig: pytest.Config) -> Iterator[Pool]:
    pool = Pool(int(pytestconfig.getini("hcasim_labs")))
    yield pool
    pool.close()


@pytest.fixture
def lab(
    request: pytest.FixtureRequest,
    _hcasim_pool: Pool,
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[Lab]:
    """A lab whose guests are ready, with active ports and no faults."""
    __tracebackhide__ = True
    config, wishes = request.config, _wishes(request)
    is_fresh = bool(wishes.pop("fresh", False))
    options = {**DEFAULT_OPTIONS, **_settings(config), **wishes}
    # The faults of a lab's start cannot be had again.
    is_fresh |= bool(options.get("fault"))

    own = None
    directory = None if is_fresh else _users_lab(config, wishes)
    if directory is None:
        own = _hcasim_pool.take(options, is_fresh=is_fresh)
        directory = own.directory
    is_kept = False
    try:
        loan = Loan(directory, is_users=own is None)
        use = request.node.stash[_USE] = _Use(loan, tmp_path_factory)
        yield loan.lab
        try:
            is_kept = _tidy_up(loan, must=own is None, may=not is_fresh)
            _check(loan)
        except Unreachable:
            if not loan.is_spoilt:
                raise
        except BaseException:
            is_kept, use.sections = False, _gather(request.node, use)
            raise
    finally:
        if own is not None and is_kept:
            _hcasim_pool.put_back(options, own)
        elif own is not None:
            discard(own)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    result = yield
    if _USE in item.stash:
        _check(item.stash[_USE].loan)
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    use = item.stash.get(_USE, None)
    if use is None:
        return report
    if call.excinfo is not None and not call.excinfo.errisinstance(
        pytest.skip.Exception
    ):
        use.loan.is_spoilt = True
        if call.when != "teardown":
            # They belong to this failure, even an expected one, and not to the teardown.
            with suppress(Error):
                use.loan.take_problems()
    if report.failed:
        for title, text in use.sections or _gather(item, use):
            # There it is also part of the failure in a JUnit file.
            if add_section := getattr(report.longrepr, "addsection", None):
                add_section(title, text)
            else:
                report.sections.append((title, text))
    if call.when == "teardown":
        del item.stash[_USE]
    return report


def _wishes(request: pytest.FixtureRequest) -> dict[str, object]:
    """The test's own options. The nearest marker wins, and an indirect parameter over that."""
    wishes: dict[str, object] = {}
    for marker in reversed(list(request.node.iter_markers("hcasim"))):
        if marker.args:
            pytest.fail(
                "the marker `hcasim` takes only named options, as in hosts=3", False
            )
        wishes |= marker.kwargs
    return wishes | dict(getattr(request, "param", {}))


def _settings(config: pytest.Config) -> dict[str, object]:
    """The options of every lab. The command line wins over the configuration file."""
    settings: dict[str, object] = {}
    for lines in config.getini("hcasim_options"), config.getoption("hcasim_option"):
        values: dict[str, list[str | bool]] = {}
        for line in lines:
            name, equals, value = (part.strip() for part in line.partition("="))
            name = name.removeprefix("--").replace("-", "_")
            values.setdefault(name, []).append(value if equals else True)
        settings |= values
    return settings


def _users_lab(config: pytest.Config, wishes: dict[str, object]) -> Path | None:
    """The lab of `--hcasim-join`, unless the test asks for more than its number of hosts."""
    given: Path | None = config.getoption("hcasim_join")
    if given is None:
        return None
    directory = config.invocation_params.dir / given
    return directory if wishes in ({}, {"hosts": len(Lab(directory).guests)}) else None


def _tidy_up(loan: Loan, *, must: bool, may: bool) -> bool:
    """Says whether the next test can have the lab."""
    if must:
        loan.restore()
        return True
    if not may or loan.is_spoilt or loan.has_lasting_changes():
        return False
    try:
        loan.restore()
    except Error:
        # A test is free to leave a guest with no driver.
        return False
    return not loan.has_lasting_changes()


def _check(loan: Loan) -> None:
    __tracebackhide__ = True
    if problems := loan.take_problems():
        pytest.fail(
            printable("\n".join(problem["text"] for problem in problems)), pytrace=False
        )


def _gather(item: pytest.Item, use: _Use) -> list[evidence.Section]:
    given = item.config.getoption("hcasim_artifacts")
    parent = (
        item.config.invocation_params.dir / given
        if given
        else use.folders.getbasetemp()
    )
    name = re.sub(r"[^\w.-]+", "-", item.nodeid, flags=re.ASCII)[-MAX_NAME:].strip(".-")
    folder = parent / f"{name}-{hashlib.sha256(item.nodeid.encode()).hexdigest()[:8]}"
    item.user_properties.append(("hcasim_artifacts", str(folder)))
    return evidence.gather(use.loan, folder)
