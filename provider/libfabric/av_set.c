// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * AV sets (fi_av_set(3)). A set is an ordered list of addresses, and a member's position is its
 * rank. A bitmap beside the list answers membership tests.
 */
#include "provider/libfabric/group.h"

static struct braid_fi_av_set *set_of(const struct fid_av_set *fid)
{
	return container_of(fid, struct braid_fi_av_set, fid);
}

static bool contains(const struct braid_fi_av_set *set, fi_addr_t address)
{
	return address / 64 < set->words && set->present[address / 64] >> address % 64 & 1;
}

static bool reserve(struct braid_fi_av_set *set, size_t count)
{
	size_t words = divide_up(set->av->capacity, 64);

	if (count > set->capacity) {
		size_t capacity = max_u64(count, 2 * set->capacity);
		fi_addr_t *members = reallocarray(set->members, capacity, sizeof(*members));

		if (!members)
			return false;
		set->members = members;
		set->capacity = capacity;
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
	if (!braid_fi_av_address(set->av, address) || contains(set, address))
		return -FI_EINVAL;
	if (set->count == COLL_MAX_MEMBERS)
		return -FI_ENOSPC;
	if (!reserve(set, set->count + 1))
		return -FI_ENOMEM;
	braid_fi_set_leave_groups(set);
	set->members[set->count++] = address;
	set->present[address / 64] |= 1ULL << address % 64;
	return 0;
}

/*
 * With another set, removes the members whose presence in that set equals in_other. Without one,
 * removes the given address. The remaining members keep their order.
 */
static void remove_members(struct braid_fi_av_set *set, const struct braid_fi_av_set *other,
			   bool in_other, fi_addr_t address)
{
	size_t kept = 0;

	braid_fi_assert_locked(set->av->domain);
	for (size_t i = 0; i < set->count; i++) {
		fi_addr_t member = set->members[i];

		if (other ? contains(other, member) == in_other : member == address)
			set->present[member / 64] &= ~(1ULL << member % 64);
		else
			set->members[kept++] = member;
	}
	if (kept < set->count)
		braid_fi_set_leave_groups(set);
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
		remove_members(set, other, how == DIFFERENCE, FI_ADDR_NOTAVAIL);
	for (size_t i = 0; how == UNION && !err && i < other->count; i++)
		err = contains(set, other->members[i]) ? 0 : append(set, other->members[i]);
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
	bool is_member;

	braid_fi_lock(set->av->domain);
	is_member = contains(set, address);
	remove_members(set, NULL, false, address);
	braid_fi_unlock(set->av->domain);
	return is_member ? 0 : -FI_EINVAL;
}

static int set_addr(struct fid_av_set *fid, fi_addr_t *address)
{
	if (!address)
		return -FI_EINVAL;
	*address = set_of(fid)->address;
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
	braid_fi_set_leave_groups(set);
	list_remove(&set->av_entry);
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

/* Adds the initial members: the whole AV, none, or a strided range. */
static int fill(struct braid_fi_av_set *set, const struct fi_av_set_attr *attr)
{
	int err = 0;

	if (attr->flags & FI_UNIVERSE) {
		for (fi_addr_t address = 0; !err && address < set->av->end; address++)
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
	list_init(&set->groups);
	braid_fi_lock(av->domain);
	err = job_key_digest(attr->comm_key, attr->comm_key_size, &set->comm_key);
	if (!err)
		err = fill(set, attr);
	if (!err) {
		set->address = BRAID_SET_ADDRESS | ++av->sets_opened;
		list_append(&av->sets, &set->av_entry);
		av->users++;
	}
	braid_fi_unlock(av->domain);
	if (err)
		set_free(set);
	else
		*opened = &set->fid;
	return err;
}
