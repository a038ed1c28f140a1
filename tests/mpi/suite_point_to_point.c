// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The suite's point-to-point messages, which pairs of ranks send in both directions at once. */
#include "suite.h"

#define MAX_SIZE (12 * 1024 * 1024 + 1) /* above the usual RLIMIT_MEMLOCK */
#define BURST 300

typedef int isend_fn(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static const int sizes[] = { 0, SMALL, MEDIUM, 65536, 65537, LARGE };

static void assert_envelope(const MPI_Status *status, int source, int tag, int size)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	ASSERT(status->MPI_SOURCE == source && status->MPI_TAG == tag && count == size);
}

static void exchange(isend_fn *send, int peer, int size, bool receive_first)
{
	uint8_t *ours = alloc_pattern(size, rank + size), *theirs = alloc_zeroed(size);
	MPI_Request sending, receiving;
	MPI_Status status;

	if (receive_first) {
		MPI_Irecv(theirs, size, MPI_BYTE, peer, 1, WORLD, &receiving);
		MPI_Barrier(WORLD);
		send(ours, size, MPI_BYTE, peer, 1, WORLD, &sending);
	} else {
		send(ours, size, MPI_BYTE, peer, 1, WORLD, &sending);
		MPI_Barrier(WORLD);
		MPI_Irecv(theirs, size, MPI_BYTE, peer, 1, WORLD, &receiving);
	}
	MPI_Wait(&receiving, &status);
	/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): blind to function pointers */
	MPI_Wait(&sending, MPI_STATUS_IGNORE);
	assert_envelope(&status, peer, 1, size);
	ASSERT(has_pattern(theirs, size, peer + size));
	free(ours);
	free(theirs);
}

static void every_send_mode_delivers_every_size(void)
{
	int capacity = 4 * LARGE;
	void *buffer = alloc_zeroed(capacity);

	MPI_Buffer_attach(buffer, capacity);
	for (int i = 0; i < ARRAY_SIZE(sizes); i++) {
		for (int receive_first = 0; receive_first < 2; receive_first++) {
			exchange(MPI_Isend, partner, sizes[i], receive_first);
			exchange(MPI_Issend, partner, sizes[i], receive_first);
			exchange(MPI_Ibsend, partner, sizes[i], receive_first);
			exchange(MPI_Isend, rank, sizes[i], receive_first);
		}
		exchange(MPI_Irsend, partner, sizes[i], true);
	}
	MPI_Buffer_detach(&buffer, &capacity);
	free(buffer);
	exchange(MPI_Isend, partner, MAX_SIZE, false);
}

static void blocking_calls_deliver(int size)
{
	uint8_t *bytes = alloc_pattern(size, rank);

	MPI_Sendrecv_replace(bytes, size, MPI_BYTE, right, 2, left, 2, WORLD, MPI_STATUS_IGNORE);
	ASSERT(has_pattern(bytes, size, left));
	for (int turn = 0; turn < 2; turn++) {
		fill_pattern(bytes, size, rank);
		if (turn != rank % 2) {
			MPI_Recv(bytes, size, MPI_BYTE, partner, 2, WORLD, MPI_STATUS_IGNORE);
			ASSERT(has_pattern(bytes, size, partner));
		} else {
			(turn ? MPI_Ssend : MPI_Send)(bytes, size, MPI_BYTE, partner, 2, WORLD);
		}
	}
	free(bytes);
}

