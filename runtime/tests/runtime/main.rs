//! The event loop, captures, sockets and the printing of diagnoses.

mod capture;
mod control;
mod event_loop;
mod events;
mod files;
mod long_message;
mod outside;
mod report;
mod socket;
mod timed;

fn driver_mistakes(summary: &runtime::Summary) -> u64 {
    let all = summary.diagnoses.iter();
    let mistakes =
        all.filter(|it| it.diagnosis.code.severity == ib_protocol::Severity::DriverMistake);
    mistakes.map(|it| it.count).sum()
}
