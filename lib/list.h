/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Intrusive circular lists. A head and a link are one type; a link on no list is empty. */
#ifndef BRAID_LIB_LIST_H
#define BRAID_LIB_LIST_H

#include "lib/base.h"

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

static inline void list_append(struct list *head, struct list *link)
{
	link->next = head;
	link->prev = head->prev;
	head->prev->next = link;
	head->prev = link;
}

static inline void list_prepend(struct list *head, struct list *link)
{
	list_append(head->next, link);
}

/* Harmless on a link that is on no list. */
static inline void list_remove(struct list *link)
{
	link->prev->next = link->next;
	link->next->prev = link->prev;
	list_init(link);
}

static inline void list_move_to_end(struct list *head, struct list *link)
{
	list_remove(link);
	list_append(head, link);
}

#define list_first(head, type, member) \
	(list_empty(head) ? NULL : container_of((head)->next, type, member))

#define list_after(head, item, type, member) \
	((item)->member.next == (head) ? NULL : container_of((item)->member.next, type, member))

/* Declares item. The body may remove it, but no other. */
#define list_for_each(type, item, head, member)                                  \
	for (type *item = list_first(head, type, member), *item##_next;          \
	     item && (item##_next = list_after(head, item, type, member), true); \
	     item = item##_next)

#endif
