"""Makes the mistake that its argument names, prints who makes it, and exits at once."""

import os
import signal
import sys

from ends import LOCAL, REMOTE, SIZE, End
from pyverbs import enums as e
from pyverbs.device import Context, get_device_list
from pyverbs.mr import MR


def use_freed_keys(near: End, far: End) -> None:
    region = MR(far.pd, 3 * SIZE, LOCAL | REMOTE)
    key, address = region.rkey, region.buf
    region.close()
    status = near.rdma(e.IBV_WR_RDMA_WRITE, key, address)
    assert status == e.IBV_WC_REM_ACCESS_ERR, status


def use_reused_keys(near: End, far: End) -> None:
    """mlx5_ib keeps the entries of small regions, with their keys, for later ones."""
    half = SIZE // 2
    region = MR(far.pd, half, LOCAL | REMOTE, address=far.mr.buf)
    key = region.rkey
    region.close()
    _later = MR(far.pd, half, LOCAL | REMOTE, address=far.mr.buf + half)
    status = near.rdma(e.IBV_WR_RDMA_WRITE, key, far.mr.buf)
    assert status == e.IBV_WC_REM_ACCESS_ERR, status


def post_no_receive(near: End, _far: End) -> None:
    near.send(77)
    signal.pause()


def overwrite(near: End, far: End) -> None:
    for count in range(1, 21):
        far.receive()
        near.send(99)
        near.put(bytes([count]))
        near.success()


def main() -> None:
    context = Context(name=get_device_list()[0].name.decode())
    near, far = End(context, 1), End(context, 1)
    near.connect(far.lid, far.qp.qp_num)
    far.connect(near.lid, near.qp.qp_num)
    print(os.getpid(), near.qp.qp_num, flush=True)
    globals()[sys.argv[1]](near, far)
    os._exit(0)


main()
