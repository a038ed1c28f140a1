// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The suite's checks of the requests that Open MPI's cm PML gets wrong unaided. */
#include "suite.h"

#define MAX_RANKS 64
#define SKIPPED 24

typedef int send_init_fn(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

/* Returns a contiguous type whose bytes begin at a displacement. */
static MPI_Datatype displaced(int size, MPI_Aint displacement)
{
	MPI_Datatype type;

	MPI_Type_create_hindexed(1, &size, &displacement, MPI_BYTE, &type);
	MPI_Type_commit(&type);
	return type;
}

static void every_start_sends_the_displaced_bytes(send_init_fn *init, int size, bool from_bottom)
{
	uint8_t *ours = alloc_zeroed(SKIPPED + size), *theirs = alloc_zeroed(size);
	MPI_Aint displacement = SKIPPED;
	MPI_Request sending;
	MPI_Datatype type;

	if (from_bottom)
		MPI_Get_address(ours + SKIPPED, &displacement);
	type = displaced(size, displacement);
	init(from_bottom ? MPI_BOTTOM : ours, 1, type, partner, 1, WORLD, &sending);
	MPI_Type_free(&type);
	for (int round = 0; round < 3; round++) {
		fill_pattern(ours + SKIPPED, size, round * ranks + rank);
		MPI_Start(&sending);
		MPI_Recv(theirs, size, MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE);
		/* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): blind to MPI_Start */
		MPI_Wait(&sending, MPI_STATUS_IGNORE);
		ASSERT(has_pattern(theirs, size, round * ranks + partner));
	}
	MPI_Request_free(&sending);
	free(ours);
	free(theirs);
}

/* Open MPI's linear all-to-all is built on persistent sends. */
static void alltoallw_sends_the_displaced_bytes(void)
{
	uint8_t *ours = alloc_zeroed(SKIPPED + SMALL), *theirs = alloc_zeroed(ranks * SMALL);
	int ones[MAX_RANKS], zeros[MAX_RANKS], sizes[MAX_RANKS], offsets[MAX_RANKS];
	MPI_Datatype type = displaced(SMALL, SKIPPED), types[MAX_RANKS], bytes[MAX_RANKS];

	ASSERT(ranks <= MAX_RANKS);
	fill_pattern(ours + SKIPPED, SMALL, rank);
	for (int i = 0; i < ranks; i++) {
		ones[i] = 1;
		zeros[i] = 0;
		types[i] = type;
		sizes[i] = SMALL;
		offsets[i] = i * SMALL;
		bytes[i] = MPI_BYTE;
	}
	MPI_Alltoallw(ours, ones, zeros, types, theirs, sizes, offsets, bytes, WORLD);
	for (int i = 0; i < ranks; i++)
		ASSERT(has_pattern(theirs + i * SMALL, SMALL, i));
	MPI_Type_free(&type);
	free(ours);
	free(theirs);
}

/* With probe_again, a second probe comes between the claim and its receive, and must miss. */
static void matched_receive_unpacks_a_synchronous_send(int count, bool probe_again)
{
	int *ours = alloc_zeroed(count * sizeof(int)),
	    *theirs = alloc_zeroed(2 * sizeof(int) * count);
	MPI_Datatype strided;
	MPI_Request sending;
	MPI_Message claimed;
	MPI_Status status;
	int found = 0;

	for (int i = 0; i < count; i++)
		ours[i] = i + rank + 1;
	MPI_Type_vector(count, 1, 2, MPI_INT, &strided);
	MPI_Type_commit(&strided);
	MPI_Issend(ours, count, MPI_INT, partner, 2, WORLD, &sending);
	MPI_Mprobe(MPI_ANY_SOURCE, 2, WORLD, &claimed, MPI_STATUS_IGNORE);
	if (probe_again)
		MPI_Iprobe(partner, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
	MPI_Barrier(WORLD);
	MPI_Mrecv(theirs, 1, strided, &claimed, &status);
	MPI_Wait(&sending, MPI_STATUS_IGNORE);
	ASSERT(!found && claimed == MPI_MESSAGE_NULL);
	ASSERT(status.MPI_SOURCE == partner && status.MPI_TAG == 2);
	for (int i = 0; i < 2 * count; i++)
		ASSERT(theirs[i] == (i % 2 ? 0 : i / 2 + partner + 1));
	MPI_Type_free(&strided);
	free(ours);
	free(theirs);
}

/* MPI lets a cancel of a send fail, and the message must then arrive. */
static void send_is_canceled_or_arrives(void)
{
	MPI_Request sending;
	MPI_Status status;
	int canceled, theirs = -1, their_canceled;

	MPI_Isend(&rank, 1, MPI_INT, partner, 3, WORLD, &sending);
	MPI_Cancel(&sending);
	MPI_Wait(&sending, &status);
	MPI_Test_cancelled(&status, &canceled);
	MPI_Sendrecv(&canceled, 1, MPI_INT, partner, 4, &their_canceled, 1, MPI_INT, partner, 4,
		     WORLD, MPI_STATUS_IGNORE);
	if (!their_canceled)
		MPI_Recv(&theirs, 1, MPI_INT, partner, 3, WORLD, MPI_STATUS_IGNORE);
	ASSERT(their_canceled || theirs == partner);
}

void check_requests(void)
{
	static const int sizes[] = { SMALL, LARGE };
	int capacity = 4 * LARGE;
	void *buffer = alloc_zeroed(capacity);

	send_is_canceled_or_arrives();
	MPI_Buffer_attach(buffer, capacity);
	for (int i = 0; i < ARRAY_SIZE(sizes); i++) {
		for (int variant = 0; variant < 2; variant++) {
			every_start_sends_the_displaced_bytes(MPI_Send_init, sizes[i], variant);
			every_start_sends_the_displaced_bytes(MPI_Ssend_init, sizes[i], variant);
			every_start_sends_the_displaced_bytes(MPI_Bsend_init, sizes[i], variant);
			matched_receive_unpacks_a_synchronous_send(sizes[i] / 4, variant);
		}
	}
	MPI_Buffer_detach(&buffer, &capacity);
	free(buffer);
	alltoallw_sends_the_displaced_bytes();
}
