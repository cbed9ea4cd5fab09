"""What `hcasim caps` reports, as a verbs program finds it. CAPS holds the report as JSON."""

import json
import os
import random
from collections.abc import Callable
from typing import Any

from ends import Case, End
from pyverbs import enums as e
from pyverbs.cq import CQ
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QPCap
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wr import RecvWR, SendWR

CAPS = json.loads(os.environ["CAPS"])


def every_other_byte(end: End, count: int) -> list[Any]:
    return [end.entry(1, 2 * index, None)[0] for index in range(count)]


class Limits(Case):
    def assert_limit(self, name: str, attempt: Callable[[int], object]) -> None:
        with self.subTest(name):
            attempt(CAPS[name])
            self.assertRaises(PyverbsRDMAError, attempt, CAPS[name] + 1)

    def test_queries_agree(self) -> None:
        card = self.context.query_device()
        found = {
            "DeviceId": card.vendor_part_id,
            "VendorId": card.vendor_id,
            "MaxCompletionQueueDepth": card.max_cqe,
            "MaxInboundReadLimit": card.max_qp_rd_atom,
            "MaxOutboundReadLimit": card.max_qp_init_rd_atom,
            "MaxInitiatorQueueDepth": card.max_qp_wr,
            "MaxInitiatorRequestSge": card.max_sge,
            "MaxReadRequestSge": card.max_sge_rd,
            "MaxRegistrationSize": card.max_mr_size,
            "MaxSharedReceiveQueueDepth": card.max_srq_wr,
            "MaxTransferLength": self.context.query_port(1).max_msg_sz,
        }
        self.assertEqual(found, {name: CAPS[name] for name in found})

    def test_queues_are_made_at_the_limit_and_not_past_it(self) -> None:
        pd = PD(self.context)

        def qp(field: str) -> Callable[[int], object]:
            return lambda n: self.join(self.near(cap=QPCap(**{field: n})), self.far())

        attempts: dict[str, Callable[[int], object]] = {
            "MaxInitiatorQueueDepth": qp("max_send_wr"),
            "MaxReceiveQueueDepth": qp("max_recv_wr"),
            "MaxInitiatorRequestSge": qp("max_send_sge"),
            "MaxReceiveRequestSge": qp("max_recv_sge"),
            "MaxCompletionQueueDepth": lambda n: CQ(self.context, n),
            "MaxSharedReceiveQueueDepth": lambda n: SRQ(pd, SrqInitAttr(SrqAttr(n))),
            "MaxInboundReadLimit": lambda n: self.pair(max_dest_rd_atomic=n),
            "MaxOutboundReadLimit": lambda n: self.pair(max_rd_atomic=n),
        }
        for name, attempt in attempts.items():
            self.assert_limit(name, attempt)

    def test_the_longest_inline_write_arrives(self) -> None:
        data = random.Random(1).randbytes(CAPS["MaxInlineDataSize"])
        near = self.near(cap=QPCap(max_inline_data=len(data)))
        _, far = self.join(near, self.far())
        near.put(data)
        # Inline data needs no key.
        request = near.request(e.IBV_WR_RDMA_WRITE, len(data), key=0)
        request.set_wr_rdma(far.mr.rkey, far.mr.buf)
        request.send_flags |= e.IBV_SEND_INLINE
        self.assertEqual(near.carry_out(request), e.IBV_WC_SUCCESS)
        self.assertEqual(far.get(len(data)), data)

    def test_the_longest_lists_arrive(self) -> None:
        most, for_reads = CAPS["MaxInitiatorRequestSge"], CAPS["MaxReadRequestSge"]
        room = QPCap(max_send_sge=most, max_recv_sge=most)
        near, far = self.join(self.near(cap=room), self.far(cap=room))
        near.put(bytes(range(1, 2 * most + 1)))
        far.qp.post_recv(RecvWR(num_sge=most, sg=every_other_byte(far, most)))
        near.carry_out(SendWR(num_sge=most, sg=every_other_byte(near, most)))
        self.assertEqual(far.success().byte_len, most)
        self.assertEqual(far.get(2 * most)[::2], bytes(range(1, 2 * most, 2)))

        def read(count: int) -> int:
            entries = every_other_byte(far, count)
            request = SendWR(opcode=e.IBV_WR_RDMA_READ, num_sge=count, sg=entries)
            request.set_wr_rdma(near.mr.rkey, near.mr.buf)
            return far.carry_out(request)

        self.assertEqual(read(for_reads), e.IBV_WC_SUCCESS)
        self.assertEqual(far.get(2 * for_reads)[::2], near.get(for_reads))
        self.assertNotEqual(read(for_reads + 1), e.IBV_WC_SUCCESS)
