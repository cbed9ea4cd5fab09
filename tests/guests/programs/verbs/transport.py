"""Global routes, draining, ordering, atomics and checksums."""

import ipaddress
import struct
from typing import Any

from ends import GRH_ROOM, SIZE, Case, End
from pyverbs import enums as e
from pyverbs.addr import AHAttr, GlobalRoute

HOPS, CLASS, FLOW = 9, 0x28, 0xABCDE


class Global(Case):
    def gid(self, end: End) -> Any:
        return self.context.query_gid(end.port, 0)

    def route(self, to: End) -> dict[str, Any]:
        return {"is_global": 1, "gr": GlobalRoute(self.gid(to), FLOW, 0, HOPS, CLASS)}

    def test_a_datagram_brings_its_grh(self) -> None:
        near, far = self.pair(e.IBV_QPT_UD)
        near.put(b"far away")
        far.receive()
        near.qp.post_send(near.datagram(far, 8, sl=3, **self.route(far)))
        got = far.success()
        self.assertEqual((got.wc_flags, got.sl), (e.IBV_WC_GRH, 3))
        self.assertEqual((got.slid, got.src_qp), (near.lid, near.qp.qp_num))
        # The length counts the BTH, the DETH, the payload and the ICRC.
        fields = (6 << 28 | CLASS << 20 | FLOW, 12 + 8 + 8 + 4, 0x1B, HOPS)
        gids = [ipaddress.ip_address(self.gid(end).gid).packed for end in (near, far)]
        expected = struct.pack("!IHBB16s16s", *fields, *gids) + b"far away"
        self.assertEqual(far.get(got.byte_len), expected)

    def test_a_connection_carries_one_both_ways(self) -> None:
        near, far = self.near(), self.far()
        for end, peer in (near, far), (far, near):
            path = AHAttr(peer.lid, port_num=end.port, **self.route(peer))
            end.connect(peer.lid, peer.qp.qp_num, ah_attr=path)
        data = bytes(range(250)) * 20
        far.put(data)
        status = near.rdma(e.IBV_WR_RDMA_READ, far.mr.rkey, far.mr.buf, len(data))
        self.assertEqual((status, near.get(len(data))), (e.IBV_WC_SUCCESS, data))
        path = near.query().ah_attr
        self.assertEqual((path.flow_label, path.dgid), (FLOW, self.gid(far).gid))


class States(Case):
    def test_draining_finishes_what_began_and_holds_the_rest(self) -> None:
        near, far = self.pair(rnr_retry=7)
        far.receive(tag=1)
        first, second = near.request(e.IBV_WR_SEND), near.request(e.IBV_WR_SEND)
        first.next_wr, second.wr_id = second, 2
        near.qp.post_send(first)
        # Both have been sent by now, and the second waits for a receive.
        near.success()
        near.drain()
        near.send(tag=3)
        self.assertEqual((near.query().sq_draining, self.events()), (1, []))
        far.receive(tag=2)
        far.receive(tag=3)
        self.assertEqual(self.next_event(), e.IBV_EVENT_SQ_DRAINED)
        self.assertEqual(near.success().wr_id, 2)
        state = near.query()
        self.assertEqual((state.qp_state, state.sq_draining), (e.IBV_QPS_SQD, 0))

        # A drained QP still answers, and its settings may change.
        self.assertEqual([far.success().wr_id for _ in range(2)], [1, 2])
        status = far.rdma(e.IBV_WR_RDMA_READ, near.mr.rkey, near.mr.buf)
        self.assertEqual(status, e.IBV_WC_SUCCESS)
        near.modify(e.IBV_QP_TIMEOUT | e.IBV_QP_RETRY_CNT, timeout=19, retry_cnt=5)
        self.assertEqual((near.cq.poll(1)[0], far.cq.poll(1)[0]), (0, 0))
        near.move_to(e.IBV_QPS_RTS)
        self.assertEqual((near.success().wr_id, far.success().wr_id), (3, 3))
        self.assertEqual((near.query().timeout, near.query().retry_cnt), (19, 5))

    def test_the_first_packet_before_rts_is_an_event(self) -> None:
        near, far = self.near(), self.far()
        near.connect(far.lid, far.qp.qp_num)
        far.connect(near.lid, near.qp.qp_num, state=e.IBV_QPS_RTR)
        for _ in range(2):
            far.receive()
            near.send()
            far.success()
        self.assertEqual(self.events(), [e.IBV_EVENT_COMM_EST])


