use lab_core::{Lab, LabOptions};
use runtime::{Error, Runtime, RuntimeOptions};
use rustix::event::{EventfdFlags, eventfd};

use super::*;
use crate::vfio::VfioServer;

fn interrupts() -> Interrupts {
    let lab = Lab::new(&LabOptions::star(1).unwrap()).unwrap();
    let mut made = None;
    let build = |watcher: Watcher, _: &mut Lab| -> Result<_, Error> {
        made = Some(Interrupts::new(4, watcher.clone(), 0));
        VfioServer::bind(watcher, [])
    };
    Runtime::new(lab, RuntimeOptions::default()).unwrap().add(build).unwrap();
    made.unwrap()
}

fn send(interrupts: &mut Interrupts, flags: u32, index: u32, start: u32, count: u32) {
    interrupts.configure(SetIrqs { flags, index, start, count }, Vec::new()).unwrap();
}

fn connect(interrupts: &mut Interrupts, flags: u32, index: u32, start: u32) -> OwnedFd {
    let fd = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
    let request = SetIrqs { flags, index, start, count: 1 };
    interrupts.configure(request, vec![fd.try_clone().unwrap()]).unwrap();
    fd
}

fn fired(fd: &OwnedFd) -> u64 {
    let mut count = [0; 8];
    rustix::io::read(fd, &mut count).map_or(0, |_| u64::from_ne_bytes(count))
}

#[test]
fn a_vector_raised_before_its_eventfd_comes_fires_then() {
    let interrupts = &mut interrupts();
    send(interrupts, SET_EVENTFDS, MSIX, 0, 1);
    [2, 2, 999].into_iter().for_each(|vector| interrupts.raise(Interrupt::Msix(vector)));
    let fds = [1, 2].map(|vector| connect(interrupts, SET_EVENTFDS, MSIX, vector));
    assert_eq!(fds.each_ref().map(fired), [0, 1]);
    interrupts.raise(Interrupt::Msix(1));
    assert_eq!(fds.each_ref().map(fired), [1, 0]);
}

#[test]
fn a_reset_or_a_switch_off_forgets_pending_vectors() {
    let interrupts = &mut interrupts();
    interrupts.raise(Interrupt::Msix(0));
    interrupts.reset();
    let old = connect(interrupts, SET_EVENTFDS, MSIX, 0);
    interrupts.raise(Interrupt::Msix(1));
    send(interrupts, TRIGGER, MSIX, 0, 0);
    interrupts.raise(Interrupt::Msix(0));
    assert_eq!([fired(&old), fired(&connect(interrupts, SET_EVENTFDS, MSIX, 1))], [0, 0]);
}

#[test]
fn intx_fires_again_on_unmask_only_while_asserted() {
    let interrupts = &mut interrupts();
    let line = connect(interrupts, SET_EVENTFDS, INTX, 0);
    [true, false, true].into_iter().for_each(|level| interrupts.raise(Interrupt::Intx(level)));
    assert_eq!(fired(&line), 1);
    send(interrupts, UNMASK, INTX, 0, 1);
    assert_eq!(fired(&line), 1);
    interrupts.raise(Interrupt::Intx(false));
    send(interrupts, UNMASK, INTX, 0, 1);
    send(interrupts, MASK, INTX, 0, 1);
    interrupts.raise(Interrupt::Intx(true));
    assert_eq!(fired(&line), 0);

    let end_of_interrupt = connect(interrupts, SET_UNMASK_EVENTFD, INTX, 0);
    rustix::io::write(&end_of_interrupt, &1_u64.to_ne_bytes()).unwrap();
    interrupts.poll_unmask();
    assert_eq!(fired(&line), 1);
}

#[test]
fn a_full_eventfd_does_not_block() {
    let interrupts = &mut interrupts();
    let fd = connect(interrupts, SET_EVENTFDS, MSIX, 0);
    rustix::io::write(&fd, &(u64::MAX - 1).to_ne_bytes()).unwrap();
    interrupts.raise(Interrupt::Msix(0));
    assert_eq!(fired(&fd), u64::MAX - 1);
}