static void synchronous_send_waits_for_its_receive(void)
{
	MPI_Request sending;
	int theirs, done;

	MPI_Issend(&rank, 1, MPI_INT, partner, 3, WORLD, &sending);
	MPI_Probe(partner, 3, WORLD, MPI_STATUS_IGNORE);
	MPI_Barrier(WORLD);
	MPI_Test(&sending, &done, MPI_STATUS_IGNORE);
	MPI_Barrier(WORLD);
	MPI_Recv(&theirs, 1, MPI_INT, partner, 3, WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(&sending, MPI_STATUS_IGNORE);
	ASSERT(!done && theirs == partner);
}

static int burst_size(int n)
{
	return n % 50 == 0 ? LARGE : n % 2 ? SMALL : MEDIUM;
}

static void wildcards_see_each_senders_order(void)
{
	uint8_t *ours = alloc_pattern(LARGE, rank), *theirs = alloc_zeroed(LARGE);
	int *next = alloc_zeroed(ranks * sizeof(*next));
	MPI_Request sends[BURST];
	MPI_Status status;

	for (int n = 0; n < BURST; n++)
		MPI_Isend(ours, burst_size(n), MPI_BYTE, 0, n, WORLD, &sends[n]);
	for (int i = 0; rank == 0 && i < ranks * BURST; i++) {
		int n;

		MPI_Recv(theirs, LARGE, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		n = next[status.MPI_SOURCE]++;
		assert_envelope(&status, status.MPI_SOURCE, n, burst_size(n));
		ASSERT(has_pattern(theirs, burst_size(n), status.MPI_SOURCE));
	}
	for (int n = 0; n < BURST; n++)
		MPI_Wait(&sends[n], MPI_STATUS_IGNORE);
	MPI_Barrier(WORLD);
	free(next);
	free(ours);
	free(theirs);
}

static void probes_find_and_claim(int size)
{
	uint8_t *first = alloc_pattern(size, rank), *second = alloc_pattern(size, -rank - 1);
	uint8_t *their_first = alloc_zeroed(size), *their_second = alloc_zeroed(size);
	MPI_Request sends[2];
	MPI_Message claimed;
	MPI_Status status;
	int found;

	MPI_Iprobe(MPI_ANY_SOURCE, 4, WORLD, &found, &status);
	ASSERT(!found);
	MPI_Barrier(WORLD);
	MPI_Isend(first, size, MPI_BYTE, partner, 4, WORLD, &sends[0]);
	MPI_Isend(second, size, MPI_BYTE, partner, 4, WORLD, &sends[1]);
	MPI_Probe(MPI_ANY_SOURCE, 4, WORLD, &status);
	assert_envelope(&status, partner, 4, size);
	MPI_Mprobe(partner, 4, WORLD, &claimed, &status);
	assert_envelope(&status, partner, 4, size);
	MPI_Recv(their_second, size, MPI_BYTE, partner, 4, WORLD, &status);
	MPI_Mrecv(their_first, size, MPI_BYTE, &claimed, &status);
	for (int n = 0; n < 2; n++)
		MPI_Wait(&sends[n], MPI_STATUS_IGNORE);
	ASSERT(has_pattern(their_first, size, partner) &&
	       has_pattern(their_second, size, -partner - 1));
	free(first);
	free(second);
	free(their_first);
	free(their_second);
}

static void canceled_receive_takes_nothing(int source)
{
	int untouched = -1, theirs, canceled;
	MPI_Request receiving;
	MPI_Status status;

	MPI_Irecv(&untouched, 1, MPI_INT, source, 5, WORLD, &receiving);
	MPI_Cancel(&receiving);
	MPI_Wait(&receiving, &status);
	MPI_Test_cancelled(&status, &canceled);
	ASSERT(canceled);
	MPI_Barrier(WORLD);
	MPI_Sendrecv(&rank, 1, MPI_INT, partner, 5, &theirs, 1, MPI_INT, source, 5, WORLD, &status);
	ASSERT(theirs == partner && untouched == -1);
}

static void truncation_is_reported_and_contained(int size)
{
	uint8_t *ours = alloc_pattern(size, rank), *theirs = alloc_pattern(size, -1);
	int capacity = size / 2, error;
	MPI_Request sending;

	fill_pattern(theirs + capacity, size - capacity, -1);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	MPI_Isend(ours, size, MPI_BYTE, partner, 6, WORLD, &sending);
	MPI_Error_class(MPI_Recv(theirs, capacity, MPI_BYTE, partner, 6, WORLD, MPI_STATUS_IGNORE),
			&error);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
	MPI_Wait(&sending, MPI_STATUS_IGNORE);
	ASSERT(error == MPI_ERR_TRUNCATE);
	if (getenv("OMPI_SUITE_UNDER_OB1"))
		waive("truncated_receive_stays_in_its_buffer",
		      "Open MPI's ob1 reads a large message whole, even into a short receive");
	else
		ASSERT(has_pattern(theirs + capacity, size - capacity, -1));
	free(ours);
	free(theirs);
}

/* Every second integer is sent, and is received into every third. */
static void derived_types_leave_their_gaps(int count)
{
	int *ours = alloc_zeroed(2 * sizeof(int) * count),
	    *theirs = alloc_zeroed(3 * sizeof(int) * count);
	MPI_Datatype stride_2, stride_3;

	MPI_Type_vector(count, 1, 2, MPI_INT, &stride_2);
	MPI_Type_vector(count, 1, 3, MPI_INT, &stride_3);
	MPI_Type_commit(&stride_2);
	MPI_Type_commit(&stride_3);
	for (int i = 0; i < 2 * count; i++)
		ours[i] = i + rank + 1;
	MPI_Sendrecv(ours, 1, stride_2, partner, 7, theirs, 1, stride_3, partner, 7, WORLD,
		     MPI_STATUS_IGNORE);
	for (int i = 0; i < 3 * count; i++)
		ASSERT(theirs[i] == (i % 3 ? 0 : i / 3 * 2 + partner + 1));
	MPI_Type_free(&stride_2);
	MPI_Type_free(&stride_3);
	free(ours);
	free(theirs);
}

static void persistent_requests_send_the_current_data(int size)
{
	uint8_t *ours = alloc_zeroed(size), *theirs = alloc_zeroed(size);
	MPI_Request requests[2];
	MPI_Status statuses[2];

	MPI_Recv_init(theirs, size, MPI_BYTE, partner, 8, WORLD, &requests[0]);
	MPI_Send_init(ours, size, MPI_BYTE, partner, 8, WORLD, &requests[1]);
	for (int round = 0; round < 3; round++) {
		fill_pattern(ours, size, round * ranks + rank);
		MPI_Startall(2, requests);
		/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): blind to MPI_Startall */
		MPI_Waitall(2, requests, statuses);
		ASSERT(has_pattern(theirs, size, round * ranks + partner));
	}
	MPI_Request_free(&requests[0]);
	MPI_Request_free(&requests[1]);
	free(ours);
	free(theirs);
}

void check_point_to_point(void)
{
	every_send_mode_delivers_every_size();
	synchronous_send_waits_for_its_receive();
	wildcards_see_each_senders_order();
	canceled_receive_takes_nothing(partner);
	canceled_receive_takes_nothing(MPI_ANY_SOURCE);
	for (int i = 1; i < ARRAY_SIZE(sizes); i++) {
		blocking_calls_deliver(sizes[i]);
		probes_find_and_claim(sizes[i]);
		truncation_is_reported_and_contained(sizes[i]);
		derived_types_leave_their_gaps(sizes[i] / 4);
		persistent_requests_send_the_current_data(sizes[i]);
	}
}
