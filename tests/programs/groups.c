// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* How groups refuse and fail. Some of these are plays, in which the test kills something. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lib/system.h"
#include "provider/fi_ext_braid.h"
#include "tests/programs/harness/pages.h"
#include "tests/programs/harness/ranks.h"
#include "tests/programs/harness/team.h"
#include "tests/programs/harness/timeout.h"

#define PULLED 100000

static struct team team;
static struct group group;

struct sum {
	size_t count;
	enum fi_datatype type;
	enum fi_op op;
	const void *source; /* NULL for in place */
};

static ssize_t try_sum(struct endpoint *self, struct fid_mc *mc, struct sum sum, struct op *op)
{
	return fi_allreduce(self->ep, sum.source ?: op->buffer, sum.count, NULL, op->buffer, NULL,
			    fi_mc_addr(mc), sum.type, sum.op, FI_COMPLETION, op);
}

static struct op *post_sum(struct endpoint *self, struct fid_mc *mc, struct sum sum)
{
	struct op *op = op_new(self, 8 * sum.count);

	post(try_sum(self, mc, sum, op));
	return op;
}

static struct op *post_as(int rank, struct sum sum)
{
	return post_sum(team.members[rank].endpoint, group.mcs[rank], sum);
}

static struct sum usual(size_t count)
{
	return (struct sum){ count, FI_INT32, FI_SUM, NULL };
}

/* The last rank's call is the odd one. */
static void expect_of_all(struct sum others, struct op *odd, int err)
{
	struct op *ops[MAX_PEERS] = {};
	int size = team.size;

	for (int rank = 0; rank < size; rank++)
		ops[rank] = rank < size - 1 ? post_as(rank, others) : odd;
	for (int rank = 0; rank < size; rank++) {
		require_equal(op_wait(ops[rank]), err);
		op_release(ops[rank], err ? 0 : ops[rank]->size);
	}
}

static int set_up(void)
{
	team_open(&team);
	group = team_join(&team);
	return team.size - 1;
}

static void tear_down(void)
{
	expect_of_all(usual(PULLED), post_as(team.size - 1, usual(PULLED)), 0);
	team_leave(&team, &group);
	team_close(&team);
}

PROMISE(members_that_disagree_all_fail_untouched_and_the_group_goes_on)
{
	int last = set_up();

	for (size_t count = 1; count <= PULLED; count *= PULLED) {
		struct op *barrier = op_new(team.members[last].endpoint, 0);
		const struct sum odd[] = {
			{ count + 1, FI_INT32, FI_SUM, NULL },
			{ PULLED + 1 - count, FI_INT32, FI_SUM, NULL },
			{ count, FI_UINT32, FI_SUM, NULL },
			{ count, FI_INT32, FI_MAX, NULL },
			{ count, FI_BRAID_CONVERT(FI_INT32, FI_UINT32), FI_SUM, NULL },
		};

		for (size_t i = 0; i < ARRAY_SIZE(odd); i++)
			expect_of_all(usual(count), post_as(last, odd[i]), FI_EINVAL);
		post(fi_barrier(team.members[last].endpoint->ep, fi_mc_addr(group.mcs[last]),
				barrier));
		expect_of_all(usual(count), barrier, FI_EINVAL);
		require(strstr(barrier->why, "disagree"));
	}
	tear_down();
}

PROMISE(one_bad_buffer_fails_the_call_for_all_and_the_group_goes_on)
{
	void *forbidden = pages_map(NULL, MIB, PROT_NONE, ANONYMOUS, -1);
	int last = set_up();

	expect_of_all(usual(PULLED),
		      post_as(last, (struct sum){ PULLED, FI_INT32, FI_SUM, forbidden }),
		      FI_EFAULT);
	tear_down();
}

PROMISE(bad_calls_are_refused_at_once)
{
	int last = set_up();
	struct endpoint *self = team.members[last].endpoint;
	struct op *op = op_new(self, 64);
	struct fid_mc *mc = group.mcs[last];

	require_equal(try_sum(self, mc, (struct sum){ 1, FI_FLOAT, FI_BOR, NULL }, op),
		      -FI_EOPNOTSUPP);
	require_equal(try_sum(self, mc, (struct sum){ 1, FI_LONG_DOUBLE, FI_SUM, NULL }, op),
		      -FI_EOPNOTSUPP);
	require_equal(try_sum(self, mc, usual(1ULL << 40), op), -FI_EMSGSIZE);
	require_equal(try_sum(self, mc, (struct sum){ 2, FI_INT32, FI_SUM, op->buffer + 4 }, op),
		      -FI_EINVAL);
	require_equal(fi_barrier(self->ep, fi_mc_addr(mc) + 1, op), -FI_EINVAL);
	require_equal(fi_broadcast(self->ep, op->buffer, 1, NULL, fi_mc_addr(mc), 99, FI_INT8, 0,
				   op),
		      -FI_EINVAL);
	require_equal(fi_close(&self->ep->fid), -FI_EBUSY);
	tear_down();
}

