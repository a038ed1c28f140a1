// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Joining and leaving collective groups. group.h explains explicit and implicit groups. */
#include "provider/libfabric/group.h"

#include "libbraid/runtime/group_id.h"
#include "provider/libfabric/eq.h"

/* The groups of one endpoint. */
struct braid_fi_groups {
	struct hash_table by_address;
	struct group_ids ids;
	fi_addr_t last_address; /* explicit groups are numbered from one */
	size_t open_count; /* explicit groups, which the application must close */
	struct list implicit; /* the implicit groups */
};

int braid_fi_groups_open(struct braid_fi_ep *ep, struct braid_error *error)
{
	struct braid_fi_groups *groups = calloc(1, sizeof(*groups));

	braid_fi_assert_locked(ep->domain);
	ep->groups = groups;
	if (groups)
		list_init(&groups->implicit);
	if (!groups || !hash_init(&groups->by_address) || !group_ids_init(&groups->ids))
		return braid_fail(error, -FI_ENOMEM, "cannot set up collectives: out of memory");
	return msg_member_open(ep->endpoint, &ep->domain->switch_address, ep->config.timeout_ms,
			       error);
}

bool braid_fi_groups_joined(const struct braid_fi_groups *groups)
{
	return groups && groups->open_count;
}

void braid_fi_groups_free(struct braid_fi_groups *groups)
{
	if (!groups)
		return;
	group_ids_destroy(&groups->ids);
	hash_free(&groups->by_address);
	free(groups);
}

static void cancel_join_event(struct braid_fi_group *group)
{
	braid_fi_eq_cancel_join(group->ep->eq, group->event);
	group->event = NULL;
}

/* The message protocol calls this, during progress, when an explicit join has ended. */
static void joined(void *owner, struct coll_failure failure)
{
	struct braid_fi_group *group = owner;

	braid_fi_assert_locked(group->ep->domain);
	braid_fi_eq_complete_join(group->ep->eq, group->event, &group->fid.fid,
				  msg_status_from_coll(failure.status), &failure.host);
	group->event = NULL;
}

static void group_free(struct braid_fi_group *group)
{
	cancel_join_event(group);
	free(group->names);
	free(group);
}

static void leave(struct braid_fi_group *group)
{
	braid_fi_assert_locked(group->ep->domain);
	msg_leave(group->ep->endpoint, group->group);
	hash_remove(&group->ep->groups->by_address, &group->node);
	list_remove(&group->set_entry);
	list_remove(&group->ep_entry);
	group_free(group);
}

void braid_fi_set_leave_groups(struct braid_fi_av_set *set)
{
	list_for_each(struct braid_fi_group, group, &set->groups, set_entry)
		leave(group);
}

void braid_fi_groups_leave_implicit(struct braid_fi_groups *groups)
{
	if (!groups)
		return;
	list_for_each(struct braid_fi_group, group, &groups->implicit, ep_entry)
		leave(group);
}

static int group_close(struct fid *fid)
{
	struct braid_fi_group *group = container_of(fid, struct braid_fi_group, fid.fid);
	struct braid_fi_ep *ep = group->ep;

	braid_fi_lock(ep->domain);
	leave(group);
	ep->groups->open_count--;
	braid_fi_unlock(ep->domain);
	return 0;
}

static struct fi_ops group_fid_ops = CLOSE_ONLY(group_close);

/* Copies the set's members into the group, and finds this endpoint's rank among them. */
static int list_members(struct braid_fi_group *group, const struct braid_fi_av_set *set)
{
	const struct braid_address *own = msg_endpoint_address(group->ep->endpoint);
	uint32_t matches = 0;

	for (uint32_t rank = 0; rank < group->count; rank++) {
		const struct braid_address *name = braid_fi_av_address(set->av, set->members[rank]);

		if (!name)
			return -FI_EINVAL;
		group->members[rank] = set->members[rank];
		group->names[rank] = *name;
		if (same_address(name, own)) {
			group->rank = rank;
			matches++;
		}
	}
	if (matches == 1)
		return 0;
	braid_warn("cannot join a group: its set must hold this endpoint's own name, once");
	return -FI_EINVAL;
}

