// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Sets of addresses: ordered lists, in which a member's place is its rank. */
#include "provider/fabric/group.h"

static struct braid_fi_av_set *set_of(const struct fid_av_set *fid)
{
	return container_of(fid, struct braid_fi_av_set, fid);
}

static bool holds(const struct braid_fi_av_set *set, fi_addr_t address)
{
	return address / 64 < set->words && set->present[address / 64] >> address % 64 & 1;
}

static bool make_room(struct braid_fi_av_set *set, size_t count)
{
	size_t words = divide_up(set->av->room, 64);

	if (count > set->room) {
		size_t room = max_u64(count, 2 * set->room);
		fi_addr_t *members = reallocarray(set->members, room, sizeof(*members));

		if (!members)
			return false;
		set->members = members;
		set->room = room;
	}
	if (words > set->words) {
		uint64_t *present = reallocarray(set->present, words, sizeof(*present));

		if (!present)
			return false;
		memset(present + set->words, 0, (words - set->words) * sizeof(*present));
		set->present = present;
		set->words = words;
	}
	return true;
}

static int append(struct braid_fi_av_set *set, fi_addr_t address)
{
	if (!braid_fi_av_address(set->av, address) || holds(set, address))
		return -FI_EINVAL;
	if (set->count == COLL_MAX_MEMBERS)
		return -FI_ENOSPC;
	if (!make_room(set, set->count + 1))
		return -FI_ENOMEM;
	set->members[set->count++] = address;
	set->present[address / 64] |= 1ULL << address % 64;
	return 0;
}

/* Keeps the others in their order. */
static void drop_if(struct braid_fi_av_set *set, const struct braid_fi_av_set *other, bool held,
		    fi_addr_t address)
{
	size_t kept = 0;

	for (size_t i = 0; i < set->count; i++) {
		fi_addr_t member = set->members[i];

		if (other ? holds(other, member) == held : member == address)
			set->present[member / 64] &= ~(1ULL << member % 64);
		else
			set->members[kept++] = member;
	}
	set->count = kept;
}

enum combination {
	UNION,
	INTERSECTION,
	DIFFERENCE
};

static int combine(struct fid_av_set *fid, const struct fid_av_set *other_fid, enum combination how)
{
	struct braid_fi_av_set *set = set_of(fid);
	const struct braid_fi_av_set *other = other_fid ? set_of(other_fid) : NULL;
	int err = 0;

	if (!other || other->av != set->av)
		return -FI_EINVAL;
	braid_fi_lock(set->av->domain);
	if (how != UNION)
		drop_if(set, other, how == DIFFERENCE, FI_ADDR_NOTAVAIL);
	for (size_t i = 0; how == UNION && !err && i < other->count; i++)
		err = holds(set, other->members[i]) ? 0 : append(set, other->members[i]);
	braid_fi_unlock(set->av->domain);
	return err;
}

static int set_union(struct fid_av_set *fid, const struct fid_av_set *other)
{
	return combine(fid, other, UNION);
}

static int set_intersect(struct fid_av_set *fid, const struct fid_av_set *other)
{
	return combine(fid, other, INTERSECTION);
}

static int set_diff(struct fid_av_set *fid, const struct fid_av_set *other)
{
	return combine(fid, other, DIFFERENCE);
}

static int set_insert(struct fid_av_set *fid, fi_addr_t address)
{
	struct braid_fi_av_set *set = set_of(fid);
	int err;

	braid_fi_lock(set->av->domain);
	err = append(set, address);
	braid_fi_unlock(set->av->domain);
	return err;
}

static int set_remove(struct fid_av_set *fid, fi_addr_t address)
{
	struct braid_fi_av_set *set = set_of(fid);
	bool held;

	braid_fi_lock(set->av->domain);
	held = holds(set, address);
	drop_if(set, NULL, false, address);
	braid_fi_unlock(set->av->domain);
	return held ? 0 : -FI_EINVAL;
}

/* A join needs no group to start from, so it ignores this. */
static int set_addr(struct fid_av_set *fid, fi_addr_t *address)
{
	if (!address)
		return -FI_EINVAL;
	*address = FI_ADDR_NOTAVAIL;
	return 0;
}

static void set_free(struct braid_fi_av_set *set)
{
	free(set->present);
	free(set->members);
	free(set);
}

static int set_close(struct fid *fid)
{
	struct braid_fi_av_set *set = container_of(fid, struct braid_fi_av_set, fid.fid);

	braid_fi_lock(set->av->domain);
	set->av->users--;
	braid_fi_unlock(set->av->domain);
	set_free(set);
	return 0;
}

static struct fi_ops set_fid_ops = CLOSE_ONLY(set_close);

static struct fi_ops_av_set set_ops = {
	.size = sizeof(struct fi_ops_av_set),
	.set_union = set_union,
	.intersect = set_intersect,
	.diff = set_diff,
	.insert = set_insert,
	.remove = set_remove,
	.addr = set_addr,
};

static int fill(struct braid_fi_av_set *set, const struct fi_av_set_attr *attr)
{
	int err = 0;

	if (attr->flags & FI_UNIVERSE) {
		for (fi_addr_t address = 0; !err && address < set->av->room; address++)
			err = braid_fi_av_address(set->av, address) ? append(set, address) : 0;
		return err;
	}
	if (attr->start_addr == FI_ADDR_NOTAVAIL && attr->end_addr == FI_ADDR_NOTAVAIL)
		return 0;
	if (!attr->stride || attr->start_addr > attr->end_addr)
		return -FI_EINVAL;
	for (uint64_t i = 0; !err && i <= (attr->end_addr - attr->start_addr) / attr->stride; i++)
		err = append(set, attr->start_addr + i * attr->stride);
	return err;
}

int braid_fi_av_set_open(struct fid_av *fid, struct fi_av_set_attr *attr,
			 struct fid_av_set **opened, void *context)
{
	struct braid_fi_av *av = container_of(fid, struct braid_fi_av, fid);
	struct braid_fi_av_set *set;
	int err;

	if (!attr || !opened)
		return -FI_EINVAL;
	set = calloc(1, sizeof(*set));
	if (!set)
		return -FI_ENOMEM;
	set->fid = (struct fid_av_set){ { FI_CLASS_AV_SET, context, &set_fid_ops }, &set_ops };
	set->av = av;
	braid_fi_lock(av->domain);
	err = braid_fi_job_key(attr->comm_key, attr->comm_key_size, &set->key) ?: fill(set, attr);
	av->users += !err;
	braid_fi_unlock(av->domain);
	if (err)
		set_free(set);
	else
		*opened = &set->fid;
	return err;
}
