/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Intrusive, circular, doubly linked lists, like the kernel's. A head and an entry have the same
 * type. An entry that is on no list points to itself, so list_empty() tells whether it is listed.
 */
#ifndef BRAID_UTIL_LIST_H
#define BRAID_UTIL_LIST_H

#include "util/base.h"

struct list {
	struct list *next;
	struct list *prev;
};

static inline void list_init(struct list *list)
{
	list->next = list;
	list->prev = list;
}

static inline bool list_empty(const struct list *list)
{
	return list->next == list;
}

static inline void list_append(struct list *head, struct list *entry)
{
	entry->next = head;
	entry->prev = head->prev;
	head->prev->next = entry;
	head->prev = entry;
}

static inline void list_prepend(struct list *head, struct list *entry)
{
	list_append(head->next, entry);
}

/* Removing an entry that is on no list does nothing. */
static inline void list_remove(struct list *entry)
{
	entry->prev->next = entry->next;
	entry->next->prev = entry->prev;
	list_init(entry);
}

static inline void list_move_to_end(struct list *head, struct list *entry)
{
	list_remove(entry);
	list_append(head, entry);
}

#define list_first(head, type, member) \
	(list_empty(head) ? NULL : container_of((head)->next, type, member))

#define list_after(head, item, type, member) \
	((item)->member.next == (head) ? NULL : container_of((item)->member.next, type, member))

/* Declares item. The loop body may remove the current item, but no other. */
#define list_for_each(type, item, head, member)                                  \
	for (type *item = list_first(head, type, member), *item##_next;          \
	     item && (item##_next = list_after(head, item, type, member), true); \
	     item = item##_next)

#endif
