// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Takes the interrupts that come with the fuzzer's orders, as soon as interrupts are on. A signal
 * from the host would cost seven system calls for each.
 */
#include <linux/hardirq.h>
#include <linux/irq.h>
#include <linux/irqdesc.h>
#include <os.h>

#include "agent.h"

#define MAX_WAITING 64
/* From this many on, an interrupt that waits already is not added again. */
#define MAX_WITH_REPEATS 10

static u32 waiting[MAX_WAITING];
static unsigned int first, end;

/* Interrupts must be off. */
void hcasim_raise(u32 interrupt)
{
	unsigned int at;

	for (at = first; end - first >= MAX_WITH_REPEATS && at != end; at++) {
		if (waiting[at % MAX_WAITING] == interrupt)
			return;
	}
	if (end - first < MAX_WAITING)
		waiting[end++ % MAX_WAITING] = interrupt;
	mark_sigio_pending();
}

static void take(u32 interrupt)
{
	if (interrupt == INTERRUPT_UNBIND)
		hcasim_begin_unbind();
	else if (interrupt != INTERRUPT_LINE)
		generic_handle_irq(interrupt);
	else if (hcasim_line())
		generic_handle_irq(hcasim_line());
}

void hcasim_take_interrupts(void *registers)
{
	static bool taking;
	struct pt_regs *outer;

	/* Soft interrupts run with interrupts on, and so come here again. */
	if (taking)
		return;
	taking = true;
	outer = set_irq_regs(registers);
	while (first != end) {
		irq_enter();
		while (first != end)
			take(waiting[first++ % MAX_WAITING]);
		irq_exit();
	}
	set_irq_regs(outer);
	taking = false;
}
