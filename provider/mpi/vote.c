// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The vote is a two-phase commit through the launcher's name service (MPI_Publish_name), because an
 * MPI message could reach a rank that lacks the library. Rank 0 publishes a request, each other
 * rank that finds the request publishes a vote, and rank 0 publishes the decision. A rank that has
 * voted waits for the decision with no timeout, so a timeout can only produce a "no", and produces
 * it at every rank.
 */
#include "provider/mpi/vote.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/log.h"
#include "provider/mpi/interpose.h"
#include "provider/mpi/stopwatch.h"

/* Ranks leave MPI_Init at about the same time, so a rank that is this late lacks the library. */
#define VOTE_TIMEOUT (5 * SEC)
#define MIN_POLL_INTERVAL (500 * USEC)
#define MAX_POLL_INTERVAL (50 * MSEC)
#define MAX_JOB_ID 256

#define LEFT_TO_MPI "collectives are left to MPI: "
#define ABSENT_RANK \
	LEFT_TO_MPI "rank %d lacks libbraid-mpi.so or FI_BRAID_SWITCH (give every rank both)"

struct service {
	char name[MAX_JOB_ID + 32];
};

static char job_id[MAX_JOB_ID];

/*
 * MPICH's Hydra launcher puts no job id in the environment, but returns one for this PMI-1 command.
 */
static bool ask_pmi_for_job_id(int fd)
{
	static const char command[] = "cmd=get_my_kvsname\n";
	char reply[MAX_JOB_ID + 64] = "";
	const char *field;

	if (TEMP_FAILURE_RETRY(send(fd, command, strlen(command), MSG_NOSIGNAL)) < 0)
		return false;
	for (size_t length = 0; !strchr(reply, '\n');) {
		ssize_t count =
			TEMP_FAILURE_RETRY(recv(fd, reply + length, sizeof(reply) - 1 - length, 0));

		if (count <= 0)
			return false;
		length += count;
	}
	field = strstr(reply, " kvsname=");
	return field && sscanf(field, " kvsname=%255s", job_id) == 1;
}

/*
 * Names include the job id, because one name service may serve a job and the jobs that it spawns.
 */
static bool find_job_id(void)
{
	const char *id = getenv("PMIX_NAMESPACE") ?: getenv("PMI_JOBID");
	const char *fd = getenv("PMI_FD");

	if (id)
		return snprintf(job_id, sizeof(job_id), "%s", id) < (int)sizeof(job_id);
	return fd && ask_pmi_for_job_id(atoi(fd));
}

static struct service service_of(const char *kind, int rank)
{
	struct service service;

	snprintf(service.name, sizeof(service.name), "braid-%s-%d-%s", kind, rank, job_id);
	return service;
}

static bool publish(const struct service *service, const char *value)
{
	return PMPI_Publish_name(service->name, MPI_INFO_NULL, value) == MPI_SUCCESS;
}

static void unpublish(const struct service *service, const char *value)
{
	PMPI_Unpublish_name(service->name, MPI_INFO_NULL, value);
}

static bool wait_for_name(const struct service *service, uint64_t timeout,
			  char value[MPI_MAX_PORT_NAME])
{
	struct stopwatch stopwatch = {};

	for (uint64_t interval = MIN_POLL_INTERVAL;; interval += interval / 2) {
		bool is_late = stopwatch_read(&stopwatch) >= timeout;

		if (PMPI_Lookup_name(service->name, MPI_INFO_NULL, value) == MPI_SUCCESS)
			return true;
		if (is_late)
			return false;
		interval = min_u64(interval, MAX_POLL_INTERVAL);
		usleep(interval / USEC);
	}
}

static bool count_votes(int ranks)
{
	char value[MPI_MAX_PORT_NAME];

	for (int rank = 1; rank < ranks; rank++) {
		const struct service vote = service_of("vote", rank);

		if (!wait_for_name(&vote, VOTE_TIMEOUT, value)) {
			braid_warn(ABSENT_RANK, rank);
			return false;
		}
	}
	return true;
}

static bool coordinate(int ranks)
{
	const struct service request = service_of("request", 0);
	const struct service decision = service_of("decision", 0);
	char value[MPI_MAX_PORT_NAME];
	bool requested = publish(&request, "yes"), unanimous;

	if (!requested)
		braid_warn(LEFT_TO_MPI "the launcher does not serve MPI_Publish_name (use mpirun)");
	unanimous = requested && count_votes(ranks);
	/*
	 * If the launcher was paused, a publish can report a timeout and still take effect. So
	 * whenever the request can be found, a rank may have voted, and the decision must be
	 * published.
	 */
	while (!publish(&decision, unanimous ? "yes" : "no") &&
	       (requested || wait_for_name(&request, 0, value)) &&
	       !wait_for_name(&decision, SEC, value))
		;
	if (requested)
		unpublish(&request, "yes");
	/* A "no" stays published, because rank 0 cannot know when the last rank has read it. */
	if (unanimous) {
		REAL(Barrier)(MPI_COMM_WORLD);
		unpublish(&decision, "yes");
	}
	return unanimous;
}

static bool participate(int rank)
{
	const struct service request = service_of("request", 0), vote = service_of("vote", rank);
	const struct service decision = service_of("decision", 0);
	const struct service abstention = service_of("abstention", rank);
	char value[MPI_MAX_PORT_NAME];
	bool voted;

	if (!wait_for_name(&request, VOTE_TIMEOUT, value)) {
		/*
		 * Warn only if rank 0 has not: it warns when it decides "no", or if publishing does
		 * not work.
		 */
		if (!wait_for_name(&decision, 0, value) && publish(&abstention, "yes")) {
			unpublish(&abstention, "yes");
			braid_warn(ABSENT_RANK, 0);
		}
		return false;
	}
	voted = publish(&vote, "yes");
	wait_for_name(&decision, NEVER, value);
	if (voted)
		unpublish(&vote, "yes");
	if (strcmp(value, "yes"))
		return false;
	REAL(Barrier)(MPI_COMM_WORLD);
	return true;
}

static MPI_Errhandler suspend_errhandler(MPI_Comm comm)
{
	MPI_Errhandler handler;

	PMPI_Comm_get_errhandler(comm, &handler);
	PMPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
	return handler;
}

static void restore_errhandler(MPI_Comm comm, MPI_Errhandler handler)
{
	PMPI_Comm_set_errhandler(comm, handler);
	PMPI_Errhandler_free(&handler);
}

bool vote_is_unanimous(void)
{
	MPI_Errhandler of_world, of_self;
	int rank, ranks;
	bool unanimous;

	PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
	PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (!find_job_id()) {
		if (!rank)
			braid_warn(LEFT_TO_MPI "the launcher gives no job id by PMIx or PMI_FD");
		return false;
	}
	/*
	 * A failed lookup raises an error, on MPI_COMM_WORLD in MPI 3 and on MPI_COMM_SELF in MPI
	 * 4.
	 */
	of_world = suspend_errhandler(MPI_COMM_WORLD);
	of_self = suspend_errhandler(MPI_COMM_SELF);
	unanimous = rank ? participate(rank) : coordinate(ranks);
	restore_errhandler(MPI_COMM_SELF, of_self);
	restore_errhandler(MPI_COMM_WORLD, of_world);
	return unanimous;
}
