//! Diagnosis codes about programs on the host.

ib_protocol::diagnosis_codes! {
    TOOL_REFUSED = ApplicationError("tool-refused", "A program on the host cannot run where it asked to, or asked for MADs that another program there takes.");
    TOOL_PROTOCOL = ApplicationError("tool-protocol", "A program on the host misused its umad device, or stopped reading it.");
}
