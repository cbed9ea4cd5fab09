//! Diagnosis codes about the lab's own thread.

ib_protocol::diagnosis_codes! {
    HOST_TOO_SLOW = Note("host-too-slow", "The host cannot keep up with timed links, so the lab's clock falls behind the wall clock.");
}
