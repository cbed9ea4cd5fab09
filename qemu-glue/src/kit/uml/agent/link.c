// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Keeps the kernel and the card in lock step. For each register access the whole kernel waits in a
 * host read, with its clock stopped, so no slowness of the host can become a time-out. Accesses and
 * interrupts travel in the same messages, and the virtio device only lends the card its memory.
 */
#include <linux/delay.h>
#include <linux/hrtimer.h>
#include <linux/init.h>
#include <linux/preempt.h>
#include <linux/string.h>
#include <linux/version.h>
#include <linux/virtio_pcidev.h>
#include <os.h>

#include "agent.h"

#define MAX_BYTES 512
#define MAX_INTERRUPTS 15
#define HCR_START 0x80680
#define HCR_LAST_WORD 0x80698
#define UAR_BYTES 0x1000
#define MLX4_EQ_DOORBELLS 0x800
#define MLX5_EQ_ARM 0x40
#define MLX5_EQ_UPDATE 0x48

int hcasim_access(const void *header, unsigned int header_bytes, const void *data,
		  unsigned int data_bytes, void *answer, unsigned int answer_bytes);

static int link_fd = -1;
static struct hrtimer alarm;
static u64 alarm_at;

/* Each access is a virtio_pcidev_msg, whose reserved field counts the bytes that follow it. */
static struct {
	struct news_head head;
	u8 accesses[2 * MAX_BYTES];
} news;
static unsigned int queued_bytes;

static struct {
	struct order order;
	/* What the HCR's last word reads as, until the next stop. */
	u32 has_status;
	u32 status;
	u32 interrupt_count;
	u32 interrupts[MAX_INTERRUPTS];
	u8 answer[MAX_BYTES];
} reply;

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
	unsigned int at;
	int moved;

	news.head.kind = kind;
	news.head.result = result;
	news.head.now = ktime_get_mono_fast_ns();
	news.head.coverage = hcasim_coverage_address();
	do
		moved = os_write_file(link_fd, &news, offsetof(typeof(news), accesses) + queued_bytes);
	while (moved == -EINTR);
	queued_bytes = 0;
	for (;;) {
		moved = os_read_file(link_fd, &reply, sizeof(reply));
		if (moved > 0 && reply.order.step == STEP_REST)
			hcasim_become_copy(link_fd);
		else if (moved != -EINTR)
			break;
	}
	if (moved < (int)offsetof(typeof(reply), answer))
		panic("hcasim: the fuzzer has gone");

	if (reply.order.step == STEP_REPORT_HANG)
		hcasim_report_late_step(kind == NEWS_TIME);
	for (at = 0; at < reply.interrupt_count; at++)
		hcasim_raise(reply.interrupts[at]);
	if (reply.order.stall)
		ndelay(reply.order.stall);
	if (reply.order.wake_at != alarm_at) {
		alarm_at = reply.order.wake_at;
		hrtimer_start(&alarm, ns_to_ktime(alarm_at), HRTIMER_MODE_ABS);
	}
	return reply.order;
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

/*
 * Two sorts of write have no effect before the next stop, and so need none. The card ignores a
 * command's parameters until the last word. And a handler rings an EQ's doorbell once it has found
 * that EQ empty, which it stays while the card stands still.
 */
static bool can_wait(const struct virtio_pcidev_msg *access)
{
	u64 in_page = access->addr % UAR_BYTES;

	if (access->op != VIRTIO_PCIDEV_OP_MMIO_WRITE)
		return false;
	if (access->bar == 2)
		return in_hardirq() && round_down(in_page, 32) == MLX4_EQ_DOORBELLS;
	if (access->addr >= HCR_START && access->addr + access->size <= HCR_LAST_WORD)
		return true;
	return in_hardirq() && (in_page == MLX5_EQ_ARM || in_page == MLX5_EQ_UPDATE);
}

static bool reads_status(const struct virtio_pcidev_msg *access)
{
	return access->op == VIRTIO_PCIDEV_OP_MMIO_READ && access->bar == 0 &&
	       access->addr == HCR_LAST_WORD && access->size == sizeof(reply.status);
}

/* Takes the place of the transport's own sending, which posts writes and polls for reads. */
int hcasim_access(const void *header, unsigned int header_bytes, const void *data,
		  unsigned int data_bytes, void *answer, unsigned int answer_bytes)
{
	u16 following = header_bytes + data_bytes - sizeof(struct virtio_pcidev_msg);
	u8 kept[MAX_BYTES], *request;
	unsigned long flags;

	if (header_bytes + data_bytes > MAX_BYTES || answer_bytes > MAX_BYTES)
		return -EINVAL;

	local_irq_save(flags);
	/* Only once, so that the fuzzer sees a driver that polls. */
	if (reply.has_status && reads_status(header)) {
		reply.has_status = false;
		memcpy(kept, &reply.status, sizeof(reply.status));
	} else {
		request = news.accesses + queued_bytes;
		memcpy(request, header, header_bytes);
		memcpy(request + offsetof(struct virtio_pcidev_msg, reserved), &following, sizeof(following));
		if (data)
			memcpy(request + header_bytes, data, data_bytes);
		queued_bytes += header_bytes + data_bytes;
		if (queued_bytes > MAX_BYTES || !can_wait(header)) {
			exchange(NEWS_ACCESS, 0);
			memcpy(kept, reply.answer, answer_bytes);
		}
	}
	local_irq_restore(flags);

	/* Only now, as the handlers that have just run use the same buffers. */
	if (answer)
		memcpy(answer, kept, answer_bytes);
	return 0;
}

static int __init prepare_link(void)
{
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 13, 0)
	hrtimer_init(&alarm, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
	alarm.function = tell_time;
#else
	hrtimer_setup(&alarm, tell_time, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
#endif
	return 0;
}
core_initcall(prepare_link);
