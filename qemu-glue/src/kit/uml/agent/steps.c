// SPDX-License-Identifier: MIT OR Apache-2.0
/* Carries out the fuzzer's steps, for ever, in place of an init program. */
#include <linux/debug_locks.h>
#include <linux/delay.h>
#include <linux/init.h>
#include <linux/pci.h>
#include <linux/sched/debug.h>
#include <linux/workqueue.h>
#include <rdma/ib_verbs.h>

#include "agent.h"

static struct task_struct *runner;
static struct pci_dev *card;
static struct ib_device *registered;

static int device_came(struct ib_device *device)
{
	registered = device;
	return 0;
}

static void device_went(struct ib_device *device, void *data)
{
	registered = NULL;
}

static struct ib_client client = { .name = "hcasim", .add = device_came, .remove = device_went };

static void __noreturn show_waiters(void)
{
	show_state_filter(TASK_UNINTERRUPTIBLE);
	debug_show_all_locks();
	panic("hcasim: hang");
}

void hcasim_report_hang(const char *why)
{
	pr_emerg("HANG: %s\n", why);
	dump_stack();
	show_waiters();
}

/* If the time ran out while the step was asleep, what matters is where it waits. */
void hcasim_report_late_step(bool by_alarm)
{
	if (!by_alarm || current == runner)
		hcasim_report_hang("the step does not end");
	pr_emerg("HANG: blocked\n");
	if (runner)
		sched_show_task(runner);
	show_waiters();
}

unsigned int hcasim_line(void)
{
	return card ? card->irq : 0;
}

static void unbind(struct work_struct *work)
{
	device_release_driver(&card->dev);
}

static DECLARE_WORK(unbinding, unbind);

/* Another task does it, whatever the step in hand and the driver are doing. */
void hcasim_begin_unbind(void)
{
	queue_work(system_long_wq, &unbinding);
}

/* The reference holds off a removal that error recovery may start meanwhile. */
static int use_verbs(struct order order)
{
	struct ib_device *device = registered;
	int result;

	if (!device || !ib_device_try_get(device))
		return -ENODEV;
	if (order.step == STEP_QUERY)
		result = hcasim_query(device);
	else
		result = hcasim_verbs(device, order.argument);
	ib_device_put(device);
	return result;
}

static int take_step(struct order order)
{
	switch (order.step) {
	case STEP_BIND:
		return device_attach(&card->dev) == 1 && registered ? 0 : -ENODEV;
	case STEP_UNBIND:
		device_release_driver(&card->dev);
		return 0;
	case STEP_OPEN:
		return hcasim_open_interfaces(order.argument);
	case STEP_CLOSE:
		return hcasim_close_interfaces();
	case STEP_SLEEP:
		msleep(order.argument);
		return 0;
	case STEP_QUERY:
	case STEP_VERBS:
		return use_verbs(order);
	case STEP_PING:
		return hcasim_ping(order.argument);
	default:
		return -EINVAL;
	}
}

static int __init take_steps(void)
{
	int result = 0;

	if (!hcasim_in_step())
		return 0;
	runner = current;
	wait_for_device_probe();
	card = pci_get_device(PCI_VENDOR_ID_MELLANOX, PCI_ANY_ID, NULL);
	if (!card || ib_register_client(&client))
		panic("hcasim: there is no card");

	for (;;) {
		struct order order = hcasim_next_order(result);

		hcasim_coverage_begin_step();
		result = take_step(order);
	}
}
late_initcall_sync(take_steps);
