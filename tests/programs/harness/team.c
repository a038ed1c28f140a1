// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/programs/harness/team.h"

#include <stdlib.h>
#include <string.h>

struct member member_open(void)
{
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fi_info *hints = open_mpi_hints();
	struct member member;

	hints->caps |= FI_COLLECTIVE;
	member.endpoint = endpoint_prepare(hints);
	must(fi_eq_open(member.endpoint->fabric, &attr, &member.eq, NULL));
	must(fi_ep_bind(member.endpoint->ep, &member.eq->fid, 0));
	must(fi_enable(member.endpoint->ep));
	return member;
}

void member_close(struct member *member)
{
	require_equal(fi_close(&member->eq->fid), -FI_EBUSY);
	must(fi_close(&member->endpoint->ep->fid));
	member->endpoint->ep = NULL;
	must(fi_close(&member->eq->fid));
	endpoint_close(member->endpoint);
}

struct fid_mc *member_join(struct member *member, const struct name *names, int count)
{
	struct fi_av_set_attr attr = { .start_addr = FI_ADDR_NOTAVAIL,
				       .end_addr = FI_ADDR_NOTAVAIL };
	struct fid_av_set *set;
	struct fid_mc *mc;

	must(fi_av_set(member->endpoint->av, &attr, &set, NULL));
	for (int rank = 0; rank < count; rank++)
		must(fi_av_set_insert(set, address_of(member->endpoint, &names[rank])));
	must(fi_join_collective(member->endpoint->ep, FI_ADDR_NOTAVAIL, set, 0, &mc, member));
	must(fi_close(&set->fid));
	return mc;
}

int member_joined(struct member *member)
{
	struct fi_eq_err_entry failure = {};
	struct fi_eq_entry entry;
	uint32_t event;
	ssize_t size = fi_eq_sread(member->eq, &event, &entry, sizeof(entry), -1, 0);

	if (size == -FI_EAVAIL) {
		require_equal(fi_eq_readerr(member->eq, &failure, 0), sizeof(failure));
		require(failure.context == member && failure.err > 0);
		return failure.err;
	}
	require_equal(size, sizeof(entry));
	require(event == FI_JOIN_COMPLETE && entry.context == member);
	return 0;
}

void team_open(struct team *team)
{
	char *list = strdup(getenv("SWITCHES") ?: ""), *rest = list, *switches[MAX_PEERS];

	for (team->size = 0; rest; team->size++) {
		int rank = team->size;

		require(rank < MAX_PEERS);
		switches[rank] = strsep(&rest, " ");
		for (team->leaves[rank] = 0;
		     strcmp(switches[team->leaves[rank]], switches[rank]) != 0;)
			team->leaves[rank]++;
		require(!setenv("FI_BRAID_SWITCH", switches[rank], true));
		team->members[rank] = member_open();
	}
	free(list);
}

void team_close(struct team *team)
{
	for (int rank = 0; rank < team->size; rank++)
		member_close(&team->members[rank]);
}

/* The last joins first, since the order of arrival must not matter. */
struct group team_join(struct team *team)
{
	struct name names[MAX_PEERS];
	struct group group = {};

	for (int rank = 0; rank < team->size; rank++)
		names[rank] = team->members[rank].endpoint->name;
	for (int rank = team->size - 1; rank >= 0; rank--)
		group.mcs[rank] = member_join(&team->members[rank], names, team->size);
	for (int rank = 0; rank < team->size; rank++)
		must(-member_joined(&team->members[rank]));
	return group;
}

void team_leave(const struct team *team, const struct group *group)
{
	for (int rank = 0; rank < team->size; rank++)
		must(fi_close(&group->mcs[rank]->fid));
}
