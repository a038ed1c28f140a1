// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Address vectors. An AV is only a table of addresses, indexed by fi_addr_t and hashed for the
 * reverse lookup. Each endpoint keeps its own state about a peer, from their first message on.
 */
#include <ctype.h>
#include <netdb.h>
#include <stdio.h>

#include "util/inet.h"
#include "provider/libfabric/name.h"

#define MIN_CAPACITY 64
#define MAX_CAPACITY (1ULL << 31)
#define MAX_RX_CTX_BITS 32
#define NO_ENTRY UINT32_MAX

static_assert(MSG_NO_SOURCE == FI_ADDR_NOTAVAIL, "a completion's source is an fi_addr_t");

static struct braid_fi_av *av_of(struct fid_av *fid)
{
	return container_of(fid, struct braid_fi_av, fid);
}

/* All that one entry stands for has the same hash: see stands_for(). */
static uint64_t hash_of(const struct braid_fi_av *av, const struct braid_address *address)
{
	struct braid_address shared = unresolved_address(address);

	if (!address_is_well_known(address))
		shared.port = 0;
	shared.nonce &= htole64(~BRAID_CONTEXT_NONCE_MASK);
	return address_hash(&shared, (uintptr_t)av);
}

/*
 * A well-known name stands for whichever endpoint has it now. A scalable endpoint's stands for all its
 * contexts, of which those that transmit may be on other UDP ports.
 */
static bool stands_for(const struct braid_address *entry, const struct braid_address *sender)
{
	if (address_is_resolved(entry))
		return same_address(entry, sender);
	if (memcmp(entry->ip, sender->ip, sizeof(entry->ip)) != 0)
		return false;
	if (address_is_well_known(entry))
		return address_is_well_known(sender) && entry->port == sender->port;
	return le64toh(entry->nonce) == (le64toh(sender->nonce) & ~BRAID_CONTEXT_NONCE_MASK);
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

	hash_for_each_match(node, &av->by_address, hash) {
		const struct braid_fi_av_entry *entry = container_of(node, struct braid_fi_av_entry,
								     node);

		if (stands_for(&entry->address, address) && (!found || entry > found))
			found = entry;
	}
	return found ? (fi_addr_t)(found - av->entries) : FI_ADDR_NOTAVAIL;
}

const struct braid_process *braid_fi_av_find_process(const void *table,
						     const struct braid_address *address)
{
	const struct braid_fi_av *av = table;
	fi_addr_t index = braid_fi_av_find(av, address);

	return index != FI_ADDR_NOTAVAIL && av->entries[index].process.pid ?
		       &av->entries[index].process :
		       NULL;
}

const struct braid_address *braid_fi_av_context(const struct braid_fi_av *av, fi_addr_t index,
						struct braid_address *context)
{
	uint64_t number = av->rx_ctx_bits ? index >> (64 - av->rx_ctx_bits) : 0;
	const struct braid_address *name = braid_fi_av_address(av, index & UINT64_MAX >>
										   av->rx_ctx_bits);

	if (!name || !number)
		return name;
	if (address_is_resolved(name) || number >= BRAID_MAX_CONTEXTS)
		return NULL;
	*context = *name;
	context->nonce = htole64(le64toh(name->nonce) + number);
	return context;
}

/*
 * Enlarges a table whose entries are all in use. The entries move, so they are hashed again.
 * Growing by an eighth, rather than doubling, keeps an address under 100 bytes with its hash buckets.
 */
