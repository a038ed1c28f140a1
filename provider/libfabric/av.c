// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Address vectors. An AV is only a table of addresses, indexed by fi_addr_t and hashed for the
 * reverse lookup. Each endpoint keeps its own state about a peer, from their first message on.
 */
#include <stdio.h>

#include "util/inet.h"
#include "provider/libfabric/objects.h"

#define MIN_CAPACITY 64
#define MAX_CAPACITY (1ULL << 31)
#define NO_ENTRY UINT32_MAX

static_assert(MSG_NO_SOURCE == FI_ADDR_NOTAVAIL, "a completion's source is an fi_addr_t");

static struct braid_fi_av *av_of(struct fid_av *fid)
{
	return container_of(fid, struct braid_fi_av, fid);
}

int braid_fi_copy_name(const struct braid_address *address, void *name, size_t *size)
{
	size_t buffer_size;

	if (!size || (*size && !name))
		return -FI_EINVAL;
	buffer_size = *size;
	if (name)
		memcpy(name, address, min_u64(buffer_size, sizeof(*address)));
	*size = sizeof(*address);
	return buffer_size < sizeof(*address) ? -FI_ETOOSMALL : 0;
}

static int check_name(const struct braid_address *name)
{
	struct braid_sockaddr host = address_sockaddr(name);
	char text[BRAID_SOCKADDR_TEXT];

	if (!name->qp || !name->port || !name->version) {
		braid_warn("cannot insert an address: it is not the name of a Braid endpoint "
			   "(pass what fi_getname gave, from the same provider)");
		return -FI_EINVAL;
	}
	if (name->version != BRAID_WIRE_VERSION) {
		braid_warn("cannot talk to %s: it speaks version %d of the wire protocol, and this "
			   "end version %d (run the same release of Braid on both)",
			   braid_format_sockaddr(&host, text), name->version, BRAID_WIRE_VERSION);
		return -FI_EINVAL;
	}
	return 0;
}

static uint64_t hash_of(const struct braid_fi_av *av, const struct braid_address *address)
{
	return address_hash(address, (uintptr_t)av);
}

static void hash_entry(struct braid_fi_av *av, struct braid_fi_av_entry *entry)
{
	hash_insert(&av->by_address, &entry->node, hash_of(av, &entry->address));
}

/* An address may be inserted twice. Taking its highest index keeps the answer stable. */
fi_addr_t braid_fi_av_find(const void *table, const struct braid_address *address)
{
	const struct braid_fi_av *av = table;
	const struct braid_fi_av_entry *found = NULL;
	uint64_t hash = hash_of(av, address);

	braid_fi_assert_locked(av->domain);
	hash_for_each_match(node, &av->by_address, hash) {
		const struct braid_fi_av_entry *entry = container_of(node, struct braid_fi_av_entry,
								     node);

		if (same_address(&entry->address, address) && (!found || entry > found))
			found = entry;
	}
	return found ? (fi_addr_t)(found - av->entries) : FI_ADDR_NOTAVAIL;
}

/*
 * Enlarges a table whose entries are all in use. The entries move, so they are hashed again.
 * Growing by half, rather than doubling, keeps an address under 100 bytes with its hash buckets.
 */
static bool grow(struct braid_fi_av *av)
{
	size_t capacity = max_u64(av->capacity + av->capacity / 2, MIN_CAPACITY);
	struct braid_fi_av_entry *entries;
	struct hash_table by_address;

	if (capacity > MAX_CAPACITY || !hash_init(&by_address))
		return false;
	entries = reallocarray(av->entries, capacity, sizeof(*entries));
	if (!entries) {
		hash_free(&by_address);
		return false;
	}
	hash_free(&av->by_address);
	av->by_address = by_address;
	av->entries = entries;
	av->capacity = capacity;
	for (size_t i = 0; i < av->end; i++)
		hash_entry(av, &entries[i]);
	return true;
}

/*
 * FI_AV_TABLE hands out the lowest free index. The free entries form a skew heap, which finds that
 * index in logarithmic time. This merges two heaps, given their roots, and returns the new root.
 */
