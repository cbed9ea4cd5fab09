// A program stops polling its CQ, which overruns. The card goes on serving other programs.
let a = linux();
start();

// Posts 32 writes to itself, on a CQ with room for fewer, and polls for the first `polled`.
fn writer(node, polled) {
    node.launch(`exec python3 -u - <<END
import signal
from pyverbs import addr, cq, device, enums, mr, pd, qp, wr
card = device.Context(name="mlx4_0")
domain, queue = pd.PD(card), cq.CQ(card, 4)
access = enums.IBV_ACCESS_LOCAL_WRITE | enums.IBV_ACCESS_REMOTE_WRITE
memory = mr.MR(domain, 16, access)
pair = qp.QP(domain, qp.QPInitAttr(enums.IBV_QPT_RC, scq=queue, rcq=queue, cap=qp.QPCap(32)))
path = qp.QPAttr()
path.ah_attr = addr.AHAttr(dlid=${node.port().lid})
path.dest_qp_num, path.qp_access_flags = pair.qp_num, access
pair.to_rts(path)
write = wr.SendWR(opcode=enums.IBV_WR_RDMA_WRITE, num_sge=1, sg=[wr.SGE(memory.buf, 8, memory.lkey)])
write.set_wr_rdma(memory.rkey, memory.buf + 8)
for count in range(32):
    pair.post_send(write)
    if count < ${polled}:
        while not (found := queue.poll(1)[1]): pass
        assert found[0].status == 0
print("all posted")
signal.pause()
END`)
}

writer(a, if faults_on() { 10 } else { 32 }).wait_output("all posted");
a.wait_log("CQ overrun on CQN", "2s");
wait_event("diagnosis", #{ node: a, code: "cq-overrun" });

writer(a, 32).wait_output("all posted");
expect(a.log_lines("CQ overrun on CQN").len(), 1);
