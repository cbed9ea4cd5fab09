//! The fabric's diagnosis codes.

ib_protocol::diagnosis_codes! {
    NO_SM = ApplicationError("no-sm", "The built-in SM has no switch to run on.");
    LINK_NOT_TRAINED = Note("link-not-trained", "The two ends of a cable share no width, no speed or no link layer.");
    NO_ROUTE = Note("no-route", "A switch dropped a packet because it has no usable port for its LID or MAC.");
    ROUTING_LOOP = Note("routing-loop", "The forwarding tables sent a packet round a loop.");
    PACKET_DISCARDED = Note("packet-discarded", "A port dropped a packet for its state, CRC, length, lane, address or lifetime, or for want of room.");
    STARVED_LANE = Note("starved-lane", "A port has packets for a lane that its arbitration tables give no turn.");
    CREDIT_DEADLOCK = Note("credit-deadlock", "Ports wait in a cycle for each other's credits or pauses, so none of them sends.");
    CONGESTION_ROOT = Note("congestion-root", "A queue stands at a port for a reason of its own, and holds back the ports before it.");
    PAUSE_STORM = Note("pause-storm", "A port sends pause frames without end, or a switch's watchdog has given a paused priority up.");
    WRONG_VLAN = ApplicationError("wrong-vlan", "A switch port dropped a frame of a VLAN that it is not in.");
    PARTITION_ENFORCED = ApplicationError("partition-enforced", "A switch port dropped a packet for its P_Key.");
    NOBODY_HOME = Note("light-node-traffic", "A packet other than a MAD reached a node that has no card.");
    PARTITION_FILE = ApplicationError("partition-file", "Part of the partition file has no effect or an odd one, or OpenSM would misread it.");
    LIMITED_SM = ApplicationError("sm-limited-member", "The partition file makes the SM a limited member, so other limited members cannot reach the SA.");
    NODE_SILENT = Note("sm-no-answer", "A node has not answered the SM for a long time; the SM keeps asking.");
    NODE_REFUSED = Note("sm-request-refused", "A node keeps refusing the SM's request; the SM keeps asking.");
    SUBNET_LIMIT = ApplicationError("sm-limit", "The SM left a port or P_Key out, for want of LIDs, hops or table entries.");
    DUPLICATE_GUID = ApplicationError("sm-duplicate-guid", "The SM left out a port because another has its GUID.");
    SM_STATE = Note("sm-state", "The built-in SM gave the subnet to another SM, or took it over.");
    SECURITY_TRAP = Note("security-trap", "A port told the SM of a bad M_Key, P_Key or Q_Key.");
    LINK_TRAP = Note("link-trap", "A port told the SM of errors on its link, with trap 129, 130 or 131.");
    LINK_AVOIDED = Note("link-avoided", "A port keeps sending traps 129 to 131, so the SM routes round its link where it can.");
    ROUTING_FALLBACK = Note("routing-fallback", "Fat-tree routing does not suit the subnet, so the SM routes up-down.");
    JOIN_REFUSED = ApplicationError("join-refused", "The SA kept a port out of a multicast group that exists.");
    SA_REFUSED = Note("sa-refused", "The SA refused a request, or found no path.");
}