static uint32_t merge_heaps(const struct braid_fi_av *av, uint32_t first, uint32_t second)
{
	uint32_t root, *slot = &root;

	while (first != NO_ENTRY && second != NO_ENTRY) {
		uint32_t lower = min_u64(first, second), *children = av->entries[lower].children;

		second = max_u64(first, second);
		first = children[1];
		children[1] = children[0];
		*slot = lower;
		slot = &children[0];
	}
	*slot = min_u64(first, second);
	return root;
}

static int alloc_index(struct braid_fi_av *av, fi_addr_t *index)
{
	if (av->free_root != NO_ENTRY) {
		const uint32_t *children = av->entries[av->free_root].children;

		*index = av->free_root;
		av->free_root = merge_heaps(av, children[0], children[1]);
		return 0;
	}
	if (av->end == av->capacity && !grow(av))
		return -FI_ENOMEM;
	*index = av->end++;
	return 0;
}

static int insert_one(struct braid_fi_av *av, const void *name, fi_addr_t *index)
{
	struct braid_address address;
	int err;

	braid_fi_assert_locked(av->domain);
	memcpy(&address, name, sizeof(address));
	err = check_name(&address) ?: alloc_index(av, index);
	if (err)
		return err;
	av->entries[*index].address = address;
	hash_entry(av, &av->entries[*index]);
	return 0;
}

static int remove_one(struct braid_fi_av *av, fi_addr_t index)
{
	struct braid_address address;

	if (!braid_fi_av_address(av, index))
		return REFUSE(-FI_EINVAL, "address %" PRIu64 " is not in the address vector",
			      index);
	address = av->entries[index].address;
	hash_remove(&av->by_address, &av->entries[index].node);
	av->entries[index] = (struct braid_fi_av_entry){ .children = { NO_ENTRY, NO_ENTRY } };
	av->free_root = merge_heaps(av, av->free_root, index);
	msg_worker_address_removed(av->domain->worker, av, &address);
	return 0;
}

static int av_insert(struct fid_av *fid, const void *names, size_t count, fi_addr_t *indices,
		     uint64_t flags, void *context)
{
	struct braid_fi_av *av = av_of(fid);
	int *errors = flags & FI_SYNC_ERR ? context : NULL;
	int inserted = 0;

	if (flags & ~(FI_MORE | FI_SYNC_ERR))
		return REFUSE_FLAGS(flags);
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
		return REFUSE_FLAGS(flags);
	if (count && !indices)
		return -FI_EINVAL;
	braid_fi_lock(av->domain);
	for (size_t i = 0; i < count; i++)
		err = remove_one(av, indices[i]) ?: err;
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
	err = address ? braid_fi_copy_name(address, name, size) : -FI_EINVAL;
	braid_fi_unlock(av->domain);
	/* For fi_av_lookup() a short buffer is not an error. *size shows that the name was cut. */
	return err == -FI_ETOOSMALL ? 0 : err;
}

/* The text omits the address's nonce, with which a reader of logs could send to the endpoint. */
static const char *av_straddr(struct fid_av *fid, const void *name, char *text, size_t *size)
{
	struct braid_address address;
	struct braid_sockaddr host;
	char host_text[BRAID_SOCKADDR_TEXT];

	if (!name || !size)
		return NULL;
	memcpy(&address, name, sizeof(address));
	host = address_sockaddr(&address);
	*size = 1 + snprintf(text, text ? *size : 0, "braid://%s/%u",
			     braid_format_sockaddr(&host, host_text), le16toh(address.qp));
	return text;
}

static int av_close(struct fid *fid)
{
	struct braid_fi_av *av = container_of(fid, struct braid_fi_av, fid.fid);
	int err = braid_fi_domain_put(av->domain, &av->users);

	if (err)
		return err;
	hash_free(&av->by_address);
	free(av->entries);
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
		return REFUSE(
			-FI_ENOSYS,
			"named AVs, rx_ctx_bits and flags but FI_SYMMETRIC are not supported");
	av = calloc(1, sizeof(*av));
	if (!av || !hash_init(&av->by_address)) {
		free(av);
		return -FI_ENOMEM;
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->fid.fid = (struct fid){ FI_CLASS_AV, context, &av_fid_ops };
	av->fid.ops = &av_ops;
	av->free_root = NO_ENTRY;
	av->domain = container_of(fid, struct braid_fi_domain, fid);
	list_init(&av->sets);
	braid_fi_domain_get(av->domain);
	*opened = &av->fid;
	return 0;
}
