// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/harness/group.h"

#include <stdlib.h>
#include <string.h>

struct member member_open(void)
{
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fi_info *hints = open_mpi_hints();
	struct member member;

	hints->caps |= FI_COLLECTIVE;
	member.endpoint = endpoint_prepare(hints);
	ASSERT_OK(fi_eq_open(member.endpoint->fabric, &attr, &member.eq, NULL));
	ASSERT_OK(fi_ep_bind(member.endpoint->ep, &member.eq->fid, 0));
	ASSERT_OK(fi_enable(member.endpoint->ep));
	return member;
}

void member_close(struct member *member)
{
	ASSERT_EQUAL(fi_close(&member->eq->fid), -FI_EBUSY);
	ASSERT_OK(fi_close(&member->endpoint->ep->fid));
	member->endpoint->ep = NULL;
	ASSERT_OK(fi_close(&member->eq->fid));
	endpoint_close(member->endpoint);
}

struct fid_mc *member_join(struct member *member, const struct name *names, int count)
{
	struct fi_av_set_attr attr = { .start_addr = FI_ADDR_NOTAVAIL,
				       .end_addr = FI_ADDR_NOTAVAIL };
	struct fid_av_set *set;
	struct fid_mc *mc;

	ASSERT_OK(fi_av_set(member->endpoint->av, &attr, &set, NULL));
	for (int rank = 0; rank < count; rank++)
		ASSERT_OK(fi_av_set_insert(set, address_of(member->endpoint, &names[rank])));
	ASSERT_OK(fi_join_collective(member->endpoint->ep, FI_ADDR_NOTAVAIL, set, 0, &mc, member));
	ASSERT_OK(fi_close(&set->fid));
	return mc;
}

int member_wait_join(struct member *member)
{
	struct fi_eq_err_entry failure = {};
	struct fi_eq_entry entry;
	uint32_t event;
	ssize_t size = fi_eq_sread(member->eq, &event, &entry, sizeof(entry), -1, 0);

	if (size == -FI_EAVAIL) {
		ASSERT_EQUAL(fi_eq_readerr(member->eq, &failure, 0), sizeof(failure));
		ASSERT(failure.context == member && failure.err > 0);
		return failure.err;
	}
	ASSERT_EQUAL(size, sizeof(entry));
	ASSERT(event == FI_JOIN_COMPLETE && entry.context == member);
	return 0;
}

void job_open(struct job *job)
{
	char *list = strdup(getenv("SWITCHES") ?: ""), *rest = list, *switches[MAX_PEERS];

	for (job->size = 0; rest; job->size++) {
		int rank = job->size;

		ASSERT(rank < MAX_PEERS);
		switches[rank] = strsep(&rest, " ");
		for (job->leaves[rank] = 0;
		     strcmp(switches[job->leaves[rank]], switches[rank]) != 0;)
			job->leaves[rank]++;
		ASSERT(!setenv("FI_BRAID_SWITCH", switches[rank], true));
		job->members[rank] = member_open();
	}
	free(list);
}

void job_close(struct job *job)
{
	for (int rank = 0; rank < job->size; rank++)
		member_close(&job->members[rank]);
}

/* The last rank joins first, to check that the order of arrival does not matter. */
struct group job_join(struct job *job)
{
	struct name names[MAX_PEERS];
	struct group group = {};

	for (int rank = 0; rank < job->size; rank++)
		names[rank] = job->members[rank].endpoint->name;
	for (int rank = job->size - 1; rank >= 0; rank--)
		group.mcs[rank] = member_join(&job->members[rank], names, job->size);
	for (int rank = 0; rank < job->size; rank++)
		ASSERT_OK(-member_wait_join(&job->members[rank]));
	return group;
}

void job_leave(const struct job *job, const struct group *group)
{
	for (int rank = 0; rank < job->size; rank++)
		ASSERT_OK(fi_close(&group->mcs[rank]->fid));
}
