"""Each error completion and event that a program can bring about, and its counters."""

from ends import FAR_PORT, LOCAL, SIZE, Case, End, read_counters
from pyverbs import enums as e
from pyverbs.mr import MR

BAD_KEY = 0xBAD00


class Reliable(Case):
    def assert_failed(self, *ends: End) -> None:
        for end in ends:
            self.assertEqual(end.query().qp_state, e.IBV_QPS_ERR)

    def test_a_gather_past_the_region_fails_and_flushes_the_rest(self) -> None:
        self.expect_counts(sq_num_lpe=1, sq_num_wrfe=2, rq_num_wrfe=2)
        near, far = self.pair()
        near.receive(tag=1)
        far.receive()
        near.send(16, at=SIZE - 8, tag=2)
        unsignaled = near.request(e.IBV_WR_SEND)
        unsignaled.wr_id, unsignaled.send_flags = 3, 0
        near.qp.post_send(unsignaled)
        results = [near.completion() for _ in range(3)]
        near.send(tag=4)
        near.receive(tag=5)
        results += [near.completion() for _ in range(2)]
        expected = dict.fromkeys(range(1, 6), e.IBV_WC_WR_FLUSH_ERR)
        expected[2] = e.IBV_WC_LOC_PROT_ERR
        self.assertEqual({result.wr_id: result.status for result in results}, expected)
        self.assert_failed(near)
        self.assertEqual((far.query().qp_state, self.events()), (e.IBV_QPS_RTS, []))

    def test_each_flush_is_counted_at_once(self) -> None:
        near, _far = self.pair()
        near.move_to(e.IBV_QPS_ERR)
        name = "sq_num_wrfe"
        before = read_counters(None, [name])[name]
        for count in range(1, 31):
            near.send()
            self.assertEqual(near.completion().status, e.IBV_WC_WR_FLUSH_ERR)
            self.assertEqual(read_counters(None, [name]), {name: before + count})

    def test_a_read_into_memory_that_is_not_writable(self) -> None:
        near, far = self.pair()
        near.mr = MR(near.pd, SIZE, 0)
        far.put(b"not here")
        status = near.rdma(e.IBV_WR_RDMA_READ, far.mr.rkey, far.mr.buf)
        self.assertEqual((status, near.get(8)), (e.IBV_WC_LOC_PROT_ERR, bytes(8)))

    def test_a_send_longer_than_its_receive(self) -> None:
        self.expect_counts(rq_num_lle=1, sq_num_rire=1)
        near, far = self.pair()
        near.put(b"x" * 2001)
        far.receive(2000)
        near.send(2001)
        self.assertEqual(near.completion().status, e.IBV_WC_REM_INV_REQ_ERR)
        self.assertEqual(far.completion().status, e.IBV_WC_LOC_LEN_ERR)
        self.assertEqual(far.get(1, 2000), b"\0")
        self.assert_failed(near, far)

    def test_a_receive_with_a_bad_key(self) -> None:
        self.expect_counts(rq_num_lpe=1, sq_num_roe=1)
        near, far = self.pair()
        far.receive(key=BAD_KEY)
        near.send()
        self.assertEqual(near.completion().status, e.IBV_WC_REM_OP_ERR)
        self.assertEqual(far.completion().status, e.IBV_WC_LOC_PROT_ERR)
        self.assert_failed(near, far)

    def test_a_write_to_a_region_without_the_right(self) -> None:
        self.expect_counts(1, sq_num_rae=1)
        self.expect_counts(FAR_PORT, rq_num_rae=1)
        near, far = self.pair()
        closed = MR(far.pd, SIZE, LOCAL)
        status = near.rdma(e.IBV_WR_RDMA_WRITE, closed.rkey, closed.buf)
        self.assertEqual(status, e.IBV_WC_REM_ACCESS_ERR)
        self.assertEqual(self.events(), [e.IBV_EVENT_QP_ACCESS_ERR])
        self.assert_failed(near, far)

    def test_a_write_with_immediate_and_a_bad_key(self) -> None:
        near, far = self.pair()
        far.receive()
        status = near.rdma(e.IBV_WR_RDMA_WRITE_WITH_IMM, BAD_KEY, far.mr.buf)
        self.assertEqual(status, e.IBV_WC_REM_ACCESS_ERR)
        self.assertEqual(far.completion().status, e.IBV_WC_LOC_ACCESS_ERR)

    def test_a_misaligned_atomic(self) -> None:
        self.expect_counts(rq_num_rire=1, sq_num_rire=1)
        near, far = self.pair()
        request = near.request(e.IBV_WR_ATOMIC_FETCH_AND_ADD)
        request.set_wr_atomic(far.mr.rkey, far.mr.buf + 4, 1)
        self.assertEqual(near.carry_out(request), e.IBV_WC_REM_INV_REQ_ERR)
        self.assertEqual(self.events(), [e.IBV_EVENT_QP_REQ_ERR])
        self.assertEqual(far.get(16), bytes(16))

    def test_a_read_between_different_mtus(self) -> None:
        self.expect_counts(sq_num_bre=1)
        near, far = self.near(), self.far()
        near.connect(far.lid, far.qp.qp_num)
        far.connect(near.lid, near.qp.qp_num, path_mtu=e.IBV_MTU_512)
        status = near.rdma(e.IBV_WR_RDMA_READ, far.mr.rkey, far.mr.buf, 4096)
        self.assertEqual(status, e.IBV_WC_BAD_RESP_ERR)

    def test_a_receiver_that_is_never_ready(self) -> None:
        self.expect_counts(sq_num_rree=1, sq_num_rnr=3, rq_num_rnr=3)
        near, far = self.pair(rnr_retry=2)
        near.send()
        self.assertEqual(near.completion().status, e.IBV_WC_RNR_RETRY_EXC_ERR)
        self.assertEqual(far.query().qp_state, e.IBV_QPS_RTS)

    def test_a_peer_that_has_gone(self) -> None:
        self.expect_counts(sq_num_tree=1, sq_num_to=3)
        self.expect_counts(1, sq_num_tree=1)
        self.expect_counts(2, sq_num_tree=0)
        near, far = self.pair(timeout=8, retry_cnt=2)
        far.qp.close()
        near.send()
        self.assertEqual(near.completion().status, e.IBV_WC_RETRY_EXC_ERR)
        self.assert_failed(near)

    def test_a_migration_to_a_path_that_the_peer_does_not_expect(self) -> None:
        near, far = self.pair(retry_cnt=0)
        near.rearm(near.port, far.lid)
        far.rearm(far.port, near.lid + 100)
        read = e.IBV_WR_RDMA_READ, far.mr.rkey, far.mr.buf
        self.assertEqual(near.rdma(*read), e.IBV_WC_SUCCESS)
        near.migrate()
        self.assertEqual(near.rdma(*read), e.IBV_WC_RETRY_EXC_ERR)
        expected = [e.IBV_EVENT_PATH_MIG, e.IBV_EVENT_PATH_MIG_ERR]
        self.assertEqual(self.events(), expected)

    def test_a_failed_qp_works_again_after_a_reset(self) -> None:
        near, far = self.pair()
        status = near.rdma(e.IBV_WR_RDMA_READ, BAD_KEY, far.mr.buf)
        self.assertEqual(status, e.IBV_WC_REM_ACCESS_ERR)
        for end in near, far:
            end.move_to(e.IBV_QPS_RESET)
        self.join(near, far)
        near.put(b"repaired")
        far.receive()
        near.send()
        self.assertEqual((far.success().byte_len, far.get(8)), (8, b"repaired"))


