//! Every fault and control command, through the built-in driver.

mod backpressure;
mod bench;
mod commands;
mod cost;
mod events;
mod firmware;
mod links;
mod management;
mod manual;
mod packets;
mod pci;
mod power;
mod queues;
mod replay;
mod subnet;
mod timing;
