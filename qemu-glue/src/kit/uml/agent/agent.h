/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * The fuzzer's agent in the kernel. It does nothing unless the command line has hcasim.link=FD.
 * fuzz/src/machine/link.rs holds the other end of these numbers.
 */
#ifndef HCASIM_AGENT_H
#define HCASIM_AGENT_H

#include <linux/types.h>

#define COVERAGE_BYTES 65536

enum step {
	STEP_NONE,
	STEP_BIND,
	STEP_UNBIND,
	STEP_OPEN,
	STEP_CLOSE,
	STEP_SLEEP,
	STEP_QUERY,
	STEP_VERBS,
	STEP_PING,
	STEP_REPORT_HANG,
	/* These two come with no more of an order. */
	STEP_REST,
	STEP_COPY,
};

enum news_kind { NEWS_TIME = 1, NEWS_STEP_DONE, NEWS_ACCESS, NEWS_AT_REST, NEWS_COPIED };

struct news_head {
	u32 kind;
	s32 result;
	u64 now;
	u64 coverage;
};

/* What is no MSI message: the INTx line, and a request to unbind the driver. */
#define INTERRUPT_LINE 0xffffffff
#define INTERRUPT_UNBIND 0xfffffffe

struct order {
	u32 step;
	u32 argument;
	/* How long the access took, and when the card next needs the time; in nanoseconds. */
	u64 stall;
	u64 wake_at;
};

struct ib_device;

bool hcasim_in_step(void);
struct order hcasim_next_order(int result);
void __noreturn hcasim_report_hang(const char *why);
void __noreturn hcasim_report_late_step(bool by_alarm);
void hcasim_begin_unbind(void);
void hcasim_become_copy(long link);
unsigned int hcasim_line(void);

void hcasim_raise(u32 interrupt);
void hcasim_take_interrupts(void *registers);

u64 hcasim_coverage_address(void);
void hcasim_coverage_begin_step(void);

int hcasim_query(struct ib_device *device);
int hcasim_verbs(struct ib_device *device, u32 variant);

int hcasim_open_interfaces(u32 wait_ms);
int hcasim_close_interfaces(void);
int hcasim_ping(u32 bytes);

#endif
