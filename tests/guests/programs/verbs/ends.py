"""Both ends of a connection in one process, for the tests in this folder.

The first end is on port 1. The second is on the port that FAR_PORT names: on port 1 the card
loops packets back, and on port 2 they cross the switch.
"""

import faulthandler
import os
import time
import unittest
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pyverbs import enums as e
from pyverbs.addr import AH, AHAttr
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

FAR_PORT = int(os.environ.get("FAR_PORT", "1"))
SIZE = 16384
GRH_ROOM = 40
QKEY = 0x1234
HANG_SECONDS = 60
REMOTE = (
    e.IBV_ACCESS_REMOTE_READ | e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_ATOMIC
)
LOCAL = e.IBV_ACCESS_LOCAL_WRITE
CARD = Path("/sys/class/infiniband/mlx4_0")
CLOCK_MONOTONIC_COARSE = 6


def read_counters(port: int | None, names: Iterable[str]) -> dict[str, int]:
    """The diagnostic counters of the card, or of a port, as they are now."""
    folder = (CARD / f"ports/{port}" if port else CARD) / "hw_counters"
    (folder / "lifespan").write_text("0")
    # Even so, Linux repeats its last answer until its tick count has moved. The coarse
    # clock moves just after that count, so its second step is sure to follow one.
    for _ in range(2):
        tick = time.clock_gettime_ns(CLOCK_MONOTONIC_COARSE)
        while time.clock_gettime_ns(CLOCK_MONOTONIC_COARSE) == tick:
            pass
    return {name: int((folder / name).read_text()) for name in names}


class End:
    """A QP with its own PD, CQ and buffer, unless it is given others."""

    def __init__(
        self, context: Any, port: int, kind: int = e.IBV_QPT_RC, **given: Any
    ) -> None:
        self.port, self.lid = port, context.query_port(port).lid
        self.pd = given.get("pd") or PD(context)
        self.cq = given.get("cq") or CQ(context, 255)
        self.srq = given.get("srq")
        self.mr = MR(self.pd, SIZE, LOCAL | REMOTE | e.IBV_ACCESS_MW_BIND)
        room = given.get("cap") or QPCap(64, 64)
        self.qp = QP(
            self.pd,
            QPInitAttr(kind, None, self.cq, self.cq, self.srq, room, 0),
        )

    def connect(self, lid: int, qpn: int, **changes: Any) -> None:
        path = QPAttr(port_num=self.port, path_mtu=e.IBV_MTU_1024)
        path.ah_attr = AHAttr(dlid=lid, port_num=self.port)
        path.dest_qp_num, path.qp_access_flags, path.qkey = qpn, REMOTE, QKEY
        path.max_rd_atomic = path.max_dest_rd_atomic = 4
        path.timeout, path.retry_cnt, path.rnr_retry, path.min_rnr_timer = 18, 7, 7, 14
        state = changes.pop("state", e.IBV_QPS_RTS)
        for name, value in changes.items():
            setattr(path, name, value)
        (self.qp.to_rts if state == e.IBV_QPS_RTS else self.qp.to_rtr)(path)

    def modify(self, mask: int, **values: Any) -> None:
        attributes = QPAttr()
        for name, value in values.items():
            setattr(attributes, name, value)
        self.qp.modify(attributes, mask)

    def move_to(self, state: int) -> None:
        self.modify(e.IBV_QP_STATE, qp_state=state)

    def drain(self) -> None:
        mask = e.IBV_QP_STATE | e.IBV_QP_EN_SQD_ASYNC_NOTIFY
        self.modify(mask, qp_state=e.IBV_QPS_SQD, en_sqd_async_notify=1)

    def rearm(self, port: int, lid: int) -> None:
        """Loads an alternate path."""
        self.modify(
            e.IBV_QP_ALT_PATH | e.IBV_QP_PATH_MIG_STATE,
            alt_ah_attr=AHAttr(dlid=lid, port_num=port),
            alt_port_num=port,
            alt_timeout=14,
            path_mig_state=e.IBV_MIG_REARM,
        )

    def migrate(self) -> None:
        self.modify(e.IBV_QP_PATH_MIG_STATE, path_mig_state=e.IBV_MIG_MIGRATED)

    def query(self) -> Any:
        return self.qp.query(e.IBV_QP_STATE | e.IBV_QP_PATH_MIG_STATE)[0]

    def put(self, data: bytes, at: int = 0) -> None:
        self.mr.write(data, len(data), at)

    def get(self, length: int, at: int = 0) -> bytes:
        return bytes(self.mr.read(length, at))

    def entry(self, length: int, at: int, key: int | None) -> list[Any]:
        return [SGE(self.mr.buf + at, length, self.mr.lkey if key is None else key)]

    def receive(
        self, length: int = SIZE, at: int = 0, key: int | None = None, tag: int = 0
    ) -> None:
        (self.srq or self.qp).post_recv(RecvWR(tag, 1, self.entry(length, at, key)))

    def request(
        self, opcode: int, length: int = 8, at: int = 0, key: int | None = None
    ) -> Any:
        return SendWR(opcode=opcode, num_sge=1, sg=self.entry(length, at, key))

    def send(self, length: int = 8, at: int = 0, flags: int = 0, tag: int = 0) -> None:
        request = self.request(e.IBV_WR_SEND, length, at)
        request.wr_id, request.send_flags = tag, e.IBV_SEND_SIGNALED | flags
        self.qp.post_send(request)

    def datagram(self, to: "End", length: int, qkey: int = QKEY, **route: Any) -> Any:
        request = self.request(e.IBV_WR_SEND, length)
        # It must outlive the request.
        self.address = AH(self.pd, attr=AHAttr(to.lid, port_num=self.port, **route))
        request.set_wr_ud(self.address, to.qp.qp_num, qkey)
        return request

    def rdma(self, opcode: int, key: int, address: int, length: int = 8) -> int:
        """Reads or writes, from the start of the buffer, and returns the status."""
        request = self.request(opcode, length)
        request.set_wr_rdma(key, address)
        return self.carry_out(request)

    def carry_out(self, request: Any) -> int:
        self.qp.post_send(request)
        return int(self.completion().status)

    def completion(self) -> Any:
        while not (found := self.cq.poll(1)[1]):
            pass
        return found[0]

    def success(self) -> Any:
        completion = self.completion()
        assert completion.status == e.IBV_WC_SUCCESS, str(completion)
        return completion


