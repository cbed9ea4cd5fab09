// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Keeps a booted kernel at rest, and forks one copy of it after another, which is far quicker than
 * a boot. The kernel's memory is a shared file, which the fuzzer puts back before each fork. So the
 * original must not touch it again: it runs on a stack of its own, with every signal blocked.
 */
#include <linux/prctl.h>
#include <linux/signal.h>
#include <asm/unistd.h>

#include "agent.h"

/* From the host's C library. */
long syscall(long number, ...);
int fork(void);

static u8 own_stack[65536] __aligned(16);

static void tell(long link, enum news_kind kind, int result)
{
	struct news_head news = { .kind = kind, .result = result };

	syscall(__NR_write, link, &news, sizeof(news));
}

/* An order that a dead copy has left unread is passed over. */
static void await_order(long link)
{
	u32 step;

	do {
		if (syscall(__NR_read, link, &step, sizeof(step)) <= 0)
			syscall(__NR_exit_group, 0L);
	} while (step != STEP_COPY);
}

/* It returns only in a copy. */
static void make_copies(long link)
{
	long original = syscall(__NR_getpid), copy;
	u64 all = U64_MAX, before;

	syscall(__NR_rt_sigprocmask, (long)SIG_SETMASK, &all, &before, sizeof(all));
	for (;;) {
		tell(link, NEWS_AT_REST, 0);
		await_order(link);
		copy = fork();
		if (!copy)
			break;
		tell(link, NEWS_COPIED, copy);
		if (copy > 0)
			syscall(__NR_wait4, copy, NULL, 0L, NULL);
	}
	/* A panic ends the whole process group. */
	syscall(__NR_setsid);
	syscall(__NR_prctl, (long)PR_SET_PDEATHSIG, (long)SIGKILL);
	if (syscall(__NR_getppid) != original)
		syscall(__NR_exit_group, 0L);
	syscall(__NR_rt_sigprocmask, (long)SIG_SETMASK, &before, NULL, sizeof(before));
}

/* Interrupts must be off. */
void hcasim_become_copy(long link)
{
	asm volatile("mov %%rsp, %%rbx; mov %[top], %%rsp; call *%[work]; mov %%rbx, %%rsp"
		     : "+D"(link)
		     : [top] "r"(own_stack + sizeof(own_stack)), [work] "r"(make_copies)
		     : "rax", "rbx", "rcx", "rdx", "rsi", "r8", "r9", "r10", "r11", "cc", "memory");
}
