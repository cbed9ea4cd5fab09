//! Diagnosis codes about programs on the host.

ib_protocol::diagnosis_codes! {
    TOOL_REFUSED = ApplicationError("tool-refused", "A program on the host cannot run where it asked to, or is another user's.");
    TOOL_PROTOCOL = ApplicationError("tool-protocol", "A program on the host broke ibsim's protocol, or stopped reading.");
    SA_TABLE_CUT = ApplicationError("sa-table-cut", "ibsim's client library carries one MAD of an SA table, so records were lost.");
}
