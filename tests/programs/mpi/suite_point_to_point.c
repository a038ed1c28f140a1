// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Messages between partners, in both directions at once. */
#include "suite.h"

#define LARGEST (12 * 1024 * 1024 + 1) /* more than an ordinary user may lock */
#define BURST 300

typedef int start_send(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static const int sizes[] = { 0, SMALL, MEDIUM, 65536, 65537, LARGE };

static void require_envelope(const MPI_Status *status, int source, int tag, int size)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	require(status->MPI_SOURCE == source && status->MPI_TAG == tag && count == size);
}

static void swap(start_send *send, int peer, int size, bool receive_first)
{
	uint8_t *ours = pattern(size, rank + size), *theirs = zeroes(size);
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
	/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it cannot see through send */
	MPI_Wait(&sending, MPI_STATUS_IGNORE);
	require_envelope(&status, peer, 1, size);
	require(holds(theirs, size, peer + size));
	free(ours);
	free(theirs);
}

static void every_mode_carries_every_size(void)
{
	int room = 4 * LARGE;
	void *buffer = zeroes(room);

	MPI_Buffer_attach(buffer, room);
	for (int i = 0; i < COUNT_OF(sizes); i++) {
		for (int receive_first = 0; receive_first < 2; receive_first++) {
			swap(MPI_Isend, partner, sizes[i], receive_first);
			swap(MPI_Issend, partner, sizes[i], receive_first);
			swap(MPI_Ibsend, partner, sizes[i], receive_first);
			swap(MPI_Isend, rank, sizes[i], receive_first);
		}
		swap(MPI_Irsend, partner, sizes[i], true);
	}
	MPI_Buffer_detach(&buffer, &room);
	free(buffer);
	swap(MPI_Isend, partner, LARGEST, false);
}

