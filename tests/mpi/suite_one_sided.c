// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The suite's one-sided operations, under each synchronization mode and on each kind of window. */
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "suite.h"

#define ROUNDS 5
#define SWAPS 20
#define ELEMENTS 1000
/* Far more operations than the other checks and MPI's own traffic add to the NIC's counters. */
#define BURST_OPS 2000

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION == 4 && OMPI_RELEASE_VERSION < 5
#define OPEN_MPI_BEFORE_4_1_5 true
#else
#define OPEN_MPI_BEFORE_4_1_5 false
#endif

/* The layout of every rank's window. */
struct exposed {
	int64_t tickets, owner, guarded, swapped, strided[4];
	double sums[ELEMENTS];
	int64_t burst[BURST_OPS];
	uint8_t bytes[LARGE];
};

struct window {
	MPI_Win handle;
	struct exposed *local;
	MPI_Aint *bases; /* each rank's base address if the window is dynamic, or else zero */
};

/* The displacement of a member of struct exposed in the target rank's window. */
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
	uint8_t *ours = alloc_pattern(size, rank + size), *back = alloc_zeroed(size);

	MPI_Win_fence(MPI_MODE_NOPRECEDE, window->handle);
	put_right(window, ours, size);
	MPI_Win_fence(0, window->handle);
	ASSERT(has_pattern(window->local->bytes, size, left + size));
	get_right(window, back, size);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window->handle);
	ASSERT(has_pattern(back, size, rank + size));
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
	uint8_t *ours = alloc_pattern(size, rank - size);

	MPI_Win_post(origin, 0, window->handle);
	MPI_Win_start(target, 0, window->handle);
	put_right(window, ours, size);
	MPI_Win_complete(window->handle);
	MPI_Win_wait(window->handle);
	ASSERT(has_pattern(window->local->bytes, size, left - size));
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
		ASSERT(2 * window->local->sums[i] == ranks * (2 * i + ranks - 1));
}

static void exclusive_lock_excludes(const struct window *window)
{
	MPI_Aint displacement = AT(window, 0, guarded);
	int64_t count;

	for (int round = 0; round < ROUNDS; round++) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window->handle);
		MPI_Get(&count, 1, MPI_INT64_T, 0, displacement, 1, MPI_INT64_T, window->handle);
		MPI_Win_flush(0, window->handle);
		count++;
		MPI_Put(&count, 1, MPI_INT64_T, 0, displacement, 1, MPI_INT64_T, window->handle);
		MPI_Win_unlock(0, window->handle);
	}
	MPI_Barrier(WORLD);
	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window->handle);
	MPI_Get(&count, 1, MPI_INT64_T, 0, displacement, 1, MPI_INT64_T, window->handle);
	MPI_Win_unlock(0, window->handle);
	ASSERT(count == ROUNDS * ranks);
}

static void no_ticket_is_drawn_twice(const struct window *window)
{
	int *drawn = alloc_zeroed(ROUNDS * sizeof(int) * ranks);
	MPI_Aint displacement = AT(window, 0, tickets);
	int64_t one = 1, ticket;

	MPI_Win_lock_all(0, window->handle);
	for (int round = 0; round < ROUNDS; round++) {
		if (round % 2)
			MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, displacement, MPI_SUM,
					 window->handle);
		else
			MPI_Get_accumulate(&one, 1, MPI_INT64_T, &ticket, 1, MPI_INT64_T, 0,
					   displacement, 1, MPI_INT64_T, MPI_SUM, window->handle);
		MPI_Win_flush(0, window->handle);
		ASSERT(ticket >= 0 && ticket < ROUNDS * ranks);
		drawn[ticket]++;
	}
	MPI_Win_unlock_all(window->handle);
	MPI_Allreduce(MPI_IN_PLACE, drawn, ROUNDS * ranks, MPI_INT, MPI_SUM, WORLD);
	for (int i = 0; i < ROUNDS * ranks; i++)
		ASSERT(drawn[i] == 1);
	free(drawn);
}

static void one_compare_and_swap_wins(const struct window *window)
{
	int64_t nobody = 0, me = rank + 1, before, owner, agreed;

	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window->handle);
	MPI_Compare_and_swap(&me, &nobody, &before, MPI_INT64_T, 0, AT(window, 0, owner),
			     window->handle);
	MPI_Win_flush(0, window->handle);
	MPI_Compare_and_swap(&me, &nobody, &owner, MPI_INT64_T, 0, AT(window, 0, owner),
			     window->handle);
	MPI_Win_unlock(0, window->handle);
	ASSERT(owner == (before == nobody ? me : before));
	MPI_Allreduce(&owner, &agreed, 1, MPI_INT64_T, MPI_MAX, WORLD);
	ASSERT(owner == agreed);
}

static void compare_and_swap_loses_no_increment(const struct window *window)
{
	MPI_Aint displacement = AT(window, 0, swapped);
	int64_t expected = 0, next, found;

	MPI_Win_lock_all(0, window->handle);
	for (int done = 0; done < SWAPS; expected = found == expected ? next : found) {
		next = expected + 1;
		MPI_Compare_and_swap(&next, &expected, &found, MPI_INT64_T, 0, displacement,
				     window->handle);
		MPI_Win_flush(0, window->handle);
		done += found == expected;
	}
	MPI_Win_unlock_all(window->handle);
	MPI_Allreduce(MPI_IN_PLACE, &expected, 1, MPI_INT64_T, MPI_MAX, WORLD);
	ASSERT(expected == SWAPS * ranks);
}

