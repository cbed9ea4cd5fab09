//! New partitions for a subnet that is running.

use ib_protocol::PKey;

use super::SubnetManager;
use crate::subnet::OWN;
use crate::{Partitions, codes};

impl SubnetManager {
    /// The next sweep puts them in force.
    pub fn set_partitions(&mut self, partitions: Partitions) {
        self.next_partitions = Some(partitions);
        self.sweep_all();
    }

    /// Brings the groups into line, before any port is told of a key that it may join one with.
    pub(super) fn follow_partitions(&mut self) {
        let Some(next) = self.next_partitions.take() else { return };
        self.partitions = next;
        let Self { partitions, subnet, sa, .. } = self;
        sa.groups.retain_members(|port, pkey: PKey| {
            subnet.with_guid(port).is_some_and(|at| {
                partitions.has(pkey, port, subnet.stations[at].node.node_type(), at == OWN)
            })
        });
        let (evicted, homeless) = sa.groups.set_permanent(&partitions.groups);
        for port in evicted {
            if let Some(at) = subnet.with_guid(port) {
                subnet.stations[at].reregister = true;
            }
        }
        for mgid in homeless {
            self.complain(codes::SUBNET_LIMIT, format!("no MLID is left for the group {mgid}"));
        }
    }
}
