// The receiver posts no buffer in time. The send fails with status 13 and vendor error 0x87.
lab(#{ ports: 2 });
let a = linux();
start();

// Sends from port 1 to port 2 with three RNR retries, and returns the first completion.
fn exchange(node, buffers) {
    node.run(`python3 - <<END
from pyverbs import addr, cq, device, enums, mr, pd, qp, wr
card = device.Context(name="mlx4_0")
domain, queue = pd.PD(card), cq.CQ(card, 4)
memory = mr.MR(domain, 8, enums.IBV_ACCESS_LOCAL_WRITE)
entries = [wr.SGE(memory.buf, 8, memory.lkey)]
kind = qp.QPInitAttr(enums.IBV_QPT_RC, scq=queue, rcq=queue, cap=qp.QPCap())
ends = {1: qp.QP(domain, kind), 2: qp.QP(domain, kind)}
for port, other in (1, 2), (2, 1):
    path = qp.QPAttr(port_num=port)
    path.ah_attr = addr.AHAttr(dlid=card.query_port(other).lid, port_num=port)
    path.dest_qp_num, path.rnr_retry, path.min_rnr_timer = ends[other].qp_num, 3, 12
    ends[port].to_rts(path)
for _ in range(${buffers}):
    ends[2].post_recv(wr.RecvWR(num_sge=1, sg=entries))
ends[1].post_send(wr.SendWR(num_sge=1, sg=entries))
while not (found := queue.poll(1)[1]): pass
print(f"status {found[0].status}, vendor error {found[0].vendor_err:#x}")
END`).output
}

let outcome = exchange(a, if faults_on() { 0 } else { 1 });
expect(outcome, containing("status 13, vendor error 0x87"));
expect(events("packet", #{ opcode: "RNR_NAK" }).len(), 4);

expect(exchange(a, 1), containing("status 0,"));
