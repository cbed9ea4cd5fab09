"""Memory windows, invalidation and re-registration."""

import ctypes
import mmap
from typing import Any

from ends import LOCAL, REMOTE, SIZE, Case, End
from pyverbs import enums as e
from pyverbs.mr import MR, MW, MWBind, MWBindInfo
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.wr import SendWR

READ, WRITE = e.IBV_WR_RDMA_READ, e.IBV_WR_RDMA_WRITE
OK, REFUSED = e.IBV_WC_SUCCESS, e.IBV_WC_REM_ACCESS_ERR
START, LENGTH = 4000, 200


class Windows(Case):
    def setUp(self) -> None:
        super().setUp()
        self.client, self.owner = self.pair()
        self.start = self.owner.mr.buf + START
        self.client.put(b"windowed")

    def extent(self, access: int = REMOTE, length: int = LENGTH) -> Any:
        return MWBindInfo(self.owner.mr, self.start, length, access)

    def window(self, kind: int) -> Any:
        window = MW(self.owner.pd, kind)
        self.addCleanup(window.close)
        return window

    def bind_1(self, window: Any, extent: Any) -> int:
        self.owner.qp.bind_mw(window, MWBind(extent, e.IBV_SEND_SIGNALED))
        self.assertEqual(self.owner.success().opcode, e.IBV_WC_BIND_MW)
        return int(window.rkey)

    def bind_2(self, window: Any, extent: Any, status: int = OK) -> int:
        request = SendWR(opcode=e.IBV_WR_BIND_MW)
        request.set_bind_wr(window, extent)
        self.assertEqual(self.owner.carry_out(request), status)
        return int(request.rkey)

    def assert_writes(self, key: int, address: int, lands_at: int) -> None:
        self.assertEqual(self.client.rdma(WRITE, key, address), OK)
        self.assertEqual(self.owner.get(10, lands_at - 1), b"\0windowed\0")

    def test_type_1_ends_at_its_last_byte(self) -> None:
        key = self.bind_1(self.window(e.IBV_MW_TYPE_1), self.extent())
        self.assert_writes(key, self.start + LENGTH - 8, START + LENGTH - 8)
        self.assertEqual(self.client.rdma(WRITE, key, self.start + LENGTH - 7), REFUSED)
        self.assertEqual(self.owner.get(1, START + LENGTH), b"\0")

    def test_a_window_has_its_own_rights(self) -> None:
        extent = self.extent(e.IBV_ACCESS_REMOTE_READ)
        key = self.bind_1(self.window(e.IBV_MW_TYPE_1), extent)
        self.owner.put(b"readable", START)
        self.assertEqual(self.client.rdma(READ, key, self.start), OK)
        self.assertEqual(self.client.get(8), b"readable")
        self.assertEqual(self.client.rdma(WRITE, key, self.start), REFUSED)

    def test_binding_again_retires_the_old_key(self) -> None:
        window = self.window(e.IBV_MW_TYPE_1)
        old, new = (self.bind_1(window, self.extent()) for _ in range(2))
        self.assert_writes(new, self.start, START)
        self.assertEqual(self.client.rdma(WRITE, old, self.start), REFUSED)

    def test_a_region_stays_until_its_window_is_unbound(self) -> None:
        window = self.window(e.IBV_MW_TYPE_1)
        key = self.bind_1(window, self.extent())
        self.assertRaises(PyverbsRDMAError, self.owner.mr.close)
        self.assert_writes(key, self.start, START)
        self.bind_1(window, self.extent(length=0))
        self.owner.mr.close()

    def test_type_2_may_count_from_zero(self) -> None:
        extent = self.extent(REMOTE | e.IBV_ACCESS_ZERO_BASED)
        key = self.bind_2(self.window(e.IBV_MW_TYPE_2), extent)
        self.assert_writes(key, 100, START + 100)

    def test_type_2_serves_one_qp(self) -> None:
        key = self.bind_2(self.window(e.IBV_MW_TYPE_2), self.extent())
        self.assert_writes(key, self.start, START)
        stranger, _other = self.join(self.near(), self.far(pd=self.owner.pd))
        self.assertEqual(stranger.rdma(WRITE, key, self.start), REFUSED)

    def test_type_2_is_bound_again_only_once_invalidated(self) -> None:
        self.expect_counts(sq_num_mwbe=1)
        window = self.window(e.IBV_MW_TYPE_2)
        key = self.bind_2(window, self.extent())
        # The key to invalidate shares its field with the immediate.
        self.owner.qp.post_send(SendWR(opcode=e.IBV_WR_LOCAL_INV, imm_data=key))
        self.assertEqual(self.owner.success().opcode, e.IBV_WC_LOCAL_INV)
        self.assert_writes(self.bind_2(window, self.extent()), self.start, START)
        self.bind_2(window, self.extent(), e.IBV_WC_MW_BIND_ERR)

    def test_a_window_must_lie_in_its_region(self) -> None:
        extent = self.extent(length=SIZE - START + 1)
        self.bind_2(self.window(e.IBV_MW_TYPE_2), extent, e.IBV_WC_MW_BIND_ERR)

    def test_a_send_invalidates(self) -> None:
        key = self.bind_2(self.window(e.IBV_MW_TYPE_2), self.extent())
        self.assert_writes(key, self.start, START)
        self.owner.receive()
        request = self.client.request(e.IBV_WR_SEND_WITH_INV, 3000)
        request.imm_data = key
        self.assertEqual(self.client.carry_out(request), OK)
        got = self.owner.success()
        self.assertEqual((got.byte_len, got.wc_flags), (3000, e.IBV_WC_WITH_INV))
        self.assertEqual((got.imm_data, self.owner.get(8)), (key, b"windowed"))
        self.assertEqual(self.client.rdma(WRITE, key, self.start), REFUSED)


class Reregistration(Case):
    def setUp(self) -> None:
        super().setUp()
        self.client, self.owner = self.pair()
        self.region = MR(self.owner.pd, SIZE, LOCAL | REMOTE)
        self.client.put(b"register")
        # The card has used the old entry, and may remember it.
        self.assertEqual(self.write(self.client), OK)

    def write(self, client: End, at: int = 0) -> int:
        return client.rdma(WRITE, self.region.rkey, self.region.buf + at)

    def test_rights_change(self) -> None:
        access = LOCAL | e.IBV_ACCESS_REMOTE_READ
        self.region.rereg(e.IBV_REREG_MR_CHANGE_ACCESS, self.owner.pd, access=access)
        self.assertEqual(self.client.rdma(READ, self.region.rkey, self.region.buf), OK)
        self.assertEqual(self.write(self.client), REFUSED)

    def test_the_domain_changes(self) -> None:
        client, owner = self.join(self.near(), self.far(pd=PD(self.context)))
        self.region.rereg(e.IBV_REREG_MR_CHANGE_PD, owner.pd)
        self.assertEqual(self.write(client), OK)
        self.assertEqual(self.write(self.client), REFUSED)

    def test_the_memory_changes(self) -> None:
        length = 5 * SIZE
        memory = mmap.mmap(-1, length, mmap.MAP_PRIVATE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + 100
        change = e.IBV_REREG_MR_CHANGE_TRANSLATION
        self.region.rereg(change, self.owner.pd, address, length - 100)
        self.assertEqual(self.write(self.client, length - 108), OK)
        self.assertEqual(memory[:], bytes(length - 8) + b"register")
        self.assertEqual(self.write(self.client, length - 107), REFUSED)
