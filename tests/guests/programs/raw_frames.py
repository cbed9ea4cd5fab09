"""Sends frames from a raw packet QP, or takes them on one, and checks their bytes.

Usage: raw_frames.py send|receive
"""

import os
import sys

from pyverbs import enums
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.flow import Flow, FlowAttr
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.spec import EthSpec
from pyverbs.wr import SGE, RecvWR, SendWR

CARD = min(os.listdir("/sys/class/infiniband"))
GROUP = bytes.fromhex("030000000007")
HEADER = GROUP + bytes.fromhex("020000000001 88b5")
FRAMES = [HEADER + bytes([size % 256]) * size for size in (46, 47, 700, 1500)]
SLOT = 2048

context = Context(name=CARD)
pd, cq = PD(context), CQ(context, 16)
mr = MR(pd, SLOT * len(FRAMES), enums.IBV_ACCESS_LOCAL_WRITE)
kind = QPInitAttr(enums.IBV_QPT_RAW_PACKET, scq=cq, rcq=cq, cap=QPCap(8, 8, 1, 1))
qp = QP(pd, kind, QPAttr())


def completed_length() -> int:
    while not (found := cq.poll(1)[1]):
        pass
    assert found[0].status == enums.IBV_WC_SUCCESS, str(found[0])
    return int(found[0].byte_len)


if sys.argv[1] == "send":
    for frame in FRAMES:
        mr.write(frame, len(frame))
        qp.post_send(SendWR(num_sge=1, sg=[SGE(mr.buf, len(frame), mr.lkey)]))
        completed_length()
else:
    for place in range(len(FRAMES)):
        qp.post_recv(RecvWR(num_sge=1, sg=[SGE(mr.buf + place * SLOT, SLOT, mr.lkey)]))
    rule = FlowAttr(num_of_specs=1)
    rule.specs.append(EthSpec(dst_mac=GROUP.hex(":"), dst_mac_mask="ff:" * 5 + "ff"))
    flow = Flow(qp, rule)
    print("ready", flush=True)
    for place, frame in enumerate(FRAMES):
        assert mr.read(completed_length(), place * SLOT) == frame
    print(f"{len(FRAMES)} frames equal")
