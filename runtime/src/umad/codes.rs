//! Diagnosis codes about programs on the host.

ib_protocol::diagnosis_codes! {
    TOOL_REFUSED = ApplicationError("tool-refused", "A program on the host cannot run where it asked to, or cannot have the agent that it asked for.");
    TOOL_PROTOCOL = ApplicationError("tool-protocol", "A program on the host sent what no kernel would take, or stopped reading.");
}
