//! A check's report as one web page, which needs no other file.

use fabric_sim::check::Report;
use ib_protocol::text::printable;
use maud::{DOCTYPE, PreEscaped, html};

use super::sections::{sections, summary};

const ROWS: usize = 100;

/// `picture` is an SVG document, in which all of the user's text is escaped.
pub fn render(title: &str, report: &Report, picture: &str) -> String {
    let title = format!("Routing of {}", printable(title));
    let is_mended = report.without.is_some() && report.rerouting.as_deref() == Some("mend");
    let (class, verdict) = match report.is_sound() {
        true if report.multicast_trees.iter().any(|tree| !tree.cut_members.is_empty()) => {
            ("bad", "a multicast member is cut off")
        }
        true if is_mended => ("good", "every pair is joined, with no loop among the kept routes"),
        true => ("good", "every pair is joined, with no loop"),
        false if report.unreachable_pairs > 0 => ("bad", "unreachable pairs"),
        false => ("bad", "a loop"),
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (title) " " span class={ "badge " (class) } { (verdict) } }
                table.summary {
                    @for row in summary(report) {
                        tr { th { (row[0]) } td { (row[1]) } }
                    }
                }
                @for note in &report.notes {
                    p.note { "Note: " (printable(note)) }
                }
                div.picture { (PreEscaped(picture)) }
                @for section in sections(report, ROWS) {
                    h2 { (section.title) }
                    div.list {
                        table {
                            tr { @for word in section.heading { th { (word) } } }
                            @for row in &section.rows {
                                tr { @for cell in row { td { (cell) } } }
                            }
                        }
                    }
                    @if section.more > 0 {
                        p { "and " (section.more) " more" }
                    }
                }
            }
        }
    };
    page.0
}
