//! The diagnoses of the vfio-user and vhost-user front ends.

ib_protocol::diagnosis_codes! {
    CLIENT_ATTACHED = Note("client-attached", "A virtual machine connected to the card's socket.");
    CLIENT_LEFT = Note("client-left", "The card's virtual machine went away, and the card was reset.");
    CLIENT_DROPPED = ApplicationError(
        "client-dropped",
        "A client broke the vfio-user or vhost-user protocol and lost its connection."
    );
    CLIENT_TURNED_AWAY = ApplicationError(
        "client-turned-away",
        "A client could not have the card, most often because another has it."
    );
    MAPPING_REFUSED = ApplicationError(
        "mapping-refused",
        "A client offered guest memory that cannot be mapped."
    );
    RAM_NOT_SHARED = ApplicationError(
        "ram-not-shared",
        "The guest's RAM is not shared with hcasim, so the card cannot reach it."
    );
}
