// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* One-sided operations, under each kind of synchronization and on each kind of window. */
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "suite.h"

#define TURNS 5
#define ELEMENTS 1000
/* Far more than the other checks and MPI's own bookkeeping add to any of the NIC's counters. */
#define RUN 2000

struct exposed {
	int64_t tickets, owner, guarded;
	double sums[ELEMENTS];
	int64_t run[RUN];
	uint8_t bytes[LARGE];
};

struct window {
	MPI_Win handle;
	struct exposed *mine;
	MPI_Aint *bases; /* each rank's, which are zero unless the window is dynamic */
};

#define AT(window, target, member) ((window)->bases[target] + offsetof(struct exposed, member))

static void put_right(const struct window *window, const uint8_t *bytes, int size)
{
	MPI_Put(bytes, size, MPI_BYTE, right, AT(window, right, bytes), size, MPI_BYTE,
		window->handle);
}

static void get_right(const struct window *window, uint8_t *bytes, int size)
{
	MPI_Get(bytes, size, MPI_BYTE, right, AT(window, right, bytes), size, MPI_BYTE,
		window->handle);
}

static void fences_complete_puts_and_gets(const struct window *window, int size)
{
	uint8_t *ours = pattern(size, rank + size), *back = zeroes(size);

	MPI_Win_fence(MPI_MODE_NOPRECEDE, window->handle);
	put_right(window, ours, size);
	MPI_Win_fence(0, window->handle);
	require(holds(window->mine->bytes, size, left + size));
	get_right(window, back, size);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window->handle);
	require(holds(back, size, rank + size));
	free(ours);
	free(back);
}

static MPI_Group group_of(int member)
{
	MPI_Group world, group;

	MPI_Comm_group(WORLD, &world);
	MPI_Group_incl(world, 1, &member, &group);
	MPI_Group_free(&world);
	return group;
}

static void post_start_complete_wait_delivers(const struct window *window, int size)
{
	MPI_Group origin = group_of(left), target = group_of(right);
	uint8_t *ours = pattern(size, rank - size);

	MPI_Win_post(origin, 0, window->handle);
	MPI_Win_start(target, 0, window->handle);
	put_right(window, ours, size);
	MPI_Win_complete(window->handle);
	MPI_Win_wait(window->handle);
	require(holds(window->mine->bytes, size, left - size));
	MPI_Group_free(&origin);
	MPI_Group_free(&target);
	free(ours);
}

static void accumulates_add_up(const struct window *window)
{
	double ours[ELEMENTS];

	for (int i = 0; i < ELEMENTS; i++)
		ours[i] = i + rank;
	MPI_Win_fence(MPI_MODE_NOPRECEDE, window->handle);
	for (int target = 0; target < ranks; target++)
		MPI_Accumulate(ours, ELEMENTS, MPI_DOUBLE, target, AT(window, target, sums),
			       ELEMENTS, MPI_DOUBLE, MPI_SUM, window->handle);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window->handle);
	for (int i = 0; i < ELEMENTS; i++)
		require(2 * window->mine->sums[i] == ranks * (2 * i + ranks - 1));
}

static void exclusive_lock_excludes(const struct window *window)
{
	MPI_Aint place = AT(window, 0, guarded);
	int64_t count;

	for (int turn = 0; turn < TURNS; turn++) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window->handle);
		MPI_Get(&count, 1, MPI_INT64_T, 0, place, 1, MPI_INT64_T, window->handle);
		MPI_Win_flush(0, window->handle);
		count++;
		MPI_Put(&count, 1, MPI_INT64_T, 0, place, 1, MPI_INT64_T, window->handle);
		MPI_Win_unlock(0, window->handle);
	}
	MPI_Barrier(WORLD);
	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window->handle);
	MPI_Get(&count, 1, MPI_INT64_T, 0, place, 1, MPI_INT64_T, window->handle);
	MPI_Win_unlock(0, window->handle);
	require(count == TURNS * ranks);
}

static void no_ticket_is_drawn_twice(const struct window *window)
{
	int *drawn = zeroes(TURNS * sizeof(int) * ranks);
	MPI_Aint place = AT(window, 0, tickets);
	int64_t one = 1, ticket;

	MPI_Win_lock_all(0, window->handle);
	for (int turn = 0; turn < TURNS; turn++) {
		if (turn % 2)
			MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, place, MPI_SUM,
					 window->handle);
		else
			MPI_Get_accumulate(&one, 1, MPI_INT64_T, &ticket, 1, MPI_INT64_T, 0, place,
					   1, MPI_INT64_T, MPI_SUM, window->handle);
		MPI_Win_flush(0, window->handle);
		require(ticket >= 0 && ticket < TURNS * ranks);
		drawn[ticket]++;
	}
	MPI_Win_unlock_all(window->handle);
	MPI_Allreduce(MPI_IN_PLACE, drawn, TURNS * ranks, MPI_INT, MPI_SUM, WORLD);
	for (int i = 0; i < TURNS * ranks; i++)
		require(drawn[i] == 1);
	free(drawn);
}

static int lowest_rank_on_this_host(void)
{
	MPI_Comm host;
	int lowest;

	MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	MPI_Allreduce(&rank, &lowest, 1, MPI_INT, MPI_MIN, host);
	MPI_Comm_free(&host);
	return lowest;
}

static bool spans_hosts(void)
{
	int lowest = lowest_rank_on_this_host(), highest;

	MPI_Allreduce(&lowest, &highest, 1, MPI_INT, MPI_MAX, WORLD);
	return highest;
}