class Ordering(Case):
    def test_a_fenced_send_carries_what_the_read_brought(self) -> None:
        near, far = self.pair()
        half = SIZE // 2
        data = bytes(range(1, 129)) * (half // 128)
        far.put(data)
        far.receive(half, at=half)
        read = near.request(e.IBV_WR_RDMA_READ, half)
        read.set_wr_rdma(far.mr.rkey, far.mr.buf)
        send = near.request(e.IBV_WR_SEND, half)
        send.send_flags, read.next_wr = e.IBV_SEND_FENCE, send
        near.qp.post_send(read)
        far.success()
        self.assertEqual(far.get(half, half), data)

    def test_more_atomics_than_the_depth_each_happen_once(self) -> None:
        near, far = self.pair(max_rd_atomic=2, max_dest_rd_atomic=2)
        count, step = 40, 0x1_0000_0003
        opcode = e.IBV_WR_ATOMIC_FETCH_AND_ADD
        chain = [near.request(opcode, at=8 * index) for index in range(count)]
        for index, request in enumerate(chain):
            request.set_wr_atomic(far.mr.rkey, far.mr.buf, step)
            if index > 0:
                chain[index - 1].next_wr = request
        near.qp.post_send(chain[0])
        for _ in chain:
            self.assertEqual(near.success().opcode, e.IBV_WC_FETCH_ADD)
        seen = struct.unpack(f"{count}Q", near.get(8 * count))
        self.assertEqual(seen, tuple(range(0, count * step, step)))

        total = count * step
        for compare, left in [(total + 1, total), (total, 7)]:
            request = near.request(e.IBV_WR_ATOMIC_CMP_AND_SWP)
            request.set_wr_atomic(far.mr.rkey, far.mr.buf, compare, 7)
            self.assertEqual(near.carry_out(request), e.IBV_WC_SUCCESS)
            self.assertEqual(near.get(8) + far.get(8), struct.pack("2Q", total, left))


def checksum(data: bytes) -> int:
    return 0xFFFF - int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF


def udp_frame(payload: bytes, with_checksums: bool) -> bytes:
    """An IPoIB frame (RFC 4391) with an IPv4 packet."""
    addresses, length = bytes([10, 0, 0, 1, 10, 0, 0, 2]), 8 + len(payload)

    def ip(total: int) -> bytes:
        fields = (0x4500, 20 + length, 1, 0, 64, 17, total, addresses)
        return struct.pack("!HHHHBBH8s", *fields)

    def udp(total: int) -> bytes:
        return struct.pack("!HHHH", 7, 9, length, total) + payload

    pseudo_header = addresses + struct.pack("!HH", 17, length)
    sums = checksum(ip(0)), checksum(pseudo_header + udp(0))
    ip_sum, udp_sum = sums if with_checksums else (0, 0)
    return b"\x08\0\0\0" + ip(ip_sum) + udp(udp_sum)


class Checksums(Case):
    def pass_on(self, frame: bytes, flags: int) -> tuple[bytes, bool]:
        """What arrives, and whether the card vouches for it."""
        near, far = self.pair(e.IBV_QPT_UD)
        near.put(frame)
        far.receive()
        request = near.datagram(far, len(frame))
        request.send_flags = flags
        near.qp.post_send(request)
        vouched = far.success().wc_flags & e.IBV_WC_IP_CSUM_OK
        return far.get(len(frame), GRH_ROOM), bool(vouched)

    def test_the_card_fills_them_in(self) -> None:
        for payload in b"odd", b"even", bytes(range(256)) * 7:
            arrived = self.pass_on(udp_frame(payload, False), e.IBV_SEND_IP_CSUM)
            self.assertEqual(arrived, (udp_frame(payload, True), True))

    def test_the_card_vouches_only_for_right_ones(self) -> None:
        good = udp_frame(b"payload", True)
        self.assertEqual(self.pass_on(good, 0), (good, True))
        time_to_live, last = 12, len(good) - 1
        for at in time_to_live, last:
            bad = good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]
            self.assertEqual(self.pass_on(bad, 0), (bad, False))
