"""Masked atomics, which only the kernel can post, through an RDS socket.

Usage: rds_atomics.py request|respond REQUESTER_ADDRESS RESPONDER_ADDRESS

RDS registers its own memory without the right to atomics (rds_ib_post_reg_frmr), so no card lets
one RDS socket do them on another. The responder here is a verbs program on RDS's port instead.
"""

import ctypes
import os
import socket
import struct
import subprocess
import sys

from connecting import RECEIVES, add_qp, expect_event, listen, take_request, with_data
from pyverbs import cm_enums, enums
from pyverbs.mr import MR

RDS_PORT = 18634
CONTROL_PORT = 18603
# From linux/rds.h.
STATUS, ADD, SWAP, MASKED_ADD, MASKED_SWAP = 4, 6, 7, 8, 9
NOTIFY_ME, SILENT = 0x20, 0x40

FIRST = 0x01FF_7FFF_FFFF_00FF
# Each operation, its operands, and what it must leave in memory.
STEPS = [
    # The addend, and the top bit of each field.
    (MASKED_ADD, [0x0101_0001_0001_0001, 0x8080_8000_8000_8080], 0x0200_8000_0000_0000),
    (ADD, [0x0000_8000_0000_1234], 0x0201_0000_0000_1234),
    # What to compare and swap, then the mask of each.
    (MASKED_SWAP, [0x77_34, 2**64 - 1, 0xFF, 0xFF00_0000], 0x0201_0000_FF00_1234),
    (MASKED_SWAP, [0x77_34, 0, 0xFFF, 2**64 - 1], 0x0201_0000_FF00_1234),
    (MASKED_SWAP, [0, 0xAB << 56, 0, 0xF0 << 56], 0xA201_0000_FF00_1234),
    (SWAP, [0xA201_0000_FF00_1234, 5], 5),
]


def request(own: str, responder: str) -> None:
    control = socket.create_connection((responder, CONTROL_PORT))
    key, address = struct.unpack("2Q", control.recv(16, socket.MSG_WAITALL))
    subprocess.run(["modprobe", "rds_rdma"], check=True)
    rds = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
    rds.bind((own, 0))
    original, expected = ctypes.c_uint64(), FIRST
    for token, (kind, operands, left) in enumerate(STEPS):
        places = key, ctypes.addressof(original), address
        padded = [*operands, 0, 0, 0][:4]
        arguments = struct.pack("9Q", *places, *padded, NOTIFY_ME | SILENT, token)
        rds.sendmsg([], [(socket.SOL_RDS, kind, arguments)], 0, (responder, 1))
        [(_, notice, content)] = rds.recvmsg(0, 64)[1]
        assert (notice, *struct.unpack_from("Qi", content)) == (STATUS, token, 0)
        assert original.value == expected, f"step {token} found {original.value:#x}"
        expected = left
    # RDS would go on calling a responder that had ended, so it goes first.
    rds.close()
    subprocess.run(["rmmod", "rds_rdma", "rds"], check=True)
    print(f"{len(STEPS)} atomics found what they should")


def respond(requester: str, own: str) -> None:
    listener = listen(own, RDS_PORT)
    access = enums.IBV_ACCESS_LOCAL_WRITE | enums.IBV_ACCESS_REMOTE_ATOMIC
    target = MR(listener.pd, 8, access)
    target.write(struct.pack("Q", FIRST), 8)
    control = socket.create_server((own, CONTROL_PORT)).accept()[0]
    control.sendall(struct.pack("2Q", target.rkey, target.buf))

    endpoint, _ = take_request(listener)
    _cq = add_qp(endpoint)
    # What RDS sends beside the atomics is of no interest.
    sink = endpoint.reg_msgs(8192)
    for _index in range(RECEIVES):
        endpoint.post_recv(sink)
    # Both addresses, then version 3.1, with no flow control.
    addresses = socket.inet_aton(own) + socket.inet_aton(requester)
    endpoint.accept(with_data(addresses + bytes([3, 1]) + bytes(22)))
    expect_event(endpoint, cm_enums.RDMA_CM_EVENT_ESTABLISHED).ack_cm_event()
    control.recv(1)
    print(f"memory holds {struct.unpack('Q', target.read(8, 0))[0]}", flush=True)
    os._exit(0)


if __name__ == "__main__":
    {"request": request, "respond": respond}[sys.argv[1]](*sys.argv[2:])
