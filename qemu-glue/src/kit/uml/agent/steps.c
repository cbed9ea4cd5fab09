// SPDX-License-Identifier: MIT OR Apache-2.0
/* Carries out the fuzzer's steps, for ever, in place of an init program. */
#include <linux/delay.h>
#include <linux/init.h>
#include <linux/pci.h>
#include <linux/sched/debug.h>
#include <rdma/ib_verbs.h>

#include "agent.h"

static struct task_struct *runner;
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

void hcasim_report_hang(const char *why)
{
	bool waits = is_idle_task(current) || (runner && in_hardirq() && current != runner);

	pr_emerg("HANG: %s\n", why);
	if (waits && runner)
		sched_show_task(runner);
	else
		dump_stack();
	show_state_filter(TASK_UNINTERRUPTIBLE);
	panic("hcasim: hang");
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

static int take_step(struct pci_dev *card, struct order order)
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
	struct pci_dev *card;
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
		result = take_step(card, order);
	}
}
late_initcall_sync(take_steps);
