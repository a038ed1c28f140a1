// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Joining and leaving groups. */
#include "provider/fabric/group.h"

/* Distinct lists of members that one endpoint can join without a comm_key. */
#define MAX_ROSTERS 65536

/* Counts the joins of one list of members, so that each is another group. */
struct roster {
	struct hash_link by_digest;
	struct roster *next;
	uint64_t joins;
};

struct braid_fi_groups {
	struct hash_table by_address;
	struct hash_table rosters;
	struct roster *first_roster;
	fi_addr_t last_address;
};

int braid_fi_groups_open(struct braid_fi_ep *ep, struct braid_error *error)
{
	struct braid_fi_groups *groups = calloc(1, sizeof(*groups));

	ep->groups = groups;
	if (!groups || !hash_init(&groups->by_address) || !hash_init(&groups->rosters))
		return braid_fail(error, -FI_ENOMEM, "cannot set up collectives: out of memory");
	return msg_member_open(ep->endpoint, &ep->domain->its_switch, ep->domain->timeout_ms,
			       error);
}

bool braid_fi_groups_joined(const struct braid_fi_groups *groups)
{
	return groups && groups->by_address.count;
}

void braid_fi_groups_free(struct braid_fi_groups *groups)
{
	if (!groups)
		return;
	for (struct roster *roster = groups->first_roster, *next; roster; roster = next) {
		next = roster->next;
		free(roster);
	}
	hash_free(&groups->rosters);
	hash_free(&groups->by_address);
	free(groups);
}

struct braid_fi_group *braid_fi_group_find(const struct braid_fi_ep *ep, fi_addr_t address)
{
	hash_for_each_match(link, &ep->groups->by_address, address)
		return container_of(link, struct braid_fi_group, by_address);
	return NULL;
}

static struct roster *find_roster(struct braid_fi_groups *groups, uint64_t digest)
{
	struct roster *roster;

	hash_for_each_match(link, &groups->rosters, digest)
		return container_of(link, struct roster, by_digest);
	roster = groups->rosters.count < MAX_ROSTERS ? calloc(1, sizeof(*roster)) : NULL;
	if (roster) {
		roster->next = groups->first_roster;
		groups->first_roster = roster;
		hash_insert(&groups->rosters, &roster->by_digest, digest);
	}
	return roster;
}

static uint64_t digest_names(const struct braid_fi_group *group, uint64_t digest)
{
	for (uint32_t rank = 0; rank < group->count; rank++)
		digest = mix64(address_hash(&group->names[rank], digest));
	return digest;
}

/* Every member comes to the same id, and nobody can who lacks a name or the auth_key. */
static struct coll_id choose_id(const struct braid_fi_group *group, uint64_t digest, uint64_t key)
{
	return (struct coll_id){ { htole64(digest_names(group, digest ^ key)), htole64(digest) } };
}

static void end_join(struct braid_fi_group *group)
{
	free(group->names);
	group->names = NULL;
	braid_fi_eq_forgo(group->ep->eq, group->event);
	group->event = NULL;
}

static void joined(void *owner, struct coll_failure failure)
{
	struct braid_fi_group *group = owner;

	braid_fi_eq_joined(group->ep->eq, group->event, &group->fid.fid,
			   failure.outcome ? MSG_CAUSE_COLLECTIVE + failure.outcome : 0,
			   &failure.host);
	group->event = NULL;
	end_join(group);
}

static int group_close(struct fid *fid)
{
	struct braid_fi_group *group = container_of(fid, struct braid_fi_group, fid.fid);
	struct braid_fi_ep *ep = group->ep;

	braid_fi_lock(ep->domain);
	msg_leave(ep->endpoint, group->group);
	hash_remove(&ep->groups->by_address, &group->by_address);
	end_join(group);
	braid_fi_unlock(ep->domain);
	free(group);
	return 0;
}

static struct fi_ops group_fid_ops = CLOSE_ONLY(group_close);

static int list_members(struct braid_fi_group *group, const struct braid_fi_av_set *set)
{
	const struct braid_address *own = msg_endpoint_address(group->ep->endpoint);
	uint32_t places = 0;

	for (uint32_t rank = 0; rank < group->count; rank++) {
		const struct braid_address *name = braid_fi_av_address(set->av, set->members[rank]);

		if (!name)
			return -FI_EINVAL;
		group->members[rank] = set->members[rank];
		group->names[rank] = *name;
		if (same_address(name, own)) {
			group->rank = rank;
			places++;
		}
	}
	if (places == 1)
		return 0;
	braid_warn("cannot join a group: its set must hold this endpoint's own name, once");
	return -FI_EINVAL;
}

static int start_join(struct braid_fi_group *group, const struct braid_fi_av_set *set)
{
	struct coll_join join = { .members = group->count, .joined = joined, .owner = group };
	struct braid_fi_ep *ep = group->ep;
	struct roster *roster;
	uint64_t digest;
	int err;

	group->names = calloc(group->count, sizeof(*group->names));
	group->event = braid_fi_eq_expect(ep->eq);
	if (!group->names || !group->event)
		return -FI_ENOMEM;
	err = list_members(group, set);
	if (err)
		return err;
	digest = digest_names(group, ep->job_key);
	roster = set->key ? NULL : find_roster(ep->groups, digest);
	if (!set->key && !roster)
		return -FI_ENOSPC;
	join.id = choose_id(group, digest, roster ? roster->joins + 1 : set->key);
	join.rank = group->rank;
	join.names = group->names;
	err = msg_join(ep->endpoint, &join, &group->group);
	if (err)
		return err;
	if (roster)
		roster->joins++;
	group->fid.fi_addr = ++ep->groups->last_address;
	hash_insert(&ep->groups->by_address, &group->by_address, group->fid.fi_addr);
	return 0;
}

static int join(struct braid_fi_ep *ep, const struct braid_fi_av_set *set, struct fid_mc **mc,
		void *context)
{
	struct braid_fi_group *group;
	int err;

	if (!ep->enabled)
		return -FI_EOPBADSTATE;
	if (!ep->eq)
		return -FI_ENOEQ;
	if (set->av != ep->av || !set->count)
		return -FI_EINVAL;
	group = calloc(1, sizeof(*group) + set->count * sizeof(fi_addr_t));
	if (!group)
		return -FI_ENOMEM;
	group->fid.fid = (struct fid){ FI_CLASS_MC, context, &group_fid_ops };
	group->ep = ep;
	group->count = set->count;
	err = start_join(group, set);
	if (err) {
		end_join(group);
		free(group);
		return err;
	}
	*mc = &group->fid;
	return 0;
}

int braid_fi_join(struct fid_ep *fid, const void *address, uint64_t flags, struct fid_mc **mc,
		  void *context)
{
	struct braid_fi_ep *ep = container_of(fid, struct braid_fi_ep, fid);
	const struct fi_collective_addr *collective = address;
	int err;

	if (!(flags & FI_COLLECTIVE) || !ep->groups)
		return -FI_ENOSYS;
	if (flags & ~(FI_COLLECTIVE | FI_SEND | FI_RECV))
		return -FI_EBADFLAGS;
	if (!collective || !collective->set || !mc)
		return -FI_EINVAL;
	braid_fi_lock(ep->domain);
	err = join(ep, container_of(collective->set, struct braid_fi_av_set, fid), mc, context);
	braid_fi_unlock(ep->domain);
	return err;
}
