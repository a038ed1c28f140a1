// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Tests the errors of collective groups: bad calls, disagreement, and members or switches that
 * leave or die. The first cases hold all ranks in this process. The later ones run one process for
 * each rank, and test_collectives.py kills a rank or a switch while they run.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "util/system.h"
#include "provider/libfabric/fi_ext_braid.h"
#include "tests/harness/pages.h"
#include "tests/harness/oob.h"
#include "tests/harness/group.h"
#include "tests/harness/timeout.h"

/* Enough elements that a call takes the rendezvous protocol, with several chunks. */
#define RENDEZVOUS_COUNT 100000

static struct job job;
static struct group group;

struct sum {
	size_t count;
	enum fi_datatype type;
	enum fi_op op;
	const void *source; /* NULL for an in-place sum */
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

static struct op *post_sum_at(int rank, struct sum sum)
{
	return post_sum(job.members[rank].endpoint, group.mcs[rank], sum);
}

static struct sum int_sum(size_t count)
{
	return (struct sum){ count, FI_INT32, FI_SUM, NULL };
}

/*
 * The last rank has posted odd. Posts the other ranks' sums, and checks that all complete with err.
 */
static void assert_all_complete(struct sum others, struct op *odd, int err)
{
	struct op *ops[MAX_PEERS] = {};
	int size = job.size;

	for (int rank = 0; rank < size; rank++)
		ops[rank] = rank < size - 1 ? post_sum_at(rank, others) : odd;
	for (int rank = 0; rank < size; rank++) {
		ASSERT_EQUAL(op_wait(ops[rank]), err);
		op_release(ops[rank], err ? 0 : ops[rank]->size);
	}
}

/* Returns the last rank. */
static int set_up(void)
{
	job_open(&job);
	group = job_join(&job);
	return job.size - 1;
}

/* First checks that the group still works. */
static void tear_down(void)
{
	assert_all_complete(int_sum(RENDEZVOUS_COUNT),
			    post_sum_at(job.size - 1, int_sum(RENDEZVOUS_COUNT)), 0);
	job_leave(&job, &group);
	job_close(&job);
}

TEST(members_that_disagree_all_fail_untouched_and_the_group_continues)
{
	int last = set_up();

	for (size_t count = 1; count <= RENDEZVOUS_COUNT; count *= RENDEZVOUS_COUNT) {
		struct op *barrier = op_new(job.members[last].endpoint, 0);
		const struct sum odd[] = {
			{ count + 1, FI_INT32, FI_SUM, NULL },
			{ RENDEZVOUS_COUNT + 1 - count, FI_INT32, FI_SUM, NULL },
			{ count, FI_UINT32, FI_SUM, NULL },
			{ count, FI_INT32, FI_MAX, NULL },
			{ count, FI_BRAID_CONVERT(FI_INT32, FI_UINT32), FI_SUM, NULL },
		};

		for (size_t i = 0; i < ARRAY_SIZE(odd); i++)
			assert_all_complete(int_sum(count), post_sum_at(last, odd[i]), FI_EINVAL);
		post(fi_barrier(job.members[last].endpoint->ep, fi_mc_addr(group.mcs[last]),
				barrier));
		assert_all_complete(int_sum(count), barrier, FI_EINVAL);
		ASSERT(strstr(barrier->why, "disagree"));
	}
	tear_down();
}

TEST(one_bad_buffer_fails_the_call_for_all_and_the_group_continues)
{
	void *forbidden = pages_map(NULL, MIB, PROT_NONE, ANONYMOUS, -1);
	int last = set_up();

	assert_all_complete(
		int_sum(RENDEZVOUS_COUNT),
		post_sum_at(last, (struct sum){ RENDEZVOUS_COUNT, FI_INT32, FI_SUM, forbidden }),
		FI_EFAULT);
	tear_down();
}

TEST(bad_calls_are_refused_at_once)
{
	int last = set_up();
	struct endpoint *self = job.members[last].endpoint;
	struct op *op = op_new(self, 64);
	struct fid_mc *mc = group.mcs[last];

	ASSERT_EQUAL(try_sum(self, mc, (struct sum){ 1, FI_FLOAT, FI_BOR, NULL }, op),
		     -FI_EOPNOTSUPP);
	ASSERT_EQUAL(try_sum(self, mc, (struct sum){ 1, FI_LONG_DOUBLE, FI_SUM, NULL }, op),
		     -FI_EOPNOTSUPP);
	ASSERT_EQUAL(try_sum(self, mc, int_sum(1ULL << 40), op), -FI_EMSGSIZE);
	ASSERT_EQUAL(try_sum(self, mc, (struct sum){ 2, FI_INT32, FI_SUM, op->buffer + 4 }, op),
		     -FI_EINVAL);
	ASSERT_EQUAL(fi_barrier(self->ep, fi_mc_addr(mc) + 1, op), -FI_EINVAL);
	ASSERT_EQUAL(fi_broadcast(self->ep, op->buffer, 1, NULL, fi_mc_addr(mc), 99, FI_INT8, 0,
				  op),
		     -FI_EINVAL);
	ASSERT_EQUAL(fi_close(&self->ep->fid), -FI_EBUSY);
	tear_down();
}

TEST(sets_keep_their_order_and_a_non_member_cannot_join)
{
	int last = set_up();
	struct endpoint *self = job.members[last].endpoint;
	struct fi_av_set_attr first = { .end_addr = 0, .stride = 1 },
			      all = { .flags = FI_UNIVERSE };
	struct fid_av_set *one, *others;
	struct fid_mc *mc;

	ASSERT_OK(fi_av_set(self->av, &first, &one, NULL));
	ASSERT_OK(fi_av_set(self->av, &all, &others, NULL));
	ASSERT_EQUAL(fi_join_collective(self->ep, FI_ADDR_NOTAVAIL, one, 0, &mc, NULL), -FI_EINVAL);
	ASSERT_EQUAL(fi_av_set_insert(one, 0), -FI_EINVAL);
	ASSERT_EQUAL(fi_av_set_insert(one, 99), -FI_EINVAL);
	ASSERT_OK(fi_av_set_diff(others, one));
	ASSERT_EQUAL(fi_av_set_remove(others, 0), -FI_EINVAL);
	ASSERT_OK(fi_av_set_union(one, others));
	ASSERT_OK(fi_av_set_intersect(one, one));

	/*
	 * The set now holds the whole job in order, so it matches the group that the others join
	 * next.
	 */
	job_leave(&job, &group);
	ASSERT_OK(fi_join_collective(self->ep, FI_ADDR_NOTAVAIL, one, 0, &group.mcs[last],
				     &job.members[last]));
	for (int rank = 0; rank < last; rank++) {
		struct name names[MAX_PEERS];

		for (int each = 0; each < job.size; each++)
			names[each] = job.members[each].endpoint->name;
		group.mcs[rank] = member_join(&job.members[rank], names, job.size);
	}
	for (int rank = 0; rank < job.size; rank++)
		ASSERT_OK(-member_wait_join(&job.members[rank]));
	ASSERT_OK(fi_close(&one->fid));
	ASSERT_OK(fi_close(&others->fid));
	tear_down();
}

/* Each of the first size ranks contributes 1, so the sum must equal size. */
static void sum_over(int size, const fi_addr_t *addresses)
{
	struct op *ops[MAX_PEERS];

	for (int rank = 0; rank < size; rank++) {
		struct endpoint *self = job.members[rank].endpoint;
		struct op *op = ops[rank] = op_new(self, 1);

		*op->buffer = 1;
		post(fi_allreduce(self->ep, op->buffer, 1, NULL, op->buffer, NULL, addresses[rank],
				  FI_UINT8, FI_SUM, FI_COMPLETION, op));
	}
	for (int rank = 0; rank < size; rank++) {
		ASSERT_OK(-op_wait(ops[rank]));
		ASSERT_EQUAL(*ops[rank]->buffer, size);
	}
}

TEST(address_of_a_set_serves_joins_and_calls_among_its_present_members)
{
	struct fi_av_set_attr all = { .flags = FI_UNIVERSE };
	fi_addr_t addresses[MAX_PEERS] = {};
	struct fid_av_set *sets[MAX_PEERS] = {};
	int last = set_up();

	job_leave(&job, &group);
	for (int rank = 0; rank <= last; rank++) {
		struct member *member = &job.members[rank];

		ASSERT_OK(fi_av_set(member->endpoint->av, &all, &sets[rank], NULL));
		ASSERT_OK(fi_av_set_addr(sets[rank], &addresses[rank]));
		ASSERT(addresses[rank] != FI_ADDR_NOTAVAIL);
		ASSERT_OK(fi_join_collective(member->endpoint->ep, addresses[rank], sets[rank], 0,
					     &group.mcs[rank], member));
	}
	for (int rank = 0; rank <= last; rank++)
		ASSERT_OK(-member_wait_join(&job.members[rank]));
	sum_over(job.size, addresses);
	sum_over(job.size, addresses);

	ASSERT_OK(fi_close(&sets[last]->fid));
	ASSERT_EQUAL(fi_barrier(job.members[last].endpoint->ep, addresses[last], NULL), -FI_EINVAL);
	for (int rank = 0; rank < last; rank++)
		ASSERT_OK(fi_av_set_remove(sets[rank], last));
	sum_over(last, addresses);

	/* An endpoint may close before a set whose address it has used. */
	job_leave(&job, &group);
	for (int rank = 0; rank <= last; rank++) {
		ASSERT_OK(fi_close(&job.members[rank].endpoint->ep->fid));
		job.members[rank].endpoint->ep = NULL;
		ASSERT_OK(fi_close(&job.members[rank].eq->fid));
		if (rank < last)
			ASSERT_OK(fi_close(&sets[rank]->fid));
	}
}

TEST(member_that_leaves_fails_no_finished_call_and_fails_the_next)
{
	job_open(&job);
	for (int round = 0; round < 20; round++) {
		struct op *ops[MAX_PEERS][2] = {};

		group = job_join(&job);
		for (int rank = 0; rank < job.size; rank++) {
			ops[rank][0] = post_sum_at(rank, int_sum(1));
			ops[rank][1] = rank ? post_sum_at(rank, int_sum(1)) : NULL;
		}
		ASSERT_OK(-op_wait(ops[0][0]));
		ASSERT_OK(fi_close(&group.mcs[0]->fid));
		for (int rank = 1; rank < job.size; rank++) {
			ASSERT_OK(-op_wait(ops[rank][0]));
			ASSERT_EQUAL(op_wait(ops[rank][1]), FI_ECONNRESET);
			ASSERT_EQUAL(op_wait(post_sum_at(rank, int_sum(1))), FI_ECONNRESET);
			ASSERT_OK(fi_close(&group.mcs[rank]->fid));
		}
	}
	job_close(&job);
}

TEST(late_member_learns_that_the_group_failed_to_form)
{
	struct name names[MAX_PEERS];
	struct fid_mc *mc;
	int last = set_up();

	for (int rank = 0; rank < job.size; rank++)
		names[rank] = job.members[rank].endpoint->name;
	ASSERT_OK(fi_close(&member_join(&job.members[0], names, job.size)->fid));
	for (int round = 0; round < 10; round++)
		assert_all_complete(int_sum(RENDEZVOUS_COUNT),
				    post_sum_at(last, int_sum(RENDEZVOUS_COUNT)), 0);
	mc = member_join(&job.members[last], names, job.size);
	ASSERT_EQUAL(member_wait_join(&job.members[last]), FI_ECONNRESET);
	ASSERT_OK(fi_close(&mc->fid));
	tear_down();
}

#define GROUPS 100
#define DEPTH 8

/* Together the members leave more results unread than a switch can have sends in flight. */
TEST(many_members_that_do_not_poll_hold_up_nobody_else)
{
	static struct op *ops[MAX_PEERS][GROUPS * DEPTH];
	static struct group groups[GROUPS];
	int last = set_up();

	for (int i = 0; i < GROUPS; i++)
		groups[i] = job_join(&job);
	for (int rank = 0; rank <= last; rank++) {
		if (rank == last) {
			assert_all_complete(int_sum(RENDEZVOUS_COUNT),
					    post_sum_at(last, int_sum(RENDEZVOUS_COUNT)), 0);
			for (int other = 0; other < last; other++)
				job.members[other].endpoint->polling = POLL_NEVER;
		}
		for (int i = 0; i < GROUPS * DEPTH; i++)
			ops[rank][i] = post_sum(job.members[rank].endpoint,
						groups[i / DEPTH].mcs[rank], int_sum(1));
	}
	for (int rank = last; rank >= 0; rank--) {
		job.members[rank].endpoint->polling = POLL_AND_READ;
		for (int i = 0; i < GROUPS * DEPTH; i++) {
			ASSERT_OK(-op_wait(ops[rank][i]));
			op_release(ops[rank][i], ops[rank][i]->size);
		}
	}
	for (int i = 0; i < GROUPS; i++)
		job_leave(&job, &groups[i]);
	tear_down();
}

#define RANKS 3

static void exchange_names(struct member *member, struct name names[RANKS])
{
	*member = member_open();
	publish("name", &member->endpoint->name, sizeof(names[0]));
	for (int rank = 0; rank < RANKS; rank++)
		look_up(rank, "name", &names[rank], sizeof(names[0]));
}

static struct fid_mc *join_ranks(struct member *member, bool joins)
{
	struct name names[RANKS];