static void get_accumulate_fills_a_strided_result(const struct window *window)
{
	int64_t ours[2] = { rank + 1, rank + 2 }, before[3] = { -1, -1, -1 };
	MPI_Datatype strided;

	MPI_Type_vector(2, 1, 2, MPI_INT64_T, &strided);
	MPI_Type_commit(&strided);
	for (int round = 0; round < 2; round++) {
		MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window->handle);
		MPI_Get_accumulate(ours, 2, MPI_INT64_T, before, 1, strided, right,
				   AT(window, right, strided), 1, strided, MPI_SUM, window->handle);
		MPI_Win_unlock(right, window->handle);
	}
	ASSERT(before[0] == ours[0] && before[1] == -1 && before[2] == ours[1]);
	MPI_Type_free(&strided);
}

/*
 * Issues many separate operations, and prints how many. test_mpi.py requires the NIC's counters to
 * show as many RDMA writes, reads and atomics.
 */
static void bursts_are_exact(const struct window *window)
{
	static int64_t ours[BURST_OPS], back[BURST_OPS], before[BURST_OPS];
	MPI_Aint burst = AT(window, right, burst);
	MPI_Win handle = window->handle;

	MPI_Win_lock(MPI_LOCK_SHARED, right, 0, handle);
	for (int i = 0; i < BURST_OPS; i++) {
		ours[i] = i + rank + 1;
		MPI_Put(&ours[i], 1, MPI_INT64_T, right, burst + 8 * i, 1, MPI_INT64_T, handle);
	}
	MPI_Win_flush(right, handle);
	for (int i = 0; i < BURST_OPS; i++)
		MPI_Fetch_and_op(&ours[i], &before[i], MPI_INT64_T, right, burst + 8 * i, MPI_SUM,
				 handle);
	MPI_Win_flush(right, handle);
	for (int i = 0; i < BURST_OPS; i++)
		MPI_Get(&back[i], 1, MPI_INT64_T, right, burst + 8 * i, 1, MPI_INT64_T, handle);
	MPI_Win_unlock(right, handle);
	for (int i = 0; i < BURST_OPS; i++)
		ASSERT(before[i] == ours[i] && back[i] == 2 * ours[i]);
	if (rank == 0)
		printf("burst: %d\n", BURST_OPS);
}

static void check_window(const struct window *window)
{
	static const int sizes[] = { SMALL, MEDIUM, LARGE };

	memset(window->local, 0, sizeof(*window->local));
	MPI_Barrier(WORLD);
	for (int i = 0; i < ARRAY_SIZE(sizes); i++) {
		fences_complete_puts_and_gets(window, sizes[i]);
		post_start_complete_wait_delivers(window, sizes[i]);
	}
	accumulates_add_up(window);
	exclusive_lock_excludes(window);
	no_ticket_is_drawn_twice(window);
	one_compare_and_swap_wins(window);
	compare_and_swap_loses_no_increment(window);
	get_accumulate_fills_a_strided_result(window);
	MPI_Barrier(WORLD);
}

/* Without these hints, MPICH sends an accumulate as a message. */
static MPI_Info hints_for_nic_atomics(void)
{
	MPI_Info hints;

	MPI_Info_create(&hints);
	MPI_Info_set(hints, "accumulate_ordering", "none");
	MPI_Info_set(hints, "disable_shm_accumulate", "true");
	MPI_Info_set(hints, "accumulate_ops", "same_op");
	return hints;
}

static void check_dynamic_window(struct window *window)
{
	MPI_Aint base;

	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window->handle);
	MPI_Win_attach(window->handle, window->local, sizeof(*window->local));
	MPI_Get_address(window->local, &base);
	MPI_Allgather(&base, 1, MPI_AINT, window->bases, 1, MPI_AINT, WORLD);
	check_window(window);
	MPI_Win_detach(window->handle, window->local);
	MPI_Win_free(&window->handle);
}

void check_one_sided(void)
{
	struct exposed *memory = alloc_zeroed(sizeof(*memory));
	struct window window = { .local = memory, .bases = alloc_zeroed(ranks * sizeof(MPI_Aint)) };
	MPI_Info hints = hints_for_nic_atomics();

	MPI_Win_create(memory, sizeof(*memory), 1, MPI_INFO_NULL, WORLD, &window.handle);
	check_window(&window);
	MPI_Win_free(&window.handle);

	MPI_Win_create(memory, sizeof(*memory), 1, hints, WORLD, &window.handle);
	check_window(&window);
	MPI_Win_free(&window.handle);

	/* Without this hint, Open MPI takes a lock for each atomic operation. */
	MPI_Info_set(hints, "acc_single_intrinsic", "true");
	MPI_Win_create(memory, sizeof(*memory), 1, hints, WORLD, &window.handle);
	bursts_are_exact(&window);
	MPI_Win_free(&window.handle);

	MPI_Win_allocate(sizeof(*memory), 1, MPI_INFO_NULL, WORLD, &window.local, &window.handle);
	check_window(&window);
	MPI_Win_free(&window.handle);

	window.local = memory;
	if (OPEN_MPI_BEFORE_4_1_5 && getenv("OMPI_SUITE_UNDER_OB1"))
		waive("dynamic_window", "over ob1, a compare-and-swap can deadlock osc/pt2pt");
	else
		check_dynamic_window(&window);

	MPI_Info_free(&hints);
	free(window.bases);
	free(memory);
}
