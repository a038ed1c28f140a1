// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Address vectors: plain tables of names. All else about a peer belongs to the endpoints. */
#include <stdio.h>

#include "lib/inet.h"
#include "provider/fabric/objects.h"

#define FIRST_ROOM 64
#define MAX_ROOM (1ULL << 31)
#define CHAIN_END UINT32_MAX

static_assert(MSG_NO_SOURCE == FI_ADDR_NOTAVAIL, "completions pass it on");

static struct braid_fi_av *av_of(struct fid_av *fid)
{
	return container_of(fid, struct braid_fi_av, fid);
}

int braid_fi_give_name(const struct braid_address *address, void *name, size_t *size)
{
	struct braid_address whole = *address;
	size_t room;

	if (!size || (*size && !name))
		return -FI_EINVAL;
	room = *size;
	whole.reserved = MSG_VERSION;
	if (name)
		memcpy(name, &whole, min_u64(room, sizeof(whole)));
	*size = sizeof(whole);
	return room < sizeof(whole) ? -FI_ETOOSMALL : 0;
}

static int refuse_version(const struct braid_address *name, const char *protocol, int its, int ours)
{
	struct braid_host host = address_host(name);
	char text[BRAID_HOST_TEXT];

	braid_warn("cannot talk to %s: it speaks version %d of the %s protocol, and this end "
		   "version %d (run the same release of Braid on both)",
		   braid_format_host(&host, text), its, protocol, ours);
	return -FI_EINVAL;
}

static int check_name(const struct braid_fi_domain *domain, const struct braid_address *name)
{
	if (!name->qp || !name->port || !name->reserved) {
		braid_warn("cannot insert an address: it is not the name of a Braid endpoint "
			   "(pass what fi_getname gave, from the same provider)");
		return -FI_EINVAL;
	}
	if (name->reserved != MSG_VERSION)
		return refuse_version(name, "message", name->reserved, MSG_VERSION);
	if (domain->wire_version && name->wire_version != domain->wire_version)
		return refuse_version(name, "wire", name->wire_version, domain->wire_version);
	return 0;
}

static uint32_t *bucket_of(const struct braid_fi_av *av, const struct braid_address *address)
{
	return &av->buckets[address_hash(address, (uintptr_t)av) & (av->room - 1)];
}

static void chain(struct braid_fi_av *av, uint32_t index)
{
	uint32_t *bucket = bucket_of(av, &av->addresses[index]);

	av->chains[index] = *bucket;
	*bucket = index;
}

static void unchain(struct braid_fi_av *av, uint32_t index)
{
	uint32_t *link = bucket_of(av, &av->addresses[index]);

	while (*link != index)
		link = &av->chains[*link];
	*link = av->chains[index];
}

fi_addr_t braid_fi_av_find(const void *directory, const struct braid_address *address)
{
	const struct braid_fi_av *av = directory;
	uint32_t index = av->room ? *bucket_of(av, address) : CHAIN_END;

	for (; index != CHAIN_END; index = av->chains[index]) {
		if (same_address(&av->addresses[index], address))
			return index;
	}
	return FI_ADDR_NOTAVAIL;
}

/* Only once it is full. The three tables share one allocation. */
static bool grow(struct braid_fi_av *av)
{
	size_t used = av->room, room = used ? used * 2 : FIRST_ROOM;
	struct braid_address *addresses;

	if (room > MAX_ROOM)
		return false;
	addresses = reallocarray(av->addresses, room, sizeof(*addresses) + 2 * sizeof(uint32_t));
	if (!addresses)
		return false;
	av->addresses = addresses;
	av->buckets = (uint32_t *)(addresses + room);
	av->chains = av->buckets + room;
	av->room = room;
	memset(addresses + used, 0, (room - used) * sizeof(*addresses));
	for (size_t i = 0; i < room; i++)
		av->buckets[i] = CHAIN_END;
	for (size_t i = 0; i < used; i++)
		chain(av, i);
	return true;
}

static int insert_one(struct braid_fi_av *av, const void *name, fi_addr_t *index)
{
	struct braid_address address;
	int err;

	memcpy(&address, name, sizeof(address));
	err = check_name(av->domain, &address);
	if (err)
		return err;
	while (braid_fi_av_address(av, av->first_unused))
		av->first_unused++;
	if (av->first_unused == av->room && !grow(av))
		return -FI_ENOMEM;
	address.reserved = 0;
	*index = av->first_unused++;
	av->addresses[*index] = address;
	chain(av, *index);
	return 0;
}

