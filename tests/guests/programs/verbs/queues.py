"""Completion queues and shared receive queues."""

import time
from typing import Any

from ends import Case, End
from pyverbs import enums as e
from pyverbs.cq import CQ, CQEX, CompChannel, CqInitAttrEx, PollCqAttr
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr


def deliver(sender: End, receiver: End, tags: range, flags: int = 0) -> None:
    """Leaves a completion for each tag on the receiver's CQ."""
    for tag in tags:
        receiver.receive(tag=tag)
        sender.send(flags=flags)
        sender.success()


class Completions(Case):
    def test_resizing_keeps_what_waits_wherever_the_ring_stands(self) -> None:
        near, far = self.join(self.near(), self.far(cq=CQ(self.context, 7)))
        posted = polled = 0
        for entries in [31, 7, 15, 255, 7, 63, 15, 7]:
            # A lap of the ring and a bit, then five that are left waiting.
            for _ in range(min(far.cq.cqe, 31) + 3):
                deliver(near, far, range(posted, posted := posted + 1))
                self.assertEqual(far.success().wr_id, polled)
                polled += 1
            deliver(near, far, range(posted, posted := posted + 5))
            far.cq.resize(entries)
            self.assertEqual(far.cq.cqe, entries)
            deliver(near, far, range(posted, posted := posted + 1))
            tags = [completion.wr_id for completion in far.cq.poll(100)[1]]
            self.assertEqual(tags, list(range(polled, polled := posted)))

    def test_a_cq_does_not_shrink_below_what_waits(self) -> None:
        near, far = self.pair()
        deliver(near, far, range(10))
        self.assertRaises(PyverbsRDMAError, far.cq.resize, 7)
        self.assertEqual(far.cq.poll(100)[0], 10)

    def test_solicited_arming_passes_over_other_messages(self) -> None:
        channel = CompChannel(self.context)
        cq, marker_cq = (CQ(self.context, 63, None, channel) for _ in range(2))
        near, far = self.join(self.near(), self.far(cq=cq))
        marking, marker = self.join(self.near(), self.far(cq=marker_cq))

        def assert_no_event() -> None:
            """Events keep their order, and taking one fails if it is another CQ's."""
            marker_cq.req_notify()
            deliver(marking, marker, range(1))
            channel.get_cq_event(marker_cq)
            marker.success()

        cq.req_notify(solicited_only=True)
        deliver(near, far, range(3))
        assert_no_event()
        deliver(near, far, range(2), e.IBV_SEND_SOLICITED)
        channel.get_cq_event(cq)
        assert_no_event()
        self.assertEqual(cq.poll(100)[0], 5)

        # A failure counts as solicited.
        cq.req_notify(solicited_only=True)
        assert_no_event()
        far.receive()
        far.move_to(e.IBV_QPS_ERR)
        channel.get_cq_event(cq)
        self.assertEqual(far.completion().status, e.IBV_WC_WR_FLUSH_ERR)

    def clock(self) -> int:
        return int(self.context.query_rt_values_ex()[1])

    def test_timestamps_lie_between_readings_of_the_clock(self) -> None:
        wanted = CqInitAttrEx(wc_flags=e.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)
        near, far = self.join(self.near(), self.far(cq=CQEX(self.context, wanted)))
        for tag in range(20):
            before = self.clock()
            deliver(near, far, range(tag, tag + 1))
            after = self.clock()
            self.assertEqual(far.cq.start_poll(PollCqAttr()), 0)
            self.assertEqual((far.cq.status, far.cq.wr_id), (e.IBV_WC_SUCCESS, tag))
            stamp = far.cq.read_timestamp()
            far.cq.end_poll()
            self.assertTrue(before <= stamp <= after, (before, stamp, after))

    def test_the_clock_runs_at_the_stated_rate(self) -> None:
        def reading() -> tuple[float, int, float]:
            return time.monotonic(), self.clock(), time.monotonic()

        first = reading()
        time.sleep(0.2)
        last = reading()
        hertz = self.context.query_device_ex().hca_core_clock * 1000
        seconds = (last[1] - first[1]) / hertz
        # The guest's own clock is calibrated only roughly.
        self.assertGreater(seconds, 0.9 * (last[0] - first[2]))
        self.assertLess(seconds, 1.1 * (last[2] - first[0]))


class Overrun(Case):
    def test_it_breaks_the_cq_and_its_qp(self) -> None:
        self.expect_counts(num_cqovf=1)
        near, far = self.join(self.near(), self.far(cq=CQ(self.context, 7)))
        deliver(near, far, range(7))
        self.assertEqual(self.events(), [])
        for _ in range(2):
            far.receive()
            near.send()
        broken = [self.next_event(), self.next_event()]
        self.assertCountEqual(broken, [e.IBV_EVENT_CQ_ERR, e.IBV_EVENT_QP_FATAL])
        self.assertEqual(far.query().qp_state, e.IBV_QPS_ERR)
        self.assertEqual([far.success().wr_id for _ in range(7)], list(range(7)))


class Shared(Case):
    def setUp(self) -> None:
        super().setUp()
        self.pd = PD(self.context)
        self.srq = SRQ(self.pd, SrqInitAttr(SrqAttr(max_wr=15)))

    def sharing_pair(self) -> tuple[End, Any]:
        return self.join(self.near(), self.far(pd=self.pd, srq=self.srq))

    def test_the_limit_fires_once_when_fewer_are_left(self) -> None:
        near, far = self.sharing_pair()
        for tag in range(6):
            far.receive(tag=tag)
        self.srq.modify(SrqAttr(srq_limit=3), e.IBV_SRQ_LIMIT)
        self.assertEqual(self.srq.query().srq_limit, 3)
        for tag, left in enumerate([5, 4, 3, 2, 1, 0]):
            near.send()
            self.assertEqual(far.success().wr_id, tag)
            expected = [e.IBV_EVENT_SRQ_LIMIT_REACHED] if left == 2 else []
            self.assertEqual(self.events(), expected, left)
        self.assertEqual(self.srq.query().srq_limit, 0)

    def test_a_failed_qp_reports_its_last_wqe_and_leaves_the_rest(self) -> None:
        (_, failing), (near, far) = self.sharing_pair(), self.sharing_pair()
        far.receive(tag=7)
        failing.move_to(e.IBV_QPS_ERR)
        self.assertEqual(self.events(), [e.IBV_EVENT_QP_LAST_WQE_REACHED])
        self.assertEqual(failing.cq.poll(1)[0], 0)
        near.send()
        self.assertEqual(far.success().wr_id, 7)

    def test_wqes_come_back_in_any_order(self) -> None:
        pairs = [self.sharing_pair() for _ in range(3)]
        for lap in range(12):
            for index, (near, far) in enumerate(pairs):
                near.put(bytes([lap, index]))
                far.receive(2, tag=3 * lap + index)
                near.send(2)
                near.success()
            for index, (_, far) in reversed(list(enumerate(pairs))):
                self.assertEqual(far.success().wr_id, 3 * lap + index)
                self.assertEqual(far.get(2), bytes([lap, index]))