	exchange_names(member, names);
	return joins ? member_join(member, names, RANKS) : NULL;
}

/* Three ranks run allreduces in a loop, until the Python test kills a rank or a switch. */
TEST(death_fails_every_pending_call_in_time)
{
	struct member member;
	struct fid_mc *mc = join_ranks(&member, true);
	struct op *rendezvous, *eager;
	uint64_t alive_at;

	ASSERT_OK(-member_wait_join(&member));
	for (int round = 0;; round++) {
		alive_at = braid_now();
		rendezvous = post_sum(member.endpoint, mc, int_sum(RENDEZVOUS_COUNT));
		eager = post_sum(member.endpoint, mc, int_sum(1));
		if (round == 1)
			announce("ready");
		for (; !rendezvous->done || !eager->done; progress())
			assert_within_timeout(alive_at);
		if (rendezvous->result.err || eager->result.err)
			break;
		op_release(rendezvous, rendezvous->size);
	}
	puts(rendezvous->result.err ? rendezvous->why : eager->why);
	ASSERT_OK(fi_close(&mc->fid));
	member_close(&member);
}

/* There are more groups than a QP may have sends in flight to one peer. */
struct many_groups {
	struct member member;
	struct name names[RANKS];
	struct fid_mc *mcs[GROUPS];
	struct op *ops[GROUPS];
};

/*
 * Joins many groups, waits for the Python test to kill something, and starts a call in each group.
 * Returns a time just after the kill.
 */
static uint64_t call_after_a_death(struct many_groups *many)
{
	uint64_t died_by;

	exchange_names(&many->member, many->names);
	for (int i = 0; i < GROUPS; i++) {
		many->mcs[i] = member_join(&many->member, many->names, RANKS);
		ASSERT_OK(-member_wait_join(&many->member));
	}
	announce("ready");
	await(DRIVER_RANK, "killed");
	died_by = braid_now();
	for (int i = 0; i < GROUPS; i++)
		many->ops[i] = post_sum(many->member.endpoint, many->mcs[i], int_sum(64));
	return died_by;
}

static void assert_all_fail(struct many_groups *many, uint64_t since)
{
	for (int i = 0; i < GROUPS; i++) {
		for (; !many->ops[i]->done; progress())
			assert_within_timeout(since);
		ASSERT(many->ops[i]->result.err);
	}
	for (int i = 0; i < GROUPS; i++)
		ASSERT_OK(fi_close(&many->mcs[i]->fid));
	member_close(&many->member);
}

TEST(death_fails_many_groups_in_one_timeout)
{
	static struct many_groups many;

	assert_all_fail(&many, call_after_a_death(&many));
}

/* The calls fail to reach the switch, and the switch restarts, while the member is not polling. */
TEST(join_that_follows_an_unnoticed_outage_succeeds)
{
	static struct many_groups many;
	struct fid_mc *mc;

	call_after_a_death(&many);
	announce("computed");
	while (!is_published(DRIVER_RANK, "restarted"))
		usleep(1000);
	mc = member_join(&many.member, many.names, RANKS);
	ASSERT_OK(-member_wait_join(&many.member));
	ASSERT_OK(-op_wait(post_sum(many.member.endpoint, mc, int_sum(64))));
	ASSERT_OK(fi_close(&mc->fid));
	for (int i = 0; i < GROUPS; i++) {
		ASSERT_OK(-op_wait(many.ops[i]));
		ASSERT_OK(fi_close(&many.mcs[i]->fid));
	}
	member_close(&many.member);
}

/* Rank 2 exits without joining. The Python test also runs this with no reachable switch. */
TEST(join_that_cannot_succeed_fails_in_time)
{
	struct member member;
	struct fid_mc *mc = join_ranks(&member, my_rank() != 2);
	uint64_t began = braid_now();

	if (!mc)
		_exit(0);
	ASSERT(member_wait_join(&member));
	assert_within_timeout(began);
	ASSERT_OK(fi_close(&mc->fid));
	member_close(&member);
}

/* Rank 2 makes no libfabric call for longer than the timeout. */
TEST(member_that_computes_is_not_dead)
{
	struct member member;
	struct fid_mc *mc = join_ranks(&member, true);

	ASSERT_OK(-member_wait_join(&member));
	if (my_rank() == 2)
		usleep(peer_timeout() * 3 / 2 / USEC);
	ASSERT_OK(-op_wait(post_sum(member.endpoint, mc, int_sum(RENDEZVOUS_COUNT))));
	ASSERT_OK(fi_close(&mc->fid));
	member_close(&member);
}
