"""For gdb: loads the symbols of a guest's modules, whenever the guest has loaded one."""

import itertools
import mmap
import os
import re
import shutil
import struct
import tempfile
from collections.abc import Iterator

import gdb
import gdb.types

# Far above any real kernel's. A broken guest's lists may have no end.
MAX_ITEMS = 4096
BUILD_ID = ".note.gnu.build-id"


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def loaded_modules() -> Iterator[gdb.Value]:
    module = gdb.lookup_type("struct module")
    head = gdb.lookup_global_symbol("modules") or gdb.lookup_static_symbol("modules")
    link = head.value()["next"]
    for _ in range(MAX_ITEMS):
        if link == head.value().address:
            return
        start = int(link) - module["list"].bitpos // 8
        yield gdb.Value(start).cast(module.pointer())
        link = link["next"]


def name_of(module: gdb.Value) -> str:
    return str(module["name"].string(errors="replace"))


def has_started(module: gdb.Value) -> bool:
    return str(module["state"]) in ("MODULE_STATE_LIVE", "MODULE_STATE_GOING")


def place_of(module: gdb.Value) -> tuple[int, bool]:
    return int(module), has_started(module)


def sections_of(module: gdb.Value) -> dict[str, int]:
    """What /sys/module/NAME/sections shows."""
    sections = {}
    group = module["sect_attrs"]
    for index in range(MAX_ITEMS if group else 0):
        file = group["grp"]["bin_attrs"][index]
        if not file:
            break
        # Before Linux 6.14, the address follows the file.
        if gdb.types.has_field(group.type.target(), "nsections"):
            address = group["attrs"][index]["address"]
        else:
            address = file["private"]
        name = file["attr"]["name"].string(errors="replace")
        if re.fullmatch(r"[\w.][\w.-]*", name):
            sections[name] = int(address)
    return sections


def is_built_as(path: str, note_address: int) -> bool:
    """Whether the file has the build ID that lies at this address in the guest."""
    read = gdb.selected_inferior().read_memory
    name_size, id_size = struct.unpack("<II", read(note_address, 8))
    note = bytes(read(note_address, 12 + min(name_size + id_size, 64)))
    try:
        with (
            open(path, "rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
        ):
            return content.find(note) >= 0
    except (OSError, ValueError):
        return False


def copy_without_addresses(path: str, copy: str) -> None:
    """If the linker gave any section an address, gdb misplaces all code outside .text."""
    shutil.copyfile(path, copy)
    with open(copy, "r+b") as file, mmap.mmap(file.fileno(), 0) as elf:
        table, size, count = struct.unpack_from("<40xQ10xHH", elf)
        for header in range(table, table + size * count, size):
            struct.pack_into("<Q", elf, header + 16, 0)


class Modules(gdb.Command):  # type: ignore[misc]
    """Look again for the files of the guest's modules, also in DIR.
    Usage: hcasim-modules [DIR]"""

    def __init__(self, folders: list[str]) -> None:
        super().__init__("hcasim-modules", gdb.COMMAND_FILES, gdb.COMPLETE_FILENAME)
        self.folders = folders
        self.files: dict[str, list[str]] = {}
        # By name: where the module is, and the file from which gdb has its symbols.
        self.known: dict[str, tuple[tuple[int, bool], str | None]] = {}
        self.copies = tempfile.TemporaryDirectory(prefix="hcasim-gdb-")
        self.numbers = itertools.count()
        self.watch: gdb.Breakpoint | None = None
        self.search()

    def invoke(self, argument: str, from_tty: bool) -> None:
        self.folders += map(os.path.expanduser, gdb.string_to_argv(argument))
        self.search()
        self.known = {name: it for name, it in self.known.items() if it[1]}
        self.update()

    def search(self) -> None:
        self.files = {}
        for top in self.folders:
            for folder, _, names in os.walk(top):
                for name in filter(lambda name: name.endswith(".ko"), names):
                    path = os.path.join(folder, name)
                    # A guest may have named the file, and a new line would start a new command.
                    if path.isprintable() and os.path.isfile(path):
                        module = name.removesuffix(".ko").replace("-", "_")
                        self.files.setdefault(module, []).append(path)

    def stopped(self, _: object) -> None:
        if not gdb.lookup_global_symbol("start_kernel"):
            return
        if self.watch is None:
            self.watch = ModuleStart(self)
        self.update()

    def update(self) -> None:
        try:
            loaded = {name_of(module): module for module in loaded_modules()}
            for name, (place, _) in list(self.known.items()):
                if name not in loaded or place_of(loaded[name]) != place:
                    self.forget(name)
            for name, module in loaded.items():
                if name not in self.known:
                    self.known[name] = (place_of(module), self.add(name, module))
        except gdb.MemoryError:
            pass  # The kernel has not started yet, or the CPU is in a user's program.

    def forget(self, name: str) -> None:
        _, copy = self.known.pop(name, (None, None))
        if copy:
            gdb.execute(f"remove-symbol-file {quoted(copy)}", to_string=True)
            os.remove(copy)

    def add(self, name: str, module: gdb.Value) -> str | None:
        sections = sections_of(module) if name in self.files else {}
        if BUILD_ID not in sections:
            return None
        fitting = (it for it in self.files[name] if is_built_as(it, sections[BUILD_ID]))
        path = next(fitting, None)
        if path is None:
            return None
        # Once a module has started, the next one gets the memory of its init sections.
        if has_started(module):
            sections = {it: at for it, at in sections.items() if it[:5] != ".init"}
        # gdb would take a name that it has seen before for the same file.
        copy = os.path.join(self.copies.name, f"{name}.{next(self.numbers)}.ko")
        copy_without_addresses(path, copy)
        places = "".join(f" -s {it} {at:#x}" for it, at in sections.items())
        gdb.execute(f"add-symbol-file {quoted(copy)}{places}", to_string=True)
        return copy


class ModuleStart(gdb.Breakpoint):  # type: ignore[misc]
    """Catches a module before its first instruction."""

    def __init__(self, modules: Modules) -> None:
        # Under KVM, no other kind can be set before the kernel is in memory.
        super().__init__("*do_init_module", gdb.BP_HARDWARE_BREAKPOINT, internal=True)
        self.modules = modules

    def stop(self) -> bool:
        module = gdb.parse_and_eval("(struct module *) $rdi")
        # It may have been built since the last search. The kernel's own have no taint.
        if int(module["taints"]):
            self.modules.search()
        self.modules.forget(name_of(module))
        # With no breakpoint, the symbols can wait until the guest is stopped.
        if any(breakpoint.visible for breakpoint in gdb.breakpoints()):
            self.modules.update()
        return False


def follow(folders: list[str], source: list[str]) -> None:
    for folder in source:
        gdb.execute(f"directory {quoted(folder)}", to_string=True)
    gdb.execute("set breakpoint pending on")
    gdb.events.stop.connect(Modules(folders).stopped)
