// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Keeps the kernel and the card in lock step. For each register access the whole kernel waits in a
 * host read, with its clock stopped, so no slowness of the host can become a time-out.
 */
#include <linux/delay.h>
#include <linux/hrtimer.h>
#include <linux/init.h>
#include <linux/scatterlist.h>
#include <linux/slab.h>
#include <linux/version.h>
#include <linux/virtio.h>
#include <linux/virtio_pcidev.h>
#include <os.h>

#include "agent.h"

#define MAX_BYTES 512
#define MAX_QUEUED 8
#define HCR_START 0x80680
#define HCR_LAST_WORD 0x80698

enum news_kind { NEWS_TIME = 1, NEWS_STEP_DONE };

struct news {
	u32 kind;
	s32 result;
	u64 now;
	u64 coverage;
};

int hcasim_access(struct virtqueue *queue, const void *header, unsigned int header_bytes,
		  const void *data, unsigned int data_bytes, void *answer,
		  unsigned int answer_bytes);

static int link_fd = -1;
static struct hrtimer alarm;
static u64 alarm_at;
/* The card sees neither static data nor the interrupt stack. */
static struct {
	u8 requests[MAX_QUEUED][MAX_BYTES];
	u8 answer[MAX_BYTES];
} *shared;
static unsigned int queued;

static int __init choose_link(char *text)
{
	return !kstrtoint(text, 10, &link_fd);
}
__setup("hcasim.link=", choose_link);

bool hcasim_in_step(void)
{
	return link_fd >= 0;
}

/* Interrupts must be off. */
static struct order exchange(enum news_kind kind, int result)
{
	struct news news = { kind, result, ktime_get_mono_fast_ns(), hcasim_coverage_address() };
	struct order order;
	int moved;

	do
		moved = os_write_file(link_fd, &news, sizeof(news));
	while (moved == -EINTR);
	do
		moved = os_read_file(link_fd, &order, sizeof(order));
	while (moved == -EINTR);
	if (moved != sizeof(order))
		panic("hcasim: the fuzzer has gone");

	if (order.step == STEP_REPORT_HANG)
		hcasim_report_hang("the step does not end");
	if (order.stall)
		ndelay(order.stall);
	if (order.wake_at != alarm_at) {
		alarm_at = order.wake_at;
		hrtimer_start(&alarm, ns_to_ktime(alarm_at), HRTIMER_MODE_ABS);
	}
	return order;
}

static enum hrtimer_restart tell_time(struct hrtimer *timer)
{
	alarm_at = 0;
	exchange(NEWS_TIME, 0);
	return HRTIMER_NORESTART;
}

struct order hcasim_next_order(int result)
{
	struct order order;

	local_irq_disable();
	order = exchange(NEWS_STEP_DONE, result);
	local_irq_enable();
	return order;
}

/* The card ignores a command's parameters until the last word, so their writes need no stop. */
static bool can_wait(const struct virtio_pcidev_msg *access)
{
	return access->op == VIRTIO_PCIDEV_OP_MMIO_WRITE && access->bar == 0 &&
	       access->addr >= HCR_START && access->addr + access->size <= HCR_LAST_WORD;
}

/* Takes the place of the transport's own sending, which posts writes and polls for reads. */
int hcasim_access(struct virtqueue *queue, const void *header, unsigned int header_bytes,
		  const void *data, unsigned int data_bytes, void *answer,
		  unsigned int answer_bytes)
{
	struct scatterlist to_card, from_card, *lists[] = { &to_card, &from_card };
	u8 kept[MAX_BYTES], *request;
	unsigned long flags;
	unsigned int written;

	if (header_bytes + data_bytes > MAX_BYTES || answer_bytes > MAX_BYTES)
		return -EINVAL;

	local_irq_save(flags);
	request = shared->requests[queued++];
	memcpy(request, header, header_bytes);
	if (data)
		memcpy(request + header_bytes, data, data_bytes);
	sg_init_one(&to_card, request, header_bytes + data_bytes);
	sg_init_one(&from_card, shared->answer, answer_bytes);
	if (virtqueue_add_sgs(queue, lists, 1, answer ? 1 : 0, request, GFP_ATOMIC))
		panic("hcasim: the card's queue is full");
	if (queued == MAX_QUEUED || !can_wait(header)) {
		exchange(NEWS_TIME, 0);
		for (; queued; queued--) {
			if (!virtqueue_get_buf(queue, &written))
				panic("hcasim: the card left an access unanswered");
		}
		memcpy(kept, shared->answer, answer_bytes);
	}
	local_irq_restore(flags);

	/* Only now, as the handlers that have just run use the same buffers. */
	if (answer)
		memcpy(answer, kept, answer_bytes);
	return 0;
}

static int __init prepare_link(void)
{
	shared = kzalloc(sizeof(*shared), GFP_KERNEL | __GFP_NOFAIL);
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 13, 0)
	hrtimer_init(&alarm, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
	alarm.function = tell_time;
#else
	hrtimer_setup(&alarm, tell_time, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
#endif
	return 0;
}
core_initcall(prepare_link);