/*
 * On one host, Open MPI 4 follows a null pointer when a rank is its own target. Across hosts,
 * Open MPI swaps nearby memory in two steps, under a lock that distant ranks do not take.
 */
static bool can_swap_at_rank_0(void)
{
	if (!OPEN_MPI_VERSION)
		return true;
	return spans_hosts() ? lowest_rank_on_this_host() : !OPEN_MPI_4 || rank;
}

/* Across hosts, Open MPI before 4.1.5 waits for a lock that it holds itself. */
static bool can_reach_dynamic_windows(void)
{
	return !OPEN_MPI_4 || OPEN_MPI_VERSION >= 40105 || !spans_hosts();
}

static void one_compare_and_swap_wins(const struct window *window)
{
	int64_t nobody = 0, me = rank + 1, before, owner, agreed;

	if (!can_swap_at_rank_0()) {
		MPI_Allreduce(&nobody, &agreed, 1, MPI_INT64_T, MPI_MAX, WORLD);
		return;
	}
	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window->handle);
	MPI_Compare_and_swap(&me, &nobody, &before, MPI_INT64_T, 0, AT(window, 0, owner),
			     window->handle);
	MPI_Win_flush(0, window->handle);
	MPI_Compare_and_swap(&me, &nobody, &owner, MPI_INT64_T, 0, AT(window, 0, owner),
			     window->handle);
	MPI_Win_unlock(0, window->handle);
	require(owner == (before == nobody ? me : before));
	MPI_Allreduce(&owner, &agreed, 1, MPI_INT64_T, MPI_MAX, WORLD);
	require(owner == agreed);
}

/* Separate operations, whose number the NIC's counters must show. */
static void long_runs_are_exact(const struct window *window)
{
	static int64_t ours[RUN], back[RUN], before[RUN];
	MPI_Aint run = AT(window, right, run);
	MPI_Win handle = window->handle;

	MPI_Win_lock(MPI_LOCK_SHARED, right, 0, handle);
	for (int i = 0; i < RUN; i++) {
		ours[i] = i + rank + 1;
		MPI_Put(&ours[i], 1, MPI_INT64_T, right, run + 8 * i, 1, MPI_INT64_T, handle);
	}
	MPI_Win_flush(right, handle);
	for (int i = 0; i < RUN; i++)
		MPI_Fetch_and_op(&ours[i], &before[i], MPI_INT64_T, right, run + 8 * i, MPI_SUM,
				 handle);
	MPI_Win_flush(right, handle);
	for (int i = 0; i < RUN; i++)
		MPI_Get(&back[i], 1, MPI_INT64_T, right, run + 8 * i, 1, MPI_INT64_T, handle);
	MPI_Win_unlock(right, handle);
	for (int i = 0; i < RUN; i++)
		require(before[i] == ours[i] && back[i] == 2 * ours[i]);
	if (rank == 0)
		printf("run: %d\n", RUN);
}

static void check_window(const struct window *window)
{
	static const int sizes[] = { SMALL, MEDIUM, LARGE };

	memset(window->mine, 0, sizeof(*window->mine));
	MPI_Barrier(WORLD);
	for (int i = 0; i < COUNT_OF(sizes); i++) {
		fences_complete_puts_and_gets(window, sizes[i]);
		post_start_complete_wait_delivers(window, sizes[i]);
	}
	accumulates_add_up(window);
	exclusive_lock_excludes(window);
	no_ticket_is_drawn_twice(window);
	one_compare_and_swap_wins(window);
	MPI_Barrier(WORLD);
}

/* Without these, MPICH sends an accumulate as a message. */
static MPI_Info hints_for_nic_atomics(void)
{
	MPI_Info hints;

	MPI_Info_create(&hints);
	MPI_Info_set(hints, "accumulate_ordering", "none");
	MPI_Info_set(hints, "disable_shm_accumulate", "true");
	MPI_Info_set(hints, "accumulate_ops", "same_op");
	return hints;
}

void check_one_sided(void)
{
	struct exposed *memory = zeroes(sizeof(*memory));
	struct window window = { .mine = memory, .bases = zeroes(ranks * sizeof(MPI_Aint)) };
	MPI_Info hints = hints_for_nic_atomics();
	MPI_Aint base;

	MPI_Win_create(memory, sizeof(*memory), 1, MPI_INFO_NULL, WORLD, &window.handle);
	check_window(&window);
	MPI_Win_free(&window.handle);

	MPI_Win_create(memory, sizeof(*memory), 1, hints, WORLD, &window.handle);
	check_window(&window);
	MPI_Win_free(&window.handle);

	/* Without this, Open MPI takes a lock for each. */
	MPI_Info_set(hints, "acc_single_intrinsic", "true");
	MPI_Win_create(memory, sizeof(*memory), 1, hints, WORLD, &window.handle);
	long_runs_are_exact(&window);
	MPI_Win_free(&window.handle);

	MPI_Win_allocate(sizeof(*memory), 1, MPI_INFO_NULL, WORLD, &window.mine, &window.handle);
	check_window(&window);
	MPI_Win_free(&window.handle);

	window.mine = memory;
	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window.handle);
	MPI_Win_attach(window.handle, memory, sizeof(*memory));
	MPI_Get_address(memory, &base);
	MPI_Allgather(&base, 1, MPI_AINT, window.bases, 1, MPI_AINT, WORLD);
	if (can_reach_dynamic_windows())
		check_window(&window);
	MPI_Win_detach(window.handle, memory);
	MPI_Win_free(&window.handle);

	MPI_Info_free(&hints);
	free(window.bases);
	free(memory);
}
