"""The steps of rdma_cm that the programs in this folder share."""

from typing import Any

from pyverbs import cm_enums, enums
from pyverbs.cmid import CMID, AddrInfo, CMEvent, CMEventChannel, ConnParam
from pyverbs.cq import CQ
from pyverbs.qp import QPCap, QPInitAttr

RECEIVES = 32


def expect_event(endpoint: Any, kind: int) -> Any:
    event = CMEvent(endpoint.event_channel)
    assert event.event_type == kind, event.event_str()
    return event


def with_data(data: bytes) -> Any:
    parameters = ConnParam(rnr_retry=7, data_len=len(data))
    parameters.set_private_data(data)
    return parameters


def add_qp(endpoint: Any) -> Any:
    """Returns its CQ."""
    cq = CQ(endpoint.context, 2 * RECEIVES)
    limits = QPCap(1, RECEIVES)
    endpoint.create_qp(QPInitAttr(enums.IBV_QPT_RC, scq=cq, rcq=cq, cap=limits))
    return cq


def listen(address: str, port: int) -> Any:
    listener = CMID(CMEventChannel())
    space, flags = cm_enums.RDMA_PS_TCP, cm_enums.RAI_PASSIVE
    listener.bind_addr(AddrInfo(address, None, str(port), None, space, flags))
    listener.listen()
    return listener


def take_request(listener: Any) -> tuple[Any, bytes]:
    """The new endpoint, and the caller's private data."""
    event = expect_event(listener, cm_enums.RDMA_CM_EVENT_CONNECT_REQUEST)
    request = CMID(event, listen_id=listener), event.private_data
    event.ack_cm_event()
    return request


def find_route(address: str, port: int) -> Any:
    endpoint = CMID(CMEventChannel())
    target = AddrInfo(None, address, None, str(port), cm_enums.RDMA_PS_TCP)
    endpoint.resolve_addr(target, 30_000)
    expect_event(endpoint, cm_enums.RDMA_CM_EVENT_ADDR_RESOLVED).ack_cm_event()
    endpoint.resolve_route(30_000)
    expect_event(endpoint, cm_enums.RDMA_CM_EVENT_ROUTE_RESOLVED).ack_cm_event()
    return endpoint
