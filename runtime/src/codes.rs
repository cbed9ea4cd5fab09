//! Diagnosis codes about the lab's own thread.

ib_protocol::diagnosis_codes! {
    HOST_TOO_SLOW = Note("host-too-slow", "The host cannot keep up with timed links, so the lab's clock falls behind the wall clock.");
    OUTSIDE_LOST = ApplicationError("outside-lost", "A socket or tap that leads out of the lab has failed, or its peer sends something other than frames.");
}
