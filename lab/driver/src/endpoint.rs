use crate::{Access, Cq, CqSettings, Host, Pd, Qp, QpSettings, Region, Result};

/// All that one end of a conversation needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// A domain of its own.
    pub pd: Pd,
    /// A CQ with room for all the QP's work.
    pub cq: Cq,
    /// The QP, in the reset state.
    pub qp: Qp,
    /// Memory with every right.
    pub region: Region,
}

impl Host<'_> {
    /// Creates a QP with a domain, a CQ and a region of `bytes` bytes.
    pub fn create_endpoint(&mut self, settings: QpSettings, bytes: u64) -> Result<Endpoint> {
        let pd = self.create_pd()?;
        let entries = settings.send_depth.max(settings.receive_depth).saturating_mul(4);
        let cq = self.create_cq(CqSettings::default().entries(entries))?;
        let qp = self.create_qp(pd, cq, settings)?;
        Ok(Endpoint { pd, cq, qp, region: self.create_region(pd, bytes, Access::ALL)? })
    }
}
