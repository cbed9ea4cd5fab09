//! Looking into cards: QPs, CQs, their entries, and regions.

use device_model::mlx4::abi::context::Mpt;
use device_model::mlx4::abi::entry::cqe_opcode;
use device_model::mlx4::abi::key_from_stored;
use device_model::mlx4::abi::wqe::SendOpcode;
use device_model::mlx4::inspect::{CqeView, QpView, WqeView};
use ib_protocol::Qpn;
use serde_json::{Value, json};

use super::{Outcome, Viewer};
use crate::CardId;
use crate::args::ControlError;
use crate::args::error::refuse;

impl Viewer<'_> {
    fn chosen_cards(&self, node: Option<&str>) -> Result<Vec<CardId>, ControlError> {
        node.map_or_else(|| Ok(self.0.cards().collect()), |name| self.0.find_cards(name))
    }

    pub fn show_qps(&self, node: Option<&str>, qp: Option<u32>) -> Outcome {
        let rows = self.chosen_cards(node)?.into_iter().flat_map(|card| {
            let views = self.0.card(card).inspect().qp_views().into_iter();
            let views = views.filter(move |view| qp.is_none_or(|qp| view.context.qpn().0 == qp));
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
            self.0.card(card).inspect().mpts().map(move |mpt| region_row(self.0.name(card), &mpt))
        });
        Ok(rows.collect())
    }
}

fn qp_row(node: &str, view: &QpView) -> Value {
    let (context, path) = (&view.context, view.context.path());
    json!({
        "node": node,
        "qp": context.qpn().0,
        "service": view.special.map_or(context.service().to_string(), |qp| format!("QP{}", qp.0)),
        "state": context.state().to_string(),
        "port": path.port(),
        "remote_lid": path.route().dlid().0,
        "remote_qp": context.remote_qpn().0,
        "send_psn": context.send_psn().0,
        "acked_psn": context.last_acked_psn().0,
        "receive_psn": context.receive_psn().0,
        "in_flight": view.progress.sends_in_flight,
        "receives": view.receives_posted,
        "waits_for": view.progress.waits_for,
        "retries_used": view.progress.retries_used,
        "rnr_retries_used": view.progress.rnr_retries_used,
        "send_cq": context.send_cq(),
        "receive_cq": context.receive_cq(),
        "srq": context.has_srq().then(|| context.srq()),
        "pd": context.pd(),
        "migration": context.migration().to_string(),
    })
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

fn cqe_row(&CqeView { index, polled, cqe }: &CqeView) -> Value {
    let opcode = match cqe.opcode() {
        cqe_opcode::ERROR => "ERROR",
        cqe_opcode::RESIZE => "RESIZE",
        opcode if cqe.is_send() => SendOpcode(opcode).name().unwrap_or("UNKNOWN"),
        cqe_opcode::RECEIVED_WRITE_IMMEDIATE => "WRITE_IMMEDIATE",
        cqe_opcode::RECEIVED_SEND => "SEND",
        cqe_opcode::RECEIVED_SEND_IMMEDIATE => "SEND_IMMEDIATE",
        cqe_opcode::RECEIVED_SEND_INVALIDATE => "SEND_INVALIDATE",
        _ => "UNKNOWN",
    };
    json!({
        "index": index,
        "polled": polled,
        "qp": cqe.qpn().0,
        "queue": if cqe.is_send() { "send" } else { "receive" },
        "wqe": cqe.wqe_counter(),
        "opcode": opcode,
        "status": if cqe.opcode() == cqe_opcode::ERROR { cqe.syndrome().to_string() } else { "OK".into() },
        "vendor": (cqe.opcode() == cqe_opcode::ERROR).then(|| cqe.vendor_syndrome()),
        "length": cqe.length(),
    })
}

fn region_row(node: &str, mpt: &Mpt) -> Value {
    let rights = mpt.access().iter_names().map(|(name, _)| name.to_lowercase().replace('_', "-"));
    json!({
        "node": node,
        "key": key_from_stored(mpt.stored_key()),
        "kind": if mpt.region() { "region" } else { "window" },
        "state": mpt.status().to_string(),
        "pd": mpt.pd(),
        "start": format!("{:#x}", mpt.start()),
        "length": (!mpt.whole_address_space()).then(|| mpt.length()),
        "physical": mpt.physical(),
        "access": rights.collect::<Vec<_>>(),
    })
}
