//! When each kind of event happened. A mark links to its line of the sequence diagram.

use std::collections::BTreeSet;

use ib_protocol::Time;
use lab::Event;
use maud::{Markup, html};

use super::{Text, kind_of};

const LABEL_WIDTH: u64 = 90;
const TRACK_WIDTH: u64 = 1000;
const MARK_WIDTH: u64 = 4;
const LANE_HEIGHT: usize = 16;

/// It has a lane for each of `kinds`.
pub fn timeline(events: &[Event], kinds: &[&str], end: Time) -> Markup {
    let (axis, span) = (LANE_HEIGHT * (kinds.len() + 1), end.as_nanos().max(1));
    let width = LABEL_WIDTH + TRACK_WIDTH + MARK_WIDTH;
    let x_of = |event: &Event| {
        let along = u128::from(event.time.as_nanos().min(span)) * u128::from(TRACK_WIDTH)
            / u128::from(span);
        u128::from(LABEL_WIDTH) + along - along % u128::from(MARK_WIDTH)
    };
    let mut taken = BTreeSet::new();
    html! { svg.timeline viewBox={ "0 0 " (width) " " (axis + 4) } {
        @for (lane, &kind) in kinds.iter().enumerate() { g.(kind) {
            @let middle = LANE_HEIGHT * lane + LANE_HEIGHT / 2;
            text y=(middle) dy="4" { (kind) }
            path d={ "M" (LABEL_WIDTH) " " (middle) "H" (width) } {}
            @for event in events.iter().filter(|it| kind_of(it) == kind && taken.insert((lane, x_of(it)))) {
                a href={ "#event-" (event.sequence) } {
                    rect x=(x_of(event)) y=(LANE_HEIGHT * lane + 2) width=(MARK_WIDTH) height="12" {}
                    title { (Text(&event.to_string())) }
                }
            }
        } }
        @for (half, anchor) in (0..).zip(["start", "middle", "end"]) {
            @let time = Time::from_nanos(span / 2 * half).to_string();
            text x=(LABEL_WIDTH + TRACK_WIDTH / 2 * half) y=(axis) text-anchor=(anchor) { (time) }
        }
    } }
}
