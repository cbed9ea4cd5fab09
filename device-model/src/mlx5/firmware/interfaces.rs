//! The commands on transport interfaces, and on the tables of RQs that they spread frames over.

use ib_protocol::{Qpn, ensure};

use super::caps::LOG_RQT_ENTRIES;
use super::objects::Kind;
use super::{Executor, Outcome, created, done, found};
use crate::mlx5::abi::command::{PAGES, RMP_CONTEXT};
use crate::mlx5::abi::ethernet::{Changes, Rqt, Tir, Tis, field};
use crate::refusal::Refusal;

impl Executor<'_> {
    pub(super) fn create_tis(&mut self) -> Outcome {
        let domain = self.read::<Tis>(RMP_CONTEXT)?.domain();
        self.check(Kind::TransportDomain, domain)?;
        let number = self.free_number(Kind::Tis)?;
        self.hca.setup.steering.tises.insert(number, domain);
        created(number)
    }

    fn given_tir(&self) -> Result<Tir, Refusal> {
        let tir: Tir = self.read(RMP_CONTEXT)?;
        ensure!(tir.merges() == 0, UNSUPPORTED, "the card does not merge received segments");
        ensure!(tir.hash().name().is_some(), BAD_PARAMETER, "there is no hash {}", tir.hash());
        Ok(tir)
    }

    pub(super) fn create_tir(&mut self) -> Outcome {
        let tir = self.given_tir()?;
        // With none, it takes every frame that the card sends to itself.
        if tir.domain() != 0 {
            self.check(Kind::TransportDomain, tir.domain())?;
        }
        if tir.spreads() {
            self.check(Kind::Rqt, tir.rqt())
        } else {
            self.check(Kind::Qp, tir.rq())
        }?;
        let number = self.free_number(Kind::Tir)?;
        self.hca.setup.steering.tirs.insert(number, tir);
        created(number)
    }

    pub(super) fn modify_tir(&mut self, number: u32) -> Outcome {
        let (fields, new) = (self.read::<Changes>(0)?.fields(), self.given_tir()?);
        let tir = found(self.hca.setup.steering.tirs.get_mut(number))?;
        if fields & field::TIR_LOOPBACK != 0 {
            tir.set_loopback(new.loopback());
        }
        if fields & field::TIR_HASH != 0 {
            *tir = tir
                .with_hash(new.hash())
                .with_key(new.key())
                .with_hashed(new.hashed())
                .with_is_symmetric(new.is_symmetric());
        }
        done()
    }

    fn listed_queues(&self, room: u16) -> Result<Vec<Qpn>, Refusal> {
        let entries = self.read::<Rqt>(RMP_CONTEXT)?.entries();
        ensure!(
            entries <= room,
            LIMIT_EXCEEDED,
            "the table has room for {room} RQs, and gets {entries}"
        );
        let numbers = self.bytes(PAGES, usize::from(entries) * 4)?.as_chunks().0.iter();
        let numbers = numbers.map(|&number| u32::from_be_bytes(number) & Qpn::MULTICAST.0);
        numbers.map(|number| self.check(Kind::Qp, number).map(|()| Qpn(number))).collect()
    }

    pub(super) fn create_rqt(&mut self) -> Outcome {
        let (room, most) = (self.read::<Rqt>(RMP_CONTEXT)?.room(), 1 << LOG_RQT_ENTRIES);
        ensure!(room <= most, LIMIT_EXCEEDED, "a table may have {most} RQs");
        let (queues, number) = (self.listed_queues(room)?, self.free_number(Kind::Rqt)?);
        self.hca.setup.steering.rqts.insert(number, (room, queues));
        created(number)
    }

    pub(super) fn modify_rqt(&mut self, number: u32) -> Outcome {
        let queues = self.listed_queues(found(self.hca.setup.steering.rqts.get(number))?.0)?;
        found(self.hca.setup.steering.rqts.get_mut(number))?.1 = queues;
        done()
    }
}