static int start_join(struct braid_fi_group *group, const struct braid_fi_av_set *set)
{
	bool implicit = group->fid.fi_addr & BRAID_SET_ADDRESS;
	struct coll_join join = { .members = group->count, .owner = group };
	struct braid_fi_ep *ep = group->ep;
	int err;

	group->names = calloc(group->count, sizeof(*group->names));
	if (!implicit) {
		group->event = braid_fi_eq_start_join(ep->eq);
		join.joined = joined;
	}
	if (!group->names || (!implicit && !group->event))
		return -FI_ENOMEM;
	err = list_members(group, set);
	if (err)
		return err;
	join.rank = group->rank;
	join.names = group->names;
	/* Adding implicit to the key keeps a set's implicit group apart from its explicit ones. */
	return group_ids_join(&ep->groups->ids, ep->endpoint, &join, ep->config.job_key + implicit,
			      set->comm_key, &group->group);
}

static int join(struct braid_fi_ep *ep, const struct braid_fi_av_set *set, fi_addr_t address,
		void *context, struct braid_fi_group **joining)
{
	struct braid_fi_group *group;
	int err;

	braid_fi_assert_locked(ep->domain);
	if (!ep->enabled)
		return -FI_EOPBADSTATE;
	if (!ep->eq && !(address & BRAID_SET_ADDRESS))
		return REFUSE(-FI_ENOEQ, "a join needs an event queue bound to the endpoint");
	if (set->av != ep->av || !set->count)
		return -FI_EINVAL;
	group = calloc(1, sizeof(*group) + set->count * sizeof(fi_addr_t));
	if (!group)
		return -FI_ENOMEM;
	group->fid = (struct fid_mc){ { FI_CLASS_MC, context, &group_fid_ops }, address };
	group->ep = ep;
	group->count = set->count;
	list_init(&group->set_entry);
	list_init(&group->ep_entry);
	err = start_join(group, set);
	if (err) {
		group_free(group);
		return err;
	}
	hash_insert(&ep->groups->by_address, &group->node, address);
	braid_log(BRAID_LOG_INFO, "joining a group as rank %u of %u", group->rank, group->count);
	*joining = group;
	return 0;
}

static int join_set(struct braid_fi_ep *ep, struct braid_fi_av_set *set,
		    struct braid_fi_group **group)
{
	int err = join(ep, set, set->address, NULL, group);

	if (err)
		return err;
	list_append(&set->groups, &(*group)->set_entry);
	list_append(&ep->groups->implicit, &(*group)->ep_entry);
	return 0;
}

int braid_fi_group_get(struct braid_fi_ep *ep, fi_addr_t address, struct braid_fi_group **group)
{
	braid_fi_assert_locked(ep->domain);
	hash_for_each_match(node, &ep->groups->by_address, address) {
		*group = container_of(node, struct braid_fi_group, node);
		return 0;
	}
	if (!ep->av)
		return -FI_EINVAL;
	list_for_each(struct braid_fi_av_set, set, &ep->av->sets, av_entry) {
		if (set->address == address)
			return join_set(ep, set, group);
	}
	return -FI_EINVAL;
}

int braid_fi_join(struct fid_ep *fid, const void *address, uint64_t flags, struct fid_mc **mc,
		  void *context)
{
	struct braid_fi_ep *ep = braid_fi_ep_of(fid);
	const struct fi_collective_addr *collective = address;
	struct braid_fi_group *group;
	int err;

	if (!(flags & FI_COLLECTIVE) || !ep->groups)
		return -FI_ENOSYS;
	if (flags & ~(FI_COLLECTIVE | FI_SEND | FI_RECV))
		return REFUSE_FLAGS(flags);
	if (!collective || !collective->set || !mc)
		return -FI_EINVAL;
	braid_fi_lock(ep->domain);
	err = join(ep, container_of(collective->set, struct braid_fi_av_set, fid),
		   ++ep->groups->last_address, context, &group);
	if (!err) {
		ep->groups->open_count++;
		*mc = &group->fid;
	}
	braid_fi_unlock(ep->domain);
	return err;
}