static int av_insert(struct fid_av *fid, const void *names, size_t count, fi_addr_t *indices,
		     uint64_t flags, void *context)
{
	struct braid_fi_av *av = av_of(fid);
	int *errors = flags & FI_SYNC_ERR ? context : NULL;
	int inserted = 0;

	if (flags & ~(FI_MORE | FI_SYNC_ERR))
		return -FI_EBADFLAGS;
	if ((count && !names) || count > INT32_MAX)
		return -FI_EINVAL;
	braid_fi_lock(av->domain);
	for (size_t i = 0; i < count; i++) {
		fi_addr_t index = FI_ADDR_NOTAVAIL;
		int err = insert_one(av, names + i * sizeof(struct braid_address), &index);

		inserted += !err;
		if (indices)
			indices[i] = index;
		if (errors)
			errors[i] = -err;
	}
	braid_fi_unlock(av->domain);
	return inserted;
}

static int av_remove(struct fid_av *fid, fi_addr_t *indices, size_t count, uint64_t flags)
{
	struct braid_fi_av *av = av_of(fid);
	int err = 0;

	if (flags)
		return -FI_EBADFLAGS;
	if (count && !indices)
		return -FI_EINVAL;
	braid_fi_lock(av->domain);
	for (size_t i = 0; i < count; i++) {
		if (braid_fi_av_address(av, indices[i])) {
			unchain(av, indices[i]);
			av->addresses[indices[i]].qp = 0;
			av->first_unused = min_u64(av->first_unused, indices[i]);
		} else {
			err = -FI_EINVAL;
		}
	}
	braid_fi_unlock(av->domain);
	return err;
}

static int av_lookup(struct fid_av *fid, fi_addr_t index, void *name, size_t *size)
{
	struct braid_fi_av *av = av_of(fid);
	const struct braid_address *address;
	int err;

	braid_fi_lock(av->domain);
	address = braid_fi_av_address(av, index);
	err = address ? braid_fi_give_name(address, name, size) : -FI_EINVAL;
	braid_fi_unlock(av->domain);
	/* Here a short buffer is no error: the size tells of it. */
	return err == -FI_ETOOSMALL ? 0 : err;
}

/* Leaves out the nonce, which would let a reader of logs send to the endpoint. */
static const char *av_straddr(struct fid_av *fid, const void *name, char *text, size_t *size)
{
	struct braid_address address;
	struct braid_host host;
	char host_text[BRAID_HOST_TEXT];

	if (!name || !size)
		return NULL;
	memcpy(&address, name, sizeof(address));
	host = address_host(&address);
	*size = 1 + snprintf(text, text ? *size : 0, "braid://%s/%u",
			     braid_format_host(&host, host_text), le16toh(address.qp));
	return text;
}

static int av_close(struct fid *fid)
{
	struct braid_fi_av *av = container_of(fid, struct braid_fi_av, fid.fid);
	int err = braid_fi_domain_release(av->domain, &av->users);

	if (err)
		return err;
	free(av->addresses);
	free(av);
	return 0;
}

static struct fi_ops av_fid_ops = CLOSE_ONLY(av_close);

static struct fi_ops_av av_ops = {
	.size = sizeof(struct fi_ops_av),
	.insert = av_insert,
	.insertsvc = UNSUPPORTED,
	.insertsym = UNSUPPORTED,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
	.av_set = braid_fi_av_set_open,
};

int braid_fi_av_open(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **opened,
		     void *context)
{
	struct braid_fi_av *av;

	if (!attr || !opened || attr->type > FI_AV_TABLE)
		return -FI_EINVAL;
	if (attr->name || attr->rx_ctx_bits || (attr->flags & ~FI_SYMMETRIC))
		return -FI_ENOSYS;
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->fid.fid = (struct fid){ FI_CLASS_AV, context, &av_fid_ops };
	av->fid.ops = &av_ops;
	av->domain = container_of(fid, struct braid_fi_domain, fid);
	braid_fi_domain_hold(av->domain);
	*opened = &av->fid;
	return 0;
}