PROMISE(sets_keep_their_order_and_a_stranger_cannot_join)
{
	int last = set_up();
	struct endpoint *self = team.members[last].endpoint;
	struct fi_av_set_attr first = { .end_addr = 0, .stride = 1 },
			      all = { .flags = FI_UNIVERSE };
	struct fid_av_set *one, *others;
	struct fid_mc *mc;

	must(fi_av_set(self->av, &first, &one, NULL));
	must(fi_av_set(self->av, &all, &others, NULL));
	require_equal(fi_join_collective(self->ep, FI_ADDR_NOTAVAIL, one, 0, &mc, NULL),
		      -FI_EINVAL);
	require_equal(fi_av_set_insert(one, 0), -FI_EINVAL);
	require_equal(fi_av_set_insert(one, 99), -FI_EINVAL);
	must(fi_av_set_diff(others, one));
	require_equal(fi_av_set_remove(others, 0), -FI_EINVAL);
	must(fi_av_set_union(one, others));
	must(fi_av_set_intersect(one, one));

	/* It is now the whole team again, in order, and so the others' next group. */
	team_leave(&team, &group);
	must(fi_join_collective(self->ep, FI_ADDR_NOTAVAIL, one, 0, &group.mcs[last],
				&team.members[last]));
	for (int rank = 0; rank < last; rank++) {
		struct name names[MAX_PEERS];

		for (int each = 0; each < team.size; each++)
			names[each] = team.members[each].endpoint->name;
		group.mcs[rank] = member_join(&team.members[rank], names, team.size);
	}
	for (int rank = 0; rank < team.size; rank++)
		must(-member_joined(&team.members[rank]));
	must(fi_close(&one->fid));
	must(fi_close(&others->fid));
	tear_down();
}

PROMISE(member_that_leaves_spoils_no_finished_call_and_fails_the_next)
{
	team_open(&team);
	for (int round = 0; round < 20; round++) {
		struct op *ops[MAX_PEERS][2] = {};

		group = team_join(&team);
		for (int rank = 0; rank < team.size; rank++) {
			ops[rank][0] = post_as(rank, usual(1));
			ops[rank][1] = rank ? post_as(rank, usual(1)) : NULL;
		}
		must(-op_wait(ops[0][0]));
		must(fi_close(&group.mcs[0]->fid));
		for (int rank = 1; rank < team.size; rank++) {
			must(-op_wait(ops[rank][0]));
			require_equal(op_wait(ops[rank][1]), FI_ECONNRESET);
			require_equal(op_wait(post_as(rank, usual(1))), FI_ECONNRESET);
			must(fi_close(&group.mcs[rank]->fid));
		}
	}
	team_close(&team);
}

PROMISE(late_member_hears_that_the_group_failed_to_form)
{
	struct name names[MAX_PEERS];
	struct fid_mc *mc;
	int last = set_up();

	for (int rank = 0; rank < team.size; rank++)
		names[rank] = team.members[rank].endpoint->name;
	must(fi_close(&member_join(&team.members[0], names, team.size)->fid));
	for (int round = 0; round < 10; round++)
		expect_of_all(usual(PULLED), post_as(last, usual(PULLED)), 0);
	mc = member_join(&team.members[last], names, team.size);
	require_equal(member_joined(&team.members[last]), FI_ECONNRESET);
	must(fi_close(&mc->fid));
	tear_down();
}

#define GROUPS 100
#define DEPTH 8

/* Together they leave more results unread than a switch can have under way. */
PROMISE(crowd_that_does_not_poll_holds_up_nobody_else)
{
	static struct op *ops[MAX_PEERS][GROUPS * DEPTH];
	static struct group groups[GROUPS];
	int last = set_up();

	for (int i = 0; i < GROUPS; i++)
		groups[i] = team_join(&team);
	for (int rank = 0; rank <= last; rank++) {
		if (rank == last) {
			expect_of_all(usual(PULLED), post_as(last, usual(PULLED)), 0);
			for (int other = 0; other < last; other++)
				team.members[other].endpoint->polling = POLL_NEVER;
		}
		for (int i = 0; i < GROUPS * DEPTH; i++)
			ops[rank][i] = post_sum(team.members[rank].endpoint,
						groups[i / DEPTH].mcs[rank], usual(1));
	}
	for (int rank = last; rank >= 0; rank--) {
		team.members[rank].endpoint->polling = POLL_AND_READ;
		for (int i = 0; i < GROUPS * DEPTH; i++) {
			must(-op_wait(ops[rank][i]));
			op_release(ops[rank][i], ops[rank][i]->size);
		}
	}
	for (int i = 0; i < GROUPS; i++)
		team_leave(&team, &groups[i]);
	tear_down();
}

