//! Looking into cards: QPs, CQs, their entries, and regions.

use device_model::inspect::{CqeView, KeyView, QpView, WqeView};
use ib_protocol::Qpn;
use serde_json::{Value, json};

use super::{Outcome, Viewer};
use crate::CardId;
use crate::args::ControlError;
use crate::args::error::refuse;

impl Viewer<'_> {
    pub(super) fn chosen_cards(&self, node: Option<&str>) -> Result<Vec<CardId>, ControlError> {
        node.map_or_else(|| Ok(self.0.cards().collect()), |name| self.0.find_cards(name))
    }

    pub fn show_qps(&self, node: Option<&str>, qp: Option<u32>) -> Outcome {
        let rows = self.chosen_cards(node)?.into_iter().flat_map(|card| {
            let views = self.0.card(card).inspect().qp_views().into_iter();
            let views = views.filter(move |view| qp.is_none_or(|qp| view.attributes.qpn.0 == qp));
            views.map(move |view| qp_row(self.0.name(card), &view))
        });
        Ok(rows.collect())
    }

    pub fn show_wqes(&self, node: &str, qp: u32, most: u16) -> Outcome {
        let card = self.0.find_card(node)?;
        match self.0.card(card).inspect().wqe_views(Qpn(qp), most) {
            Some(views) => Ok(views.iter().map(wqe_row).collect()),
            None => refuse!(state: "{} has no QP {qp:#x}, or has it in RESET", self.0.name(card)),
        }
    }

    pub fn show_cqs(&self, node: Option<&str>) -> Outcome {
        let rows = self.chosen_cards(node)?.into_iter().flat_map(|card| {
            self.0.card(card).inspect().cq_contexts().into_iter().map(move |(cqn, context)| {
                json!({
                    "node": self.0.name(card),
                    "cq": cqn,
                    "entries": 1_u64 << context.log_size(),
                    "written": context.producer(),
                    "polled": context.consumer(),
                    "arming": context.state().to_string(),
                    "eq": context.eq(),
                    "status": context.status().to_string(),
                })
            })
        });
        Ok(rows.collect())
    }

    pub fn show_cqes(&self, node: &str, cq: u32, most: u16) -> Outcome {
        let card = self.0.find_card(node)?;
        match self.0.card(card).inspect().cqe_views(cq, most) {
            Some(views) => Ok(views.iter().map(cqe_row).collect()),
            None => refuse!(state: "{} has no CQ {cq:#x}", self.0.name(card)),
        }
    }

    pub fn show_regions(&self, node: Option<&str>) -> Outcome {
        let rows = self.chosen_cards(node)?.into_iter().flat_map(|card| {
            let keys = self.0.card(card).inspect().key_views().into_iter();
            keys.map(move |key| region_row(self.0.name(card), &key))
        });
        Ok(rows.collect())
    }
}

fn qp_row(node: &str, view: &QpView) -> Value {
    let (qp, progress) = (&view.attributes, &view.progress);
    let mut row = json!({
        "node": node,
        "qp": qp.qpn.0,
        "service": qp.special.map_or(qp.service.to_string(), |qp| format!("QP{}", qp.0)),
        "state": qp.state.to_string(),
        "port": qp.path.port,
        "remote_lid": qp.path.route.dlid.0,
        "remote_qp": qp.remote_qpn.0,
        "send_psn": progress.send_psn.0,
        "acked_psn": progress.last_acked_psn.0,
        "receive_psn": progress.receive_psn.0,
        "in_flight": progress.sends_in_flight,
        "receives": view.receives_posted,
        "waits_for": progress.waits_for,
        "retries_used": progress.retries_used,
        "rnr_retries_used": progress.rnr_retries_used,
        "send_cq": view.cqs[0],
        "receive_cq": view.cqs[1],
        "srq": qp.srq,
        "pd": qp.pd,
        "migration": qp.migration.to_string(),
    });
    if let Some((global, link)) = qp.path.route.roce() {
        (row["gid_index"], row["remote_gid"]) =
            (global.gid_index.into(), global.dgid.to_string().into());
        row["remote_mac"] = link.destination.to_string().into();
    }
    row
}

fn wqe_row(view: &WqeView) -> Value {
    json!({
        "queue": if view.is_send { "send" } else { "receive" },
        "wqe": view.counter,
        "started": view.started,
        "opcode": view.opcode,
        "length": view.length,
        "segments": view.segments,
    })
}

fn cqe_row(&CqeView { index, polled, completion: cqe }: &CqeView) -> Value {
    json!({
        "index": index,
        "polled": polled,
        "qp": cqe.qpn.0,
        "queue": if cqe.is_send { "send" } else { "receive" },
        "wqe": cqe.wqe,
        "opcode": cqe.opcode,
        "status": cqe.syndrome.map_or("OK".into(), |syndrome| syndrome.to_string()),
        "vendor": cqe.syndrome.map(|_| cqe.vendor_syndrome),
        "length": cqe.length,
    })
}

fn region_row(node: &str, key: &KeyView) -> Value {
    let rights = key.rights.iter_names().map(|(name, _)| name.to_lowercase().replace('_', "-"));
    json!({
        "node": node,
        "key": key.key,
        "kind": if key.is_window { "window" } else { "region" },
        "state": if key.is_free { "FREE" } else { "VALID" },
        "pd": key.pd,
        "start": format!("{:#x}", key.start),
        "length": key.length,
        "physical": key.is_physical,
        "access": rights.collect::<Vec<_>>(),
    })
}
