"""Migrates a connection between two guests that have both ports cabled.

Usage: migration.py [SERVER]

The client moves to port 2 by command. Then it says "armed", and keeps sending until someone pulls
a cable of that path and the card moves back to port 1. It ends once that cable is back. Every
message is numbered and echoed.
"""

import itertools
import socket
import struct
import sys
from collections.abc import Callable

from ends import End
from pyverbs import enums as e
from pyverbs.device import Context

PORT = 18601
LENGTH = 5000
# Where in the buffer messages arrive.
INBOX = 8000


class Side:
    def __init__(self, peer: socket.socket, is_client: bool) -> None:
        self.peer, self.is_client = peer, is_client
        self.context = Context(name="mlx4_0")
        self.end = End(self.context, 1)
        self.events: list[int] = []
        self.numbers = itertools.count()
        lids = [self.context.query_port(port).lid for port in (1, 2)]
        qpn, *self.lids = self.swap(self.end.qp.qp_num, *lids)
        self.end.connect(self.lids[0], qpn, retry_cnt=3)
        self.end.receive(LENGTH, INBOX)

    def swap(self, *numbers: int) -> tuple[int, ...]:
        """Trades numbers with the other side, and so also waits for it."""
        layout = struct.Struct(f"!B{len(numbers)}I")
        self.peer.sendall(layout.pack(0, *numbers))
        return layout.unpack(self.peer.recv(layout.size, socket.MSG_WAITALL))[1:]

    def exchange(self, is_last: bool) -> bool:
        """One message and its echo. Returns whether the client marked it as the last."""
        end, body = self.end, next(self.numbers).to_bytes(4) * (LENGTH // 4)
        if self.is_client:
            end.put(bytes([is_last]) + body[1:])
            end.send(LENGTH)
        while end.success().opcode != e.IBV_WC_RECV:
            pass
        message = end.get(LENGTH, INBOX)
        assert message[1:] == body[1:], (message[:8], body[:8])
        end.receive(LENGTH, INBOX)
        if not self.is_client:
            end.put(message)
            end.send(LENGTH)
        return bool(message[0])

    def talk(self, is_enough: Callable[[], bool] = lambda: True) -> None:
        self.swap()
        while not self.exchange(is_enough()):
            pass
        self.swap()

    def arm(self, port: int) -> None:
        self.end.rearm(port, self.lids[port - 1])
        self.talk()
        assert self.end.query().path_mig_state == e.IBV_MIG_ARMED
        self.swap()

    def expect_port(self, port: int) -> None:
        state = self.end.query()
        assert (state.port_num, state.ah_attr.dlid) == (port, self.lids[port - 1])
        assert state.path_mig_state == e.IBV_MIG_MIGRATED
        self.wait_for(e.IBV_EVENT_PATH_MIG)
        print(f"migrated to port {port}", flush=True)

    def wait_for(self, kind: int) -> None:
        while kind not in self.events:
            event = self.context.get_async_event()
            event.ack()
            assert event.event_type != e.IBV_EVENT_PATH_MIG_ERR
            self.events.append(event.event_type)
        self.events.remove(kind)


def main(server: str | None = None) -> None:
    if server:
        peer = socket.create_connection((server, PORT))
    else:
        listener = socket.create_server(("", PORT))
        print("listening", flush=True)
        peer = listener.accept()[0]
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    side = Side(peer, bool(server))
    side.arm(2)
    if server:
        side.end.migrate()
    side.talk()
    side.expect_port(2)

    side.arm(1)
    print("armed", flush=True)
    side.talk(lambda: side.end.query().port_num == 1)
    side.expect_port(1)
    if server:
        side.wait_for(e.IBV_EVENT_PORT_ERR)
        print("port down", flush=True)
        side.wait_for(e.IBV_EVENT_PORT_ACTIVE)


if __name__ == "__main__":
    main(*sys.argv[1:])
