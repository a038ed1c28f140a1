// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qemu-device/robust_futex.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The list is in our own memory and finds the word by an offset, so the guest cannot corrupt it. */
static struct robust_list_head head = { .list.next = &head.list };
static struct robust_list entry = { .next = &head.list };

void robust_futex_init(void)
{
	syscall(SYS_set_robust_list, &head, sizeof(head));
}

void robust_futex_register(uint32_t *word)
{
	head.futex_offset = (long)((uintptr_t)word - (uintptr_t)&entry);
	__atomic_store_n(&head.list.next, &entry, __ATOMIC_RELEASE);
	__atomic_store_n(word, (uint32_t)syscall(SYS_gettid), __ATOMIC_RELEASE);
}

void robust_futex_unregister(void)
{
	__atomic_store_n(&head.list.next, &head.list, __ATOMIC_RELEASE);
}
