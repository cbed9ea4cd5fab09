"""Datagrams under the second P_Key of the port's table.

Usage: limited_member.py listen
       limited_member.py send LID QPN

The listener writes its QP number to /tmp/qpn, and takes the group's packets too.
QP number 0xffffff sends to the group.
"""

import signal
import sys
from pathlib import Path

from pyverbs import enums
from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SendWR

GROUP = "ff12:0000:0000:0000:0000:0000:0000:0077"
MULTICAST_QPN = 0xFFFFFF
QKEY = 0x1234


def main(role: str, lid: str = "0", qpn: str = "0") -> None:
    context = Context(name="mlx4_0")
    pd, cq = PD(context), CQ(context, 4)
    attributes = QPAttr()
    attributes.pkey_index, attributes.qkey = 1, QKEY
    kind = QPInitAttr(qp_type=enums.IBV_QPT_UD, scq=cq, rcq=cq, cap=QPCap())
    qp = QP(pd, kind, attributes)
    if role == "listen":
        qp.attach_mcast(GID(GROUP), 0)
        Path("/tmp/qpn").write_text(str(qp.qp_num))
        print("listening", flush=True)
        signal.pause()
    route = GlobalRoute(dgid=GID(GROUP))
    to_group = int(qpn, 0) == MULTICAST_QPN
    address = AH(pd, attr=AHAttr(dlid=int(lid, 0), is_global=to_group, gr=route))
    request = SendWR(num_sge=0, sg=[])
    request.set_wr_ud(address, int(qpn, 0), QKEY)
    qp.post_send(request)
    while not (found := cq.poll(1)[1]):
        pass
    assert found[0].status == enums.IBV_WC_SUCCESS, str(found[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
