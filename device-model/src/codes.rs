//! The codes of the card's diagnoses.

pub use transport::codes::*;

ib_protocol::diagnosis_codes! {
    BAD_REGISTER_ACCESS = DriverMistake("bad-register-access", "A register was accessed with a size or alignment that it does not take.");
    STALE_TOGGLE = DriverMistake("stale-toggle", "A command was posted without flipping the toggle bit.");
    UNKNOWN_COMMAND = DriverMistake("unknown-command", "The card does not implement this command or opcode modifier.");
    COMMAND_OUT_OF_ORDER = DriverMistake("command-out-of-order", "The firmware is not at the stage that the command needs.");
    BAD_PARAMETER = DriverMistake("bad-parameter", "A command's input is out of range.");
    BAD_OBJECT = DriverMistake("bad-object", "A command names an object that is reserved, missing or already there.");
    ILLEGAL_TRANSITION = DriverMistake("illegal-qp-transition", "A QP is not in the state that the transition starts from.");
    UNMAPPED_ICM = DriverMistake("unmapped-icm", "A context or table entry lies in ICM that is not mapped.");
    BAD_DMA = DriverMistake("dma-outside-memory", "The card was given a bus address that is not usable memory.");
    BUS_MASTER_OFF = DriverMistake("bus-master-off", "The card was given work while it may not do DMA.");
    MISSING_MTT = DriverMistake("mtt-not-present", "A ring or region uses an MTT entry that is not present.");
    WRONG_UAR = DriverMistake("wrong-uar", "A doorbell was rung on a page that does not own the queue.");
    STRAY_DOORBELL = DriverMistake("stray-doorbell", "A doorbell names a CQ or EQ that does not exist.");
    STILL_IN_USE = DriverMistake("destroyed-while-in-use", "An object was destroyed while another refers to it.");
    ALIVE_AT_CLOSE = DriverMistake("alive-at-close", "Objects were still alive at CLOSE_HCA or TEARDOWN_HCA.");
    EVENT_LOST = DriverMistake("event-lost", "An event had no EQ to go to, or its EQ stayed full.");

    LIMIT_EXCEEDED = ApplicationError("limit-exceeded", "The request is past one of the card's limits.");
    REGION_BOUND = ApplicationError("region-has-windows", "A region cannot be revoked while windows are bound to it.");
    POST_TO_RESET_QP = ApplicationError("post-to-reset-qp", "A send was posted to a QP in the RESET state.");
    BAD_KEY = ApplicationError("bad-key", "A key names no valid region or window.");
    WRONG_DOMAIN = ApplicationError("wrong-domain", "A key, address or SRQ belongs to another PD, XRC domain or QP.");
    OUT_OF_BOUNDS = ApplicationError("out-of-bounds", "An access lies outside its region or window.");
    BAD_OPERATION = ApplicationError("bad-operation", "The QP cannot carry out this work request.");
    FOREIGN_OBJECT = ApplicationError("foreign-object", "A process's command names an object that is not its own.");
    DEVX_REFUSED = ApplicationError("devx-refused", "A command that a process sent through DEVX is wrong, or only the kernel's to send.");
    PAGE_FAULT_FAILED = ApplicationError("page-fault-failed", "The driver could not map the pages that a request needs.");
    BAD_TAG_OPERATION = ApplicationError("bad-tag-operation", "A request to change a tag list does not suit the list.");
    CQ_OVERRUN = ApplicationError("cq-overrun", "A completion was due on a full CQ.");

    CONNECTION_REJECTED = Note("connection-rejected", "The peer's connection manager refused a connection, or the lookup of a datagram service.");
    SIGNATURE_ERROR = Note("signature-error", "A block of data does not match its protection information.");
    RENDEZVOUS_INCOMPLETE = Note("rendezvous-incomplete", "A rendezvous matched a tag, and the card left its data to the program.");
    LEFT_OVER = Note("left-over", "Work from before a reset, or from before the card left the bus, came to nothing.");
    DMA_BLOCKED = Note("dma-blocked", "Work failed because an injected fault blocks DMA.");
    DMA_CUT_OFF = Note("dma-cut-off", "Work was cut off because the function was disabled or its memory is not shared.");
    SEMAPHORE_ABANDONED = Note("semaphore-abandoned", "The gateway's semaphore was freed, as its holder did nothing while another waited.");
}

/// Every code that a card can give.
pub fn all() -> impl Iterator<Item = ib_protocol::diagnosis::Code> + Clone {
    ALL.iter().chain(transport::codes::ALL).copied()
}
