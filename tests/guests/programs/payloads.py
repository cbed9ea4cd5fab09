"""Moves random payloads between two guests over RC, and compares every byte.

Usage: payloads.py SEED ROUNDS [SERVER]

Both sides draw the same cases from the seed, so each knows what must arrive. The side that
receives a payload checks its whole buffer, so bytes written outside the scatter list count too.
"""

import os
import random
import socket
import struct
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pyverbs import enums
from pyverbs.addr import GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

CARD = min(os.listdir("/sys/class/infiniband"))
PORT = 18600
MTUS = {256: 1, 1024: 3, 2048: 4, 4096: 5}
MAX_ENTRIES = 8
MAX_INLINE = 200
LARGEST = 300_000
GAP = 70
ATOMIC_ROUNDS = 20
ACCESS = (
    enums.IBV_ACCESS_LOCAL_WRITE
    | enums.IBV_ACCESS_REMOTE_WRITE
    | enums.IBV_ACCESS_REMOTE_READ
    | enums.IBV_ACCESS_REMOTE_ATOMIC
)
OPCODES = {
    ("send", False): enums.IBV_WR_SEND,
    ("send", True): enums.IBV_WR_SEND_WITH_IMM,
    ("write", False): enums.IBV_WR_RDMA_WRITE,
    ("write", True): enums.IBV_WR_RDMA_WRITE_WITH_IMM,
    ("read", False): enums.IBV_WR_RDMA_READ,
}

# Offsets and lengths in a side's buffer.
Pieces = list[tuple[int, int]]


@dataclass
class Case:
    verb: str
    payload: bytes
    client_pieces: Pieces
    server_pieces: Pieces
    immediate: int | None
    inline: bool


def scatter(chance: random.Random, size: int, entries: int) -> Pieces:
    """Cuts size bytes into pieces with odd gaps between them, in any order."""
    if size == 0:
        return []
    cuts = sorted(chance.sample(range(1, size), min(entries, size) - 1))
    pieces, offset = [], 0
    for start, end in zip([0, *cuts], [*cuts, size], strict=True):
        offset += chance.randrange(1, GAP)
        pieces.append((offset, end - start))
        offset += end - start
    chance.shuffle(pieces)
    return pieces


def cases(chance: random.Random, mtu: int, rounds: int) -> Iterator[Case]:
    sizes = [0, 1, 3, 61, mtu - 1, mtu, mtu + 1, 3 * mtu, 4097, 65536]
    sizes += [int(LARGEST ** chance.random()) for _ in range(rounds)] + [LARGEST]
    for size in sizes:
        for verb in ["send", "write", "read"]:
            server_entries = chance.randint(1, MAX_ENTRIES) if verb == "send" else 1
            optional = verb != "read" and chance.random() < 0.5
            yield Case(
                verb,
                chance.randbytes(size),
                scatter(chance, size, chance.randint(1, MAX_ENTRIES)),
                scatter(chance, size, server_entries),
                chance.getrandbits(31) if optional else None,
                verb != "read" and size <= MAX_INLINE and chance.random() < 0.5,
            )


def image(pieces: Pieces, payload: bytes, filler: bytes) -> bytes:
    """A buffer with the payload in the pieces, and filler elsewhere."""
    content, taken = bytearray(filler * (len(payload) + (MAX_ENTRIES + 1) * GAP)), 0
    for offset, length in pieces:
        content[offset : offset + length] = payload[taken : taken + length]
        taken += length
    return bytes(content)