class Unreliable(Case):
    def test_a_bad_datagram_stops_only_the_send_queue(self) -> None:
        self.expect_counts(sq_num_lle=1)
        near, far = self.pair(e.IBV_QPT_UD)
        self.assertEqual(near.carry_out(near.datagram(far, 4097)), e.IBV_WC_LOC_LEN_ERR)
        self.assertEqual(near.query().qp_state, e.IBV_QPS_SQE)
        self.assertEqual(near.carry_out(near.datagram(far, 8)), e.IBV_WC_WR_FLUSH_ERR)
        near.receive()
        far.qp.post_send(far.datagram(near, 8))
        far.success()
        self.assertEqual(near.success().opcode, e.IBV_WC_RECV)

        near.move_to(e.IBV_QPS_RTS)
        far.receive()
        near.qp.post_send(near.datagram(far, 100))
        self.assertEqual(far.success().byte_len, 140)

    def test_a_wrong_qkey_is_dropped_and_counted(self) -> None:
        near, far = self.pair(e.IBV_QPT_UD)
        before = self.context.query_port(far.port).qkey_viol_cntr
        far.receive()
        near.qp.post_send(near.datagram(far, 1, qkey=0x4321))
        near.qp.post_send(near.datagram(far, 2))
        self.assertEqual(far.success().byte_len, 42)
        self.assertEqual(self.context.query_port(far.port).qkey_viol_cntr, before + 1)

    def test_uc_has_no_reads(self) -> None:
        self.expect_counts(sq_num_lqpoe=1)
        near, far = self.pair(e.IBV_QPT_UC)
        status = near.rdma(e.IBV_WR_RDMA_READ, far.mr.rkey, far.mr.buf)
        self.assertEqual(status, e.IBV_WC_LOC_QP_OP_ERR)

    def test_uc_drops_a_bad_write_and_goes_on(self) -> None:
        near, far = self.pair(e.IBV_QPT_UC)
        near.put(b"u" * 3000)
        far.receive(at=8000, length=8)
        for key, at in [(BAD_KEY, 0), (far.mr.rkey, 3000)]:
            status = near.rdma(e.IBV_WR_RDMA_WRITE, key, far.mr.buf + at, 3000)
            self.assertEqual(status, e.IBV_WC_SUCCESS)
        near.send()
        far.success()
        self.assertEqual(far.get(6001), bytes(3000) + b"u" * 3000 + b"\0")
