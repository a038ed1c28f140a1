// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "util/timer.h"

static void attach(struct timer **pprev, struct timer *timer)
{
	*pprev = timer;
	if (timer)
		timer->pprev = pprev;
}

/* Merges two heaps. The caller sets the sibling and pprev of the root that is returned. */
static struct timer *meld(struct timer *a, struct timer *b)
{
	struct timer *root, *below;

	if (!a || !b)
		return a ? a : b;
	root = b->due < a->due ? b : a;
	below = root == a ? b : a;
	attach(&below->sibling, root->child);
	attach(&root->child, below);
	return root;
}

/* Merges siblings in pairs, and then the pairs from last to first, which keeps the heap shallow. */
static struct timer *meld_siblings(struct timer *first)
{
	struct timer *pairs = NULL, *root = NULL;

	while (first) {
		struct timer *second = first->sibling;
		struct timer *rest = second ? second->sibling : NULL;
		struct timer *pair = meld(first, second);

		pair->sibling = pairs;
		pairs = pair;
		first = rest;
	}
	while (pairs) {
		struct timer *rest = pairs->sibling;

		root = meld(root, pairs);
		pairs = rest;
	}
	return root;
}

static void add(struct timers *timers, struct timer *heap)
{
	attach(&timers->first, meld(timers->first, heap));
	if (timers->first)
		timers->first->sibling = NULL;
}

void timer_set(struct timers *timers, struct timer *timer, uint64_t due)
{
	if (timer->due != NEVER) {
		attach(timer->pprev, timer->sibling);
		add(timers, meld_siblings(timer->child));
		timer->child = NULL;
	}
	timer->due = due;
	if (due != NEVER)
		add(timers, timer);
}

void timers_run(struct timers *timers, uint64_t now)
{
	while (timers->first && timers->first->due <= now) {
		struct timer *timer = timers->first;

		timer_cancel(timers, timer);
		timer->fire(timer);
	}
}
