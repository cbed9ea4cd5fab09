"""For gdb: loads the symbols of a guest's modules, whenever the guest has loaded one."""

import mmap
import os
import re
import struct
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


class Modules(gdb.Command):  # type: ignore[misc]
    """Look again for the files of the guest's modules, also in DIR.
    Usage: hcasim-modules [DIR]"""

    def __init__(self, folders: list[str]) -> None:
        super().__init__("hcasim-modules", gdb.COMMAND_FILES, gdb.COMPLETE_FILENAME)
        self.folders = folders
        self.files: dict[str, list[str]] = {}
        # By name: the module's address, and one within it if gdb has its symbols.
        self.known: dict[str, tuple[int, int | None]] = {}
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

    def update(self, starting: str | None = None) -> None:
        try:
            loaded = {
                it["name"].string(errors="replace"): it for it in loaded_modules()
            }
            for name, (address, code) in list(self.known.items()):
                if name == starting or int(loaded.get(name, 0)) != address:
                    del self.known[name]
                    if code:
                        gdb.execute(f"remove-symbol-file -a {code:#x}", to_string=True)
            for name, module in loaded.items():
                if name not in self.known:
                    self.known[name] = (int(module), self.add(name, module))
        except gdb.MemoryError:
            pass  # The kernel has not started yet, or the CPU is in a user's program.

    def add(self, name: str, module: gdb.Value) -> int | None:
        sections = sections_of(module) if name in self.files else {}
        if BUILD_ID not in sections:
            return None
        for path in self.files[name]:
            if is_built_as(path, sections[BUILD_ID]):
                places = "".join(f" -s {it} {at:#x}" for it, at in sections.items())
                gdb.execute(f"add-symbol-file {quoted(path)}{places}", to_string=True)
                return sections[BUILD_ID]
        return None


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
        self.modules.update(module["name"].string(errors="replace"))
        return False


def follow(folders: list[str], source: list[str]) -> None:
    for folder in source:
        gdb.execute(f"directory {quoted(folder)}", to_string=True)
    gdb.execute("set breakpoint pending on")
    gdb.events.stop.connect(Modules(folders).stopped)
