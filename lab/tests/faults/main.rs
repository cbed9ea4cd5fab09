//! Every fault and control command, through the built-in driver.

mod bench;
mod commands;
mod events;
mod firmware;
mod links;
mod manual;
mod packets;
mod pci;
mod queues;
mod subnet;
mod timing;