static void blocking_calls_carry(int size)
{
	uint8_t *bytes = pattern(size, rank);

	MPI_Sendrecv_replace(bytes, size, MPI_BYTE, right, 2, left, 2, WORLD, MPI_STATUS_IGNORE);
	require(holds(bytes, size, left));
	for (int turn = 0; turn < 2; turn++) {
		fill(bytes, size, rank);
		if (turn != rank % 2) {
			MPI_Recv(bytes, size, MPI_BYTE, partner, 2, WORLD, MPI_STATUS_IGNORE);
			require(holds(bytes, size, partner));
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
	require(!done && theirs == partner);
}

static int burst_size(int n)
{
	return n % 50 == 0 ? LARGE : n % 2 ? SMALL : MEDIUM;
}

static void wildcards_see_each_senders_order(void)
{
	uint8_t *ours = pattern(LARGE, rank), *theirs = zeroes(LARGE);
	int *next = zeroes(ranks * sizeof(*next));
	MPI_Request sends[BURST];
	MPI_Status status;

	for (int n = 0; n < BURST; n++)
		MPI_Isend(ours, burst_size(n), MPI_BYTE, 0, n, WORLD, &sends[n]);
	for (int i = 0; rank == 0 && i < ranks * BURST; i++) {
		int n;

		MPI_Recv(theirs, LARGE, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		n = next[status.MPI_SOURCE]++;
		require_envelope(&status, status.MPI_SOURCE, n, burst_size(n));
		require(holds(theirs, burst_size(n), status.MPI_SOURCE));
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
	uint8_t *first = pattern(size, rank), *second = pattern(size, -rank - 1);
	uint8_t *their_first = zeroes(size), *their_second = zeroes(size);
	MPI_Request sends[2];
	MPI_Message claimed;
	MPI_Status status;
	int found;

	MPI_Iprobe(MPI_ANY_SOURCE, 4, WORLD, &found, &status);
	require(!found);
	MPI_Barrier(WORLD);
	MPI_Isend(first, size, MPI_BYTE, partner, 4, WORLD, &sends[0]);
	MPI_Isend(second, size, MPI_BYTE, partner, 4, WORLD, &sends[1]);
	MPI_Probe(MPI_ANY_SOURCE, 4, WORLD, &status);
	require_envelope(&status, partner, 4, size);
	MPI_Mprobe(partner, 4, WORLD, &claimed, &status);
	require_envelope(&status, partner, 4, size);
	MPI_Recv(their_second, size, MPI_BYTE, partner, 4, WORLD, &status);
	MPI_Mrecv(their_first, size, MPI_BYTE, &claimed, &status);
	for (int n = 0; n < 2; n++)
		MPI_Wait(&sends[n], MPI_STATUS_IGNORE);
	require(holds(their_first, size, partner) && holds(their_second, size, -partner - 1));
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
	require(canceled);
	MPI_Barrier(WORLD);
	MPI_Sendrecv(&rank, 1, MPI_INT, partner, 5, &theirs, 1, MPI_INT, source, 5, WORLD, &status);
	require(theirs == partner && untouched == -1);
}

static void truncation_is_reported_and_contained(int size)
{
	uint8_t *ours = pattern(size, rank), *theirs = pattern(size, -1);
	int room = size / 2, error;
	MPI_Request sending;

	fill(theirs + room, size - room, -1);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	MPI_Isend(ours, size, MPI_BYTE, partner, 6, WORLD, &sending);
	MPI_Error_class(MPI_Recv(theirs, room, MPI_BYTE, partner, 6, WORLD, MPI_STATUS_IGNORE),
			&error);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
	MPI_Wait(&sending, MPI_STATUS_IGNORE);
	require(error == MPI_ERR_TRUNCATE);
	/* Open MPI's ob1 reads a large message whole, as fi_braid(7) warns. */
	require(holds(theirs + room, size - room, -1) || getenv("SUITE_UNDER_OB1"));
	free(ours);
	free(theirs);
}

/* Every second integer is sent, and lands in every third. */
static void derived_types_leave_their_gaps(int count)
{
	int *ours = zeroes(2 * sizeof(int) * count), *theirs = zeroes(3 * sizeof(int) * count);
	MPI_Datatype seconds, thirds;

	MPI_Type_vector(count, 1, 2, MPI_INT, &seconds);
	MPI_Type_vector(count, 1, 3, MPI_INT, &thirds);
	MPI_Type_commit(&seconds);
	MPI_Type_commit(&thirds);
	for (int i = 0; i < 2 * count; i++)
		ours[i] = i + rank + 1;
	MPI_Sendrecv(ours, 1, seconds, partner, 7, theirs, 1, thirds, partner, 7, WORLD,
		     MPI_STATUS_IGNORE);
	for (int i = 0; i < 3 * count; i++)
		require(theirs[i] == (i % 3 ? 0 : i / 3 * 2 + partner + 1));
	MPI_Type_free(&seconds);
	MPI_Type_free(&thirds);
	free(ours);
	free(theirs);
}

static void persistent_requests_carry_fresh_bytes(int size)
{
	uint8_t *ours = zeroes(size), *theirs = zeroes(size);
	MPI_Request requests[2];
	MPI_Status statuses[2];

	MPI_Recv_init(theirs, size, MPI_BYTE, partner, 8, WORLD, &requests[0]);
	MPI_Send_init(ours, size, MPI_BYTE, partner, 8, WORLD, &requests[1]);
	for (int round = 0; round < 3; round++) {
		fill(ours, size, round * ranks + rank);
		MPI_Startall(2, requests);
		/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it knows no MPI_Startall */
		MPI_Waitall(2, requests, statuses);
		require(holds(theirs, size, round * ranks + partner));
	}
	MPI_Request_free(&requests[0]);
	MPI_Request_free(&requests[1]);
	free(ours);
	free(theirs);
}

void check_point_to_point(void)
{
	every_mode_carries_every_size();
	synchronous_send_waits_for_its_receive();
	wildcards_see_each_senders_order();
	canceled_receive_takes_nothing(partner);
	canceled_receive_takes_nothing(MPI_ANY_SOURCE);
	for (int i = 1; i < COUNT_OF(sizes); i++) {
		blocking_calls_carry(sizes[i]);
		probes_find_and_claim(sizes[i]);
		truncation_is_reported_and_contained(sizes[i]);
		derived_types_leave_their_gaps(sizes[i] / 4);
		persistent_requests_carry_fresh_bytes(sizes[i]);
	}
}