#define PLAYERS 3

static void meet_players(struct member *member, struct name names[PLAYERS])
{
	*member = member_open();
	publish("name", &member->endpoint->name, sizeof(names[0]));
	for (int rank = 0; rank < PLAYERS; rank++)
		look_up(rank, "name", &names[rank], sizeof(names[0]));
}

static struct fid_mc *join_players(struct member *member, bool joins)
{
	struct name names[PLAYERS];

	meet_players(member, names);
	return joins ? member_join(member, names, PLAYERS) : NULL;
}

/* Three ranks sum again and again, until the test kills one of them, or a switch. */
PROMISE(death_fails_every_pending_call_in_time)
{
	struct member member;
	struct fid_mc *mc = join_players(&member, true);
	struct op *pulled, *pushed;
	uint64_t alive_at;

	must(-member_joined(&member));
	for (int round = 0;; round++) {
		alive_at = braid_now();
		pulled = post_sum(member.endpoint, mc, usual(PULLED));
		pushed = post_sum(member.endpoint, mc, usual(1));
		if (round == 1)
			announce("ready");
		for (; !pulled->done || !pushed->done; progress())
			require_prompt(alive_at);
		if (pulled->result.err || pushed->result.err)
			break;
		op_release(pulled, pulled->size);
	}
	puts(pulled->result.err ? pulled->why : pushed->why);
	must(fi_close(&mc->fid));
	member_close(&member);
}

/* There are more groups than a port has sends under way to one peer. */
struct crowd {
	struct member member;
	struct name names[PLAYERS];
	struct fid_mc *mcs[GROUPS];
	struct op *ops[GROUPS];
};

/* Starts a call in each of many groups, once the test has killed something. Returns that time. */
static uint64_t call_after_a_death(struct crowd *crowd)
{
	uint64_t died_by;

	meet_players(&crowd->member, crowd->names);
	for (int i = 0; i < GROUPS; i++) {
		crowd->mcs[i] = member_join(&crowd->member, crowd->names, PLAYERS);
		must(-member_joined(&crowd->member));
	}
	announce("ready");
	await(DIRECTOR, "killed");
	died_by = braid_now();
	for (int i = 0; i < GROUPS; i++)
		crowd->ops[i] = post_sum(crowd->member.endpoint, crowd->mcs[i], usual(64));
	return died_by;
}

static void expect_failures(struct crowd *crowd, uint64_t since)
{
	for (int i = 0; i < GROUPS; i++) {
		for (; !crowd->ops[i]->done; progress())
			require_prompt(since);
		require(crowd->ops[i]->result.err);
	}
	for (int i = 0; i < GROUPS; i++)
		must(fi_close(&crowd->mcs[i]->fid));
	member_close(&crowd->member);
}

PROMISE(death_fails_a_crowd_of_groups_in_one_timeout)
{
	static struct crowd crowd;

	expect_failures(&crowd, call_after_a_death(&crowd));
}

/* The calls time out, and the switch comes back, while the member does not poll. */
PROMISE(join_that_follows_an_unnoticed_outage_succeeds)
{
	static struct crowd crowd;
	struct fid_mc *mc;

	call_after_a_death(&crowd);
	usleep(2 * peer_timeout() / USEC);
	announce("computed");
	while (!is_published(DIRECTOR, "restarted"))
		usleep(1000);
	mc = member_join(&crowd.member, crowd.names, PLAYERS);
	must(-member_joined(&crowd.member));
	must(-op_wait(post_sum(crowd.member.endpoint, mc, usual(64))));
	must(fi_close(&mc->fid));
	expect_failures(&crowd, braid_now());
}

/* Rank 2 ends without joining, or there is no switch. */
PROMISE(join_that_cannot_end_well_fails_in_time)
{
	struct member member;
	struct fid_mc *mc = join_players(&member, my_rank() != 2);
	uint64_t began = braid_now();

	if (!mc)
		_exit(0);
	require(member_joined(&member));
	require_prompt(began);
	must(fi_close(&mc->fid));
	member_close(&member);
}

/* Rank 2 stays away for longer than the timeout. */
PROMISE(member_that_computes_is_not_dead)
{
	struct member member;
	struct fid_mc *mc = join_players(&member, true);

	must(-member_joined(&member));
	if (my_rank() == 2)
		usleep(peer_timeout() * 3 / 2 / USEC);
	must(-op_wait(post_sum(member.endpoint, mc, usual(PULLED))));
	must(fi_close(&mc->fid));
	member_close(&member);
}
