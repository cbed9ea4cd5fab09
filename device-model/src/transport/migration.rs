//! Automatic path migration (IBA 17.2.8). Each end learns the other's state from one BTH bit.

use ib_protocol::diagnosis;
use ib_protocol::packet::View;

use super::qp::Qp;
use crate::abi::context::Migration;
use crate::abi::entry::Event;
use crate::hca::Hca;

impl Qp {
    /// Returns whether the packet may go on.
    #[inline]
    pub fn follow_peer_migration(&mut self, hca: &mut Hca, port: u8, view: &View<'_>) -> bool {
        match (self.context.migration(), view.bth.migrated()) {
            (Migration::REARM, false) => self.context.set_migration(Migration::ARMED),
            (Migration::ARMED, true) => return self.migrate_after_peer(hca, port, view),
            _ => {}
        }
        true
    }

    fn migrate_after_peer(&mut self, hca: &mut Hca, port: u8, view: &View<'_>) -> bool {
        let (path, slid) = (self.context.alternate_path(), view.lrh.slid());
        let route = path.route();
        let same_gid = view.grh.is_none_or(|grh| route.global() && grh.sgid() == route.dgid());
        let matches = port == path.port() && slid == route.dlid() && same_gid;
        if matches {
            self.migrate(hca, "the peer migrated");
        } else {
            self.raise(hca, Event::PATH_MIGRATION_FAILED);
            self.report(hca, diagnosis!(
                MIGRATION_REFUSED,
                "the peer now comes from LID {slid} to port {port}, but the alternate path is LID {} on port {}",
                route.dlid(),
                path.port()
            ));
        }
        matches
    }

    pub fn migrate(&mut self, hca: &mut Hca, cause: &str) {
        let path =
            self.context.alternate_path().with_counter_set(self.context.path().counter_set());
        self.context.set_path(path);
        self.context.set_migration(Migration::MIGRATED);
        self.requester.retries_used = 0;
        self.raise(hca, Event::PATH_MIGRATED);
        let (lid, port) = (path.route().dlid(), path.port());
        self.report(
            hca,
            diagnosis!(PATH_MIGRATED, "the path is now LID {lid} on port {port}: {cause}"),
        );
    }
}
