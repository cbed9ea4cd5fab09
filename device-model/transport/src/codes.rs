//! The codes of the diagnoses that the engine makes. Cards use them too.

ib_protocol::diagnosis_codes! {
    MALFORMED_WQE = DriverMistake("malformed-wqe", "A WQE or doorbell record cannot be decoded.");
    UNSUPPORTED = ApplicationError("unsupported", "The request needs a feature that this card does not have.");
    ACCESS_DENIED = ApplicationError("access-denied", "A region, window or QP does not grant this kind of access.");
    BAD_LENGTH = ApplicationError("bad-length", "A message is too long for its buffer, its path or its operation.");
    INVALID_REQUEST = ApplicationError("invalid-request", "A request from the wire breaks the transport's rules.");
    BAD_RESPONSE = ApplicationError("bad-response", "A response does not match its request.");
    REFUSED_BY_PEER = ApplicationError("refused-by-peer", "The responder refused a request with a NAK.");
    RNR_EXHAUSTED = ApplicationError("rnr-retries-exceeded", "The responder had no receive posted for longer than the RNR retries allow.");
    RECEIVE_MISSING = ApplicationError("receive-missing", "A request with endless RNR retries has waited for seconds for its peer to post a receive.");
    SEND_BUFFER_CHANGED = ApplicationError("send-buffer-changed", "The data of a send or write changed between its post and its completion.");
    MIGRATION_REFUSED = ApplicationError("migration-refused", "The peer migrated to a path that is not this QP's alternate path.");
    RETRIES_EXHAUSTED = Note("retries-exceeded", "The peer stopped answering.");
    FLUSHED = Note("flushed", "Work requests were flushed from a QP in an error state.");
    PAGE_NOT_PRESENT = ApplicationError("page-not-present", "A page of an on-demand region is not mapped, and this kind of QP cannot wait for it.");
    PATH_MIGRATED = Note("path-migrated", "A QP moved to its alternate path.");
    PACKET_DROPPED = Note("packet-dropped", "A packet was dropped silently, as the architecture says.");
    WRONG_GID = ApplicationError("wrong-gid-index", "A RoCE packet names a GID entry that is empty, or that does not suit its destination.");
    ROCE_VERSION = ApplicationError("roce-version-mismatch", "One end of a connection uses RoCE v1, and the other v2.");
    MTU_MISMATCH = Note("mtu-mismatch", "A frame is longer than the MTU of the port that should send or take it.");
    NO_NEIGHBOR = Note("no-neighbour", "Nobody answers a host that asks for the MAC of an address.");
    BAD_PKEY = Note("bad-pkey", "A packet was dropped for its P_Key.");
    BAD_QKEY = Note("bad-qkey", "A packet was dropped for its Q_Key.");
}