class Side:
    def __init__(self, peer: socket.socket) -> None:
        self.peer = peer
        self.context = Context(name=CARD)
        self.pd = PD(self.context)
        self.cq = CQ(self.context, 16)
        self.mr = MR(self.pd, LARGEST + (MAX_ENTRIES + 1) * GAP, ACCESS)

    def swap(self, *numbers: int) -> tuple[int, ...]:
        """Trades numbers with the other side, and so also waits for it."""
        layout = struct.Struct(f"!B{len(numbers)}Q")
        self.peer.sendall(layout.pack(0, *numbers))
        return layout.unpack(self.peer.recv(layout.size, socket.MSG_WAITALL))[1:]

    def connect(self, mtu: int) -> None:
        limits = QPCap(4, 4, MAX_ENTRIES, MAX_ENTRIES, MAX_INLINE)
        kind = QPInitAttr(enums.IBV_QPT_RC, scq=self.cq, rcq=self.cq, cap=limits)
        self.qp = QP(self.pd, kind)
        lid, qpn, self.rkey, self.remote = self.swap(
            self.context.query_port(1).lid, self.qp.qp_num, self.mr.rkey, self.mr.buf
        )
        path = QPAttr(path_mtu=MTUS[mtu])
        path.ah_attr = AHAttr(dlid=lid) if lid else self.roce_path()
        path.dest_qp_num, path.qp_access_flags = qpn, ACCESS
        # The sequence numbers wrap in the course of the test.
        path.sq_psn = path.rq_psn = 0xFFFFE0
        path.max_rd_atomic = path.max_dest_rd_atomic = 1
        path.timeout, path.retry_cnt, path.rnr_retry, path.min_rnr_timer = 18, 7, 7, 12
        self.qp.to_rts(path)

    def roce_path(self) -> AHAttr:
        """Between the IPv4 addresses, with the port's latest version of RoCE."""
        mapped = "0000:0000:0000:0000:0000:ffff:"
        own, far = (
            mapped + socket.inet_aton(end[0]).hex(":", 2)
            for end in (self.peer.getsockname(), self.peer.getpeername())
        )
        fits = [i for i in range(8) if self.context.query_gid(1, i).gid == own]
        index = max(fits, key=lambda i: self.context.query_gid_type(1, i))
        return AHAttr(is_global=1, gr=GlobalRoute(dgid=GID(far), sgid_index=index))

    def atomic(self, opcode: int, operand: int, swap: int = 0) -> int:
        request = SendWR(opcode=opcode, num_sge=1, sg=self.entries([(0, 8)]))
        request.set_wr_atomic(self.rkey, self.remote, operand, swap)
        self.qp.post_send(request)
        self.completion()
        return int.from_bytes(self.mr.read(8, 0), "little")

    def count(self, is_client: bool) -> None:
        """Each round adds 3 to the server's word, and then doubles it."""
        self.mr.write(bytes(8), 8)
        self.swap()
        word = 0
        for _ in range(ATOMIC_ROUNDS):
            if is_client:
                assert self.atomic(enums.IBV_WR_ATOMIC_FETCH_AND_ADD, 3) == word
                swap = enums.IBV_WR_ATOMIC_CMP_AND_SWP
                assert self.atomic(swap, word + 3, 2 * (word + 3)) == word + 3
            word = 2 * (word + 3)
        self.swap()
        assert is_client or self.mr.read(8, 0) == word.to_bytes(8, "little")

    def entries(self, pieces: Pieces) -> list[Any]:
        # pyverbs takes no request without an entry.
        pieces = pieces or [(0, 0)]
        return [SGE(self.mr.buf + at, length, self.mr.lkey) for at, length in pieces]

    def completion(self) -> Any:
        while not (found := self.cq.poll(1)[1]):
            pass
        assert found[0].status == enums.IBV_WC_SUCCESS, str(found[0])
        return found[0]

    def request(self, case: Case) -> None:
        entries = self.entries(case.client_pieces)
        request = SendWR(
            opcode=OPCODES[case.verb, case.immediate is not None],
            num_sge=len(entries),
            sg=entries,
            send_flags=enums.IBV_SEND_SIGNALED | enums.IBV_SEND_INLINE * case.inline,
        )
        request.imm_data = case.immediate or 0
        offset = case.server_pieces[0][0] if case.server_pieces else 0
        request.set_wr_rdma(self.rkey, self.remote + offset)
        self.swap()
        self.qp.post_send(request)
        self.completion()
        self.swap()

    def respond(self, case: Case) -> None:
        completes = case.verb == "send" or case.immediate is not None
        if completes:
            entries = self.entries(case.server_pieces if case.verb == "send" else [])
            self.qp.post_recv(RecvWR(num_sge=len(entries), sg=entries))
        self.swap()
        self.swap()
        if completes:
            received = self.completion()
            assert received.byte_len == len(case.payload), str(received)
            has_immediate = received.wc_flags & enums.IBV_WC_WITH_IMM
            assert (received.imm_data if has_immediate else None) == case.immediate

    def carry_out(self, case: Case, is_client: bool) -> bool:
        """Returns whether this side received the payload."""
        pieces = case.client_pieces if is_client else case.server_pieces
        receives = is_client == (case.verb == "read")
        filler = b"\xa5" if receives else b"\x5a"
        expected = image(pieces, case.payload, filler)
        self.mr.write(filler * len(expected) if receives else expected, len(expected))
        (self.request if is_client else self.respond)(case)
        assert self.mr.read(len(expected), 0) == expected, (case.verb, pieces)
        return receives


def main(seed: str, rounds: str, server: str | None = None) -> None:
    if server:
        peer = socket.create_connection((server, PORT))
    else:
        peer = socket.create_server(("", PORT)).accept()[0]
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    side, chance = Side(peer), random.Random(seed)
    active_mtu = Context(name=CARD).query_port(1).active_mtu
    for mtu in [mtu for mtu, code in MTUS.items() if code <= active_mtu]:
        side.connect(mtu)
        drawn = cases(chance, mtu, int(rounds))
        equal = [case.verb for case in drawn if side.carry_out(case, bool(server))]
        for verb in sorted(set(equal)):
            print(f"MTU {mtu}: {equal.count(verb)} of {verb} equal")
        side.count(bool(server))
        print(f"MTU {mtu}: {2 * ATOMIC_ROUNDS} atomics found what they should")


if __name__ == "__main__":
    main(*sys.argv[1:])
