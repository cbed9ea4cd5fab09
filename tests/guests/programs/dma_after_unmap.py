"""A faulty user-space driver: it gives the card a mailbox that it has unmapped.

Takes the card from mlx4_core through VFIO, and prints the status and firmware version
that QUERY_FW gives before and after the mailbox leaves the IOMMU.
"""

import ctypes
import fcntl
import mmap
import os
import struct
from pathlib import Path

ADDRESS = "0000:01:00.0"
DEVICE = Path("/sys/bus/pci/devices", ADDRESS)

# Requests and numbers of linux/vfio.h.
SET_IOMMU, SET_CONTAINER, GET_DEVICE_FD = 0x3B66, 0x3B68, 0x3B6A
MAP_DMA, UNMAP_DMA = 0x3B71, 0x3B72
TYPE1_V2, READ_WRITE = 3, 3
CONFIG_SPACE = 7 << 40

MEMORY_AND_BUS_MASTER = 6
HCR, GO, TOGGLE, QUERY_FW = 0x80680, 1 << 23, 1 << 21, 4
MAILBOX = 0x12345000


def open_card() -> tuple[int, int]:
    """Returns the descriptors of the container and the device."""
    (DEVICE / "driver/unbind").write_text(ADDRESS)
    (DEVICE / "driver_override").write_text("vfio-pci")
    Path("/sys/bus/pci/drivers_probe").write_text(ADDRESS)
    container = os.open("/dev/vfio/vfio", os.O_RDWR)
    group = os.open(f"/dev/vfio/{(DEVICE / 'iommu_group').resolve().name}", os.O_RDWR)
    fcntl.ioctl(group, SET_CONTAINER, struct.pack("i", container))
    fcntl.ioctl(container, SET_IOMMU, TYPE1_V2)
    device = fcntl.ioctl(group, GET_DEVICE_FD, bytearray(ADDRESS.encode() + b"\0"))
    os.pwrite(device, struct.pack("<H", MEMORY_AND_BUS_MASTER), CONFIG_SPACE + 4)
    return container, device


def query_firmware(device: int, page: mmap.mmap, toggle: int) -> str:
    page[:] = bytes(len(page))
    for index, word in enumerate([0, 0, 0, 0, MAILBOX, 0, GO | toggle | QUERY_FW]):
        os.pwrite(device, struct.pack(">I", word), HCR + 4 * index)
    while (control := int.from_bytes(os.pread(device, 4, HCR + 24))) & GO:
        pass
    major, patch, minor = struct.unpack_from(">3H", page, 2)
    return f"status {control >> 24}, firmware {major}.{minor}.{patch}"


def main() -> None:
    container, device = open_card()
    page = mmap.mmap(-1, mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(page))
    mapping = struct.pack("2I3Q", 32, READ_WRITE, start, MAILBOX, len(page))
    fcntl.ioctl(container, MAP_DMA, mapping)
    print("mapped:", query_firmware(device, page, TOGGLE))
    fcntl.ioctl(container, UNMAP_DMA, struct.pack("2I2Q", 24, 0, MAILBOX, len(page)))
    print("unmapped:", query_firmware(device, page, 0))


if __name__ == "__main__":
    main()
