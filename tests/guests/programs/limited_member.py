"""Sends one datagram in partition 0x10, under the second P_Key of the port's table.

Usage: limited_member.py LID QPN

The QP number is in hexadecimal; ffffff sends to the partition's broadcast group.
"""

import sys

from pyverbs import enums
from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

GROUP = "ff12:401b:8010:0000:0000:0000:ffff:ffff"
IPOIB_QKEY = 0xB1B


def main(lid: str, qpn: str) -> None:
    context = Context(name="mlx4_0")
    pd, cq = PD(context), CQ(context, 4)
    attributes = QPAttr()
    attributes.pkey_index = 1
    kind = QPInitAttr(qp_type=enums.IBV_QPT_UD, scq=cq, rcq=cq, cap=QPCap())
    qp = QP(pd, kind, attributes)
    route = GlobalRoute(dgid=GID(GROUP))
    address = AH(pd, attr=AHAttr(dlid=int(lid), is_global=qpn == "ffffff", gr=route))
    payload = MR(pd, 8, 0)
    request = SendWR(num_sge=1, sg=[SGE(payload.buf, 8, payload.lkey)])
    request.set_wr_ud(address, int(qpn, 16), IPOIB_QKEY)
    qp.post_send(request)
    while not (found := cq.poll(1)[1]):
        pass
    assert found[0].status == enums.IBV_WC_SUCCESS, str(found[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