static bool grow(struct braid_fi_av *av)
{
	size_t capacity = max_u64(av->capacity + av->capacity / 8, MIN_CAPACITY);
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

/* The state of one call that inserts addresses. */
struct insertion {
	struct braid_fi_av *av;
	fi_addr_t *indices; /* or NULL */
	int *errors; /* or NULL */
	size_t next;
	int inserted;
};

static int start_insertion(struct insertion *insertion, struct fid_av *fid, size_t count,
			   fi_addr_t *indices, uint64_t flags, void *context)
{
	*insertion = (struct insertion){ .av = av_of(fid),
					 .indices = indices,
					 .errors = flags & FI_SYNC_ERR ? context : NULL };
	if (flags & ~(FI_MORE | FI_SYNC_ERR))
		return REFUSE_FLAGS(flags);
	return count > INT32_MAX ? -FI_EINVAL : 0;
}

/* name is NULL if it was bad. */
static void insert_next(struct insertion *insertion, const struct braid_name *name)
{
	struct braid_fi_av *av = insertion->av;
	fi_addr_t index = FI_ADDR_NOTAVAIL;
	int err = name ? braid_fi_check_peer(&name->address) ?: alloc_index(av, &index) :
			 -FI_EINVAL;

	braid_fi_assert_locked(av->domain);
	if (!err) {
		av->entries[index].address = name->address;
		av->entries[index].process = name->process;
		hash_entry(av, &av->entries[index]);
		insertion->inserted++;
	}
	if (insertion->indices)
		insertion->indices[insertion->next] = index;
	if (insertion->errors)
		insertion->errors[insertion->next] = -err;
	insertion->next++;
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
	for (uint32_t i = 0; i < av->domain->workers.count; i++)
		msg_worker_address_removed(av->domain->workers.all[i]->base.worker, av, &address);
	return 0;
}

static int av_insert(struct fid_av *fid, const void *names, size_t count, fi_addr_t *indices,
		     uint64_t flags, void *context)
{
	struct insertion insertion;
	int err = start_insertion(&insertion, fid, count, indices, flags, context);
	struct braid_fi_domain *domain = insertion.av->domain;

	if (err || (count && !names))
		return err ?: -FI_EINVAL;
	braid_fi_lock(domain);
	for (size_t i = 0; i < count; i++) {
		size_t size = braid_fi_name_size(domain->addr_format, names);
		struct braid_name name = {};

		if (!braid_fi_is_sockaddr(domain->addr_format))
			memcpy(&name, names, size);
		if (braid_fi_name_parse(domain->addr_format, names, size, &name.address))
			insert_next(&insertion, &name);
		else
			insert_next(&insertion,
				    REFUSE(NULL, "a name is not in the domain's format"));
		names += size;
	}
	braid_fi_unlock(domain);
	return insertion.inserted;
}

/* Resolves the node that is so many after the first: the next IP address, or host10 after host09. */
static bool resolve_nth(const char *first, size_t offset, const char *service, int family,
			struct braid_sockaddr *host)
{
	size_t stem = strlen(first);
	char name[NI_MAXHOST];

	if (offset && !braid_parse_sockaddr(first, host, &(struct braid_error){})) {
		if (braid_fi_resolve(first, service, family, FI_NUMERICHOST, host))
			return false;
		for (size_t i = sizeof(host->ip.bytes); offset && i--; offset >>= 8) {
			offset += host->ip.bytes[i];
			host->ip.bytes[i] = (uint8_t)offset;
		}
		return true;
	}
	if (!offset)
		return !braid_fi_resolve(first, service, family, 0, host);
	while (stem && isdigit((unsigned char)first[stem - 1]))
		stem--;
	if (!first[stem])
		return REFUSE(false, "node %s has no number to count up from", first);
	snprintf(name, sizeof(name), "%.*s%0*llu", (int)stem, first, (int)strlen(first + stem),
		 strtoull(first + stem, NULL, 10) + offset);
	return !braid_fi_resolve(name, service, family, 0, host);
}

static int av_insertsym(struct fid_av *fid, const char *node, size_t node_count,
			const char *service, size_t service_count, fi_addr_t *indices,
			uint64_t flags, void *context)
{
	struct braid_fi_domain *domain = av_of(fid)->domain;
	int family = braid_is_ipv4(&domain->workers.device->ip) ? AF_INET : AF_INET6;
	struct insertion insertion;
	int err;

	if (!node || !service || node_count > INT32_MAX || service_count > UINT16_MAX)
		return -FI_EINVAL;
	err = start_insertion(&insertion, fid, node_count * service_count, indices, flags, context);
	for (size_t i = 0; i < node_count && !err; i++) {
		struct braid_sockaddr host = {};
		bool resolved = resolve_nth(node, i, service, family, &host);

		braid_fi_lock(domain);
		for (size_t port = host.port; port < host.port + service_count; port++) {
			const struct braid_sockaddr nic = { host.ip, (uint16_t)port };
			const struct braid_name name = { .address = braid_fi_well_known_address(
								 &nic) };

			insert_next(&insertion, resolved && port <= UINT16_MAX ? &name : NULL);
		}
		braid_fi_unlock(domain);
	}
	return err ?: insertion.inserted;
}

static int av_insertsvc(struct fid_av *fid, const char *node, const char *service, fi_addr_t *index,
			uint64_t flags, void *context)
{
	return av_insertsym(fid, node, 1, service, 1, index, flags, context);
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
	err = address ? braid_fi_name_copy(av->domain->addr_format, address,
					   &av->entries[index].process, name, size) :
			-FI_EINVAL;
	braid_fi_unlock(av->domain);
	/* For fi_av_lookup() a short buffer is not an error. *size shows that the name was cut. */
	return err == -FI_ETOOSMALL ? 0 : err;
}

/* The text omits the address's nonce, with which a reader of logs could send to the endpoint. */
static const char *av_straddr(struct fid_av *fid, const void *name, char *text, size_t *size)
{
	uint32_t format = av_of(fid)->domain->addr_format;
	struct braid_address address;
	struct braid_sockaddr host;
	char host_text[BRAID_SOCKADDR_TEXT], qp_text[8] = "";

	if (!name || !size ||
	    !braid_fi_name_parse(format, name, braid_fi_name_size(format, name), &address))
		return NULL;
	host = address_sockaddr(&address);
	if (address_is_resolved(&address))
		snprintf(qp_text, sizeof(qp_text), "/%u", le16toh(address.qp));
	/* Programs such as Mercury parse the text of a socket address, which fi_getinfo(3) fixes. */
	*size = 1 + snprintf(text, text ? *size : 0, "%s://%s%s",
			     !braid_fi_is_sockaddr(format) ? BRAID_NAME :
			     braid_is_ipv4(&host.ip)	   ? "fi_sockaddr_in" :
							     "fi_sockaddr_in6",
			     braid_format_sockaddr(&host, host_text), qp_text);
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
	.insertsvc = av_insertsvc,
	.insertsym = av_insertsym,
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
	if (attr->name || (attr->flags & ~FI_SYMMETRIC))
		return REFUSE(-FI_ENOSYS, "named AVs and flags but FI_SYMMETRIC are not supported");
	if (attr->rx_ctx_bits < 0 || attr->rx_ctx_bits > MAX_RX_CTX_BITS)
		return REFUSE(-FI_EINVAL, "rx_ctx_bits is not from 0 to %d", MAX_RX_CTX_BITS);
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
	av->rx_ctx_bits = attr->rx_ctx_bits;
	av->domain = container_of(fid, struct braid_fi_domain, fid);
	list_init(&av->sets);
	braid_fi_domain_get(av->domain);
	*opened = &av->fid;
	return 0;
}
