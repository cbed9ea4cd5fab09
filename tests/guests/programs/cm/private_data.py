"""Offers rdma_cm one byte of private data too many, and then as many as fit.

Usage: private_data.py call|answer SERVER_ADDRESS CALLER_BYTES CALLEE_BYTES
"""

import errno
import os
import random
import sys
from collections.abc import Callable
from typing import Any

from connecting import add_qp, expect_event, find_route, listen, take_request, with_data
from pyverbs import cm_enums
from pyverbs.pyverbs_error import PyverbsRDMAError

PORT = 18602


def data(size: int) -> bytes:
    return random.Random(size).randbytes(size)


def expect_refusal(step: Callable[[Any], None], size: int) -> None:
    try:
        step(with_data(data(size)))
    except PyverbsRDMAError as error:
        assert error.error_code == errno.EINVAL, error
        print(f"{size} bytes refused")


def expect_data(received: bytes, size: int) -> None:
    assert received == data(size), received
    print(f"{size} bytes received")


def call(address: str, caller: int, callee: int) -> None:
    endpoints = [find_route(address, PORT) for _ in range(3)]
    _cqs = [add_qp(endpoint) for endpoint in endpoints]
    too_long, turned_away, accepted = endpoints
    expect_refusal(too_long.connect, caller + 1)
    # When an accept fails, the kernel rejects the call.
    turned_away.connect(with_data(data(caller)))
    expect_event(turned_away, cm_enums.RDMA_CM_EVENT_REJECTED).ack_cm_event()
    accepted.connect(with_data(data(caller)))
    event = expect_event(accepted, cm_enums.RDMA_CM_EVENT_ESTABLISHED)
    expect_data(event.private_data, callee)
    event.ack_cm_event()
    expect_event(accepted, cm_enums.RDMA_CM_EVENT_DISCONNECTED).ack_cm_event()
    leave()


def answer(address: str, caller: int, callee: int) -> None:
    listener = listen(address, PORT)
    turned_away, _ = take_request(listener)
    _cqs = [add_qp(turned_away)]
    expect_refusal(turned_away.accept, callee + 1)
    accepted, received = take_request(listener)
    expect_data(received, caller)
    _cqs.append(add_qp(accepted))
    accepted.accept(with_data(data(callee)))
    expect_event(accepted, cm_enums.RDMA_CM_EVENT_ESTABLISHED).ack_cm_event()
    accepted.disconnect()
    leave()


def leave() -> None:
    """Endpoints share a context that pyverbs would free twice, so the kernel tidies up."""
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    role, address, caller, callee = sys.argv[1:]
    {"call": call, "answer": answer}[role](address, int(caller), int(callee))