class Case(unittest.TestCase):
    def setUp(self) -> None:
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        self.context = Context(name="mlx4_0")
        self.addCleanup(self.context.close)

    def near(self, kind: int = e.IBV_QPT_RC, **given: Any) -> End:
        return End(self.context, 1, kind, **given)

    def far(self, kind: int = e.IBV_QPT_RC, **given: Any) -> End:
        return End(self.context, FAR_PORT, kind, **given)

    def join(self, near: End, far: End, **changes: Any) -> tuple[End, End]:
        near.connect(far.lid, far.qp.qp_num, **changes)
        far.connect(near.lid, near.qp.qp_num, **changes)
        return near, far

    def pair(self, kind: int = e.IBV_QPT_RC, **changes: Any) -> tuple[End, End]:
        return self.join(self.near(kind), self.far(kind), **changes)

    def next_event(self) -> int:
        event = self.context.get_async_event()
        event.ack()
        return int(event.event_type)

    def events(self) -> list[int]:
        """All asynchronous events so far. They keep their order, so one more ends them."""
        spare = self.near(e.IBV_QPT_UD)
        spare.connect(0, 0)
        spare.drain()
        return list(iter(self.next_event, e.IBV_EVENT_SQ_DRAINED))

    def expect_counts(self, port: int | None = None, **rises: int) -> None:
        """The diagnostic counters of the card, or of a port, must rise so by the test's end."""
        before = read_counters(port, rises)
        expected = {name: before[name] + rise for name, rise in rises.items()}
        self.addCleanup(lambda: self.assertEqual(read_counters(port, rises), expected))
