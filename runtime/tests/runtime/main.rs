//! The event loop, captures, sockets and the printing of diagnoses.

mod capture;
mod control;
mod event_loop;
mod events;
mod files;
mod long_message;
mod report;
mod socket;
