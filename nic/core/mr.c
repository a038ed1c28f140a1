// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/core/mr.h"

#include <stdlib.h>

#include "nic/core/dma.h"

#define FIRST_TABLE_SIZE 64

/* A write of up to this size fits one frame on any path, and is stored in ascending order. */
#define MAX_ORDERED_WRITE 512

/* The entries move when their table grows, so a chosen key has an allocation of its own. */
struct chosen_key {
	struct hash_node node;
	uint64_t value;
	uint32_t index;
};

struct mr {
	uint64_t key; /* zero if the entry is free */
	struct chosen_key *chosen; /* or NULL */
	uint64_t start;
	uint64_t iova;
	uint64_t length;
	uint64_t page_table;
	uint32_t pd;
	uint32_t access;
	uint32_t verbs_key;
	uint32_t next_free;
	bool on_demand;
};

static void push_free(struct mr_table *mrs, uint32_t index)
{
	mrs->entries[index] = (struct mr){ .next_free = mrs->first_free };
	mrs->first_free = index;
}

static bool grow(struct mr_table *mrs)
{
	uint32_t size = mrs->size ? 2 * mrs->size : FIRST_TABLE_SIZE;
	struct mr *entries;

	if (size > BRAID_MAX_MRS)
		return false;
	entries = realloc(mrs->entries, size * sizeof(*entries));
	if (!entries)
		return false;
	mrs->entries = entries;
	entries[0] = (struct mr){ 0 };
	for (uint32_t index = size - 1; index && index >= mrs->size; index--)
		push_free(mrs, index);
	mrs->size = size;
	return true;
}

bool mr_table_init(struct mr_table *mrs, const struct braid_nic_config *config)
{
	mrs->config = config;
	mrs->hash_seed = config->random(config->host);
	return hash_init(&mrs->chosen_keys);
}

void mr_table_destroy(struct mr_table *mrs)
{
	hash_free(&mrs->chosen_keys);
}

static const struct mr *find(const struct mr_table *mrs, uint64_t key)
{
	uint64_t index = key & BRAID_KEY_INDEX_MASK;

	if (!index || index >= mrs->size || mrs->entries[index].key != key)
		return NULL;
	return &mrs->entries[index];
}

uint64_t mr_table_resolve_verbs_key(const struct mr_table *mrs, uint64_t verbs_key)
{
	uint64_t index = verbs_key & BRAID_VERBS_KEY_INDEX_MASK;

	if (index >= mrs->size || mrs->entries[index].verbs_key != verbs_key)
		return 0;
	return mrs->entries[index].key;
}

/* The user chooses the keys, so the hash has a secret seed to prevent hash flooding. */
static uint64_t hash_chosen_key(const struct mr_table *mrs, uint32_t pd, uint64_t value)
{
	return mix64(mix64(mrs->hash_seed ^ pd) ^ value);
}

uint64_t mr_table_resolve_chosen_key(const struct mr_table *mrs, uint32_t pd, uint64_t key)
{
	uint64_t hash = hash_chosen_key(mrs, pd, key);

	hash_for_each_match(node, &mrs->chosen_keys, hash) {
		const struct chosen_key *chosen = container_of(node, struct chosen_key, node);

		if (chosen->value == key && mrs->entries[chosen->index].pd == pd)
			return mrs->entries[chosen->index].key;
	}
	return key;
}

static bool key_is_in_use(const struct mr_table *mrs, uint32_t pd, uint64_t key)
{
	const struct mr *mr = find(mrs, mr_table_resolve_chosen_key(mrs, pd, key));

	return mr && mr->pd == pd;
}

static bool is_valid(const struct mr_table *mrs, const struct braid_reg_mr *command,
		     const struct mr *mr)
{
	uint32_t flags = le32toh(command->flags);

	if (flags & ~BRAID_MR_FLAGS || command->reserved ||
	    (command->iova && !(flags & BRAID_MR_IOVA)) ||
	    (command->chosen_key && !(flags & BRAID_MR_CHOSEN_KEY)))
		return false;
	if (mr->on_demand ? !mrs->config->is_mapped : mr->length > BRAID_MAX_MR_SIZE)
		return false;
	return !(mr->access & ~BRAID_ACCESS_ALL) && range_fits(mr->start, mr->length, UINT64_MAX) &&
	       range_fits(mr->iova, mr->length, UINT64_MAX) && !(mr->page_table % sizeof(__le64)) &&
	       (!mr->page_table || mrs->config->map);
}

static enum braid_status add_chosen_key(struct mr_table *mrs, struct mr *mr, uint64_t value)
{
	if (key_is_in_use(mrs, mr->pd, value))
		return BRAID_STATUS_KEY_IN_USE;
	mr->chosen = malloc(sizeof(*mr->chosen));
	if (!mr->chosen)
		return BRAID_STATUS_NO_RESOURCES;
	*mr->chosen = (struct chosen_key){ .value = value, .index = mrs->first_free };
	hash_insert(&mrs->chosen_keys, &mr->chosen->node, hash_chosen_key(mrs, mr->pd, value));
	return BRAID_STATUS_OK;
}

enum braid_status mr_table_register(struct mr_table *mrs, const struct braid_reg_mr *command,
				    struct braid_mr_keys *keys)
{
	uint32_t flags = le32toh(command->flags), index;
	struct mr mr = {
		.start = le64toh(command->start),
		.iova = le64toh(flags & BRAID_MR_IOVA ? command->iova : command->start),
		.length = le64toh(command->length),
		.page_table = le64toh(command->page_table),
		.pd = le32toh(command->pd),
		.access = le32toh(command->access),
		.on_demand = flags & BRAID_MR_ON_DEMAND,
	};
	enum braid_status status = BRAID_STATUS_OK;
	uint64_t random;

	if (!is_valid(mrs, command, &mr))
		return BRAID_STATUS_INVALID;
	if (!mrs->first_free && !grow(mrs))
		return BRAID_STATUS_NO_RESOURCES;
	if (flags & BRAID_MR_CHOSEN_KEY)
		status = add_chosen_key(mrs, &mr, le64toh(command->chosen_key));
	if (status != BRAID_STATUS_OK)
		return status;

	index = mrs->first_free;
	mrs->first_free = mrs->entries[index].next_free;
	/* The two keys take different random bits, so that neither reveals the other. */
	random = mrs->config->random(mrs->config->host);
	mr.key = (random & ~BRAID_KEY_INDEX_MASK) | index;
	mr.verbs_key = (uint32_t)random << 16 | index;
	mrs->entries[index] = mr;
	mrs->live++;
	*keys = (struct braid_mr_keys){ .key = htole64(mr.key),
					.verbs_key = htole32(mr.verbs_key) };
	return BRAID_STATUS_OK;
}

enum braid_status mr_table_deregister(struct mr_table *mrs, uint64_t key)
{
	const struct mr *mr = find(mrs, key);

	if (!mr)
		return BRAID_STATUS_INVALID;
	if (mr->chosen)
		hash_remove(&mrs->chosen_keys, &mr->chosen->node);
	free(mr->chosen);
	push_free(mrs, key & BRAID_KEY_INDEX_MASK);
	mrs->live--;
	return BRAID_STATUS_OK;
}

void mr_table_clear(struct mr_table *mrs)
{
	for (uint32_t index = 1; index < mrs->size; index++)
		mr_table_deregister(mrs, mrs->entries[index].key);
	free(mrs->entries);
	mrs->entries = NULL;
	mrs->size = mrs->first_free = 0;
}

static const struct mr *find_granted(const struct mr_table *mrs, const struct sge *sge)
{
	const struct mr *mr = find(mrs, sge->key);

	return mr && mr->pd == sge->pd && !(sge->access & ~mr->access) ? mr : NULL;
}

uint32_t sge_mr_index(const struct mr_table *mrs, const struct sge *sge)
{
	return find_granted(mrs, sge) ? sge->key & BRAID_KEY_INDEX_MASK : 0;
}

static const struct mr *check_access(const struct mr_table *mrs, const struct sge *sge,
				     uint64_t end)
{
	const struct mr *mr = find_granted(mrs, sge);

	if (!mr || sge->address < mr->iova || !range_fits(sge->address - mr->iova, end, mr->length))
		return NULL;
	return mr;
}

/*
 * Returns the entry of a scatter list that holds the byte at *offset. Makes *offset relative to that
 * entry, and shortens *length to end within it. Beyond the list's end, the result names no MR.
 */
static struct sge list_entry_at(const struct mr_table *mrs, const struct sge *sge, uint64_t *offset,
				size_t *length)
{
	for (uint32_t i = 0; i < sge->num_sge; i++) {
		const struct braid_sge *entry = &sge->list[i];

		if (*offset < le32toh(entry->length)) {
			*length = min_u64(*length, le32toh(entry->length) - *offset);
			return (struct sge){
				.key = mr_table_resolve_verbs_key(mrs, le32toh(entry->key)),
				.address = le64toh(entry->address),
				.pd = sge->pd,
				.access = sge->access,
			};
		}
		*offset -= le32toh(entry->length);
	}
	return (struct sge){ 0 };
}

static never_inline bool list_is_allowed(const struct mr_table *mrs, const struct sge *sge,
					 uint64_t length)
{
	for (size_t at = 0, step; at < length; at += step) {
		uint64_t offset = at;
		struct sge entry;

		step = length - at;
		entry = list_entry_at(mrs, sge, &offset, &step);
		if (!check_access(mrs, &entry, offset + step))
			return false;
	}
	return true;
}

static bool is_mapped(const struct braid_nic_config *config, const struct mr *mr,
		      const struct sge *sge, uint64_t length)
{
	return config->is_mapped(config->host, sge->address - mr->iova + mr->start, length,
				 sge->access & ~BRAID_ACCESS_REMOTE_READ);
}

bool sge_is_allowed(const struct mr_table *mrs, const struct sge *sge, uint64_t length)
{
	const struct mr *mr;

	if (unlikely(sge->num_sge))
		return list_is_allowed(mrs, sge, length);
	if (!length)
		return true;
	mr = check_access(mrs, sge, length);
	return mr && (likely(!mr->on_demand) || is_mapped(mrs->config, mr, sge, length));
}

static bool load_pte(const struct braid_nic_config *config, uint64_t table, uint64_t index,
		     uint64_t *value)
{
	const __le64 *entry;

	if (table % sizeof(*entry))
		return false;
	entry = dma_map(config, table + index * sizeof(*entry), sizeof(*entry), false);
	if (entry)
		*value = le64toh(__atomic_load_n(entry, __ATOMIC_ACQUIRE));
	return entry;
}

bool mr_table_is_suspended(const struct mr_table *mrs, uint64_t key)
{
	const struct mr *mr = mrs->config->map ? find(mrs, key) : NULL;
	uint64_t entry;

	return mr && load_pte(mrs->config, mr->page_table, 0, &entry) &&
	       entry & BRAID_ROOT_SUSPENDED;
}

/* Walks the two-level page table, and shortens *length to the contiguous part of the range. */
static void *translate(const struct braid_nic_config *config, const struct mr *mr, uint64_t iova,
		       size_t *length, bool write)
{
	uint64_t address = iova - mr->iova + mr->start;
	uint64_t page = (address >> BRAID_PAGE_SHIFT) - (mr->start >> BRAID_PAGE_SHIFT);
	uint64_t within = address % BRAID_PAGE_SIZE;
	uint64_t leaf, entry;

	if (!config->map)
		return (void *)(uintptr_t)address;
	if (!load_pte(config, mr->page_table, page / BRAID_LEAF_ENTRIES, &leaf) ||
	    !load_pte(config, leaf & ~BRAID_ROOT_SUSPENDED, page % BRAID_LEAF_ENTRIES, &entry) ||
	    entry % BRAID_PAGE_SIZE != BRAID_PTE_VALID)
		return NULL;
	*length = min_u64(*length, BRAID_PAGE_SIZE - within);
	return dma_map(config, entry - BRAID_PTE_VALID + within, *length, write);
}

void *sge_map_start(const struct mr_table *mrs, const struct sge *sge, uint64_t offset,
		    size_t *length, bool write)
{
	const struct mr *mr;
	struct sge entry;

	if (unlikely(sge->num_sge)) {
		entry = list_entry_at(mrs, sge, &offset, length);
		sge = &entry;
	}
	mr = check_access(mrs, sge, offset + *length);
	return mr ? translate(mrs->config, mr, sge->address + offset, length, write) : NULL;
}

void *sge_map(const struct mr_table *mrs, const struct sge *sge, uint64_t offset, size_t length,
	      bool write)
{
	size_t contiguous = length;
	void *bytes = sge_map_start(mrs, sge, offset, &contiguous, write);

	return contiguous == length ? bytes : NULL;
}

/* This cannot use memcpy(), which may store in any order. */
static void store_ascending(uint8_t *to, const uint8_t *from, size_t length)
{
	for (size_t at = 0; at < length;) {
		uint64_t word;

		if ((uintptr_t)(to + at) % sizeof(word) || length - at < sizeof(word)) {
			__atomic_store_n(to + at, from[at], __ATOMIC_RELEASE);
			at++;
		} else {
			memcpy(&word, from + at, sizeof(word));
			__atomic_store_n((uint64_t *)(to + at), word, __ATOMIC_RELEASE);
			at += sizeof(word);
		}
	}
}

enum direction {
	FROM_HOST,
	TO_HOST,
	TO_HOST_ASCENDING,
};

static bool copy(const struct mr_table *mrs, const struct sge *sge, uint64_t offset, uint8_t *bytes,
		 size_t length, enum direction direction)
{
	for (size_t at = 0, step; at < length; at += step) {
		uint8_t *host;

		step = length - at;
		host = sge_map_start(mrs, sge, offset + at, &step, direction != FROM_HOST);
		if (!host)
			return false;
		if (direction == FROM_HOST)
			memcpy(bytes + at, host, step);
		else if (direction == TO_HOST)
			memmove(host, bytes + at, step); /* the source may be another MR */
		else
			store_ascending(host, bytes + at, step);
	}
	return true;
}

bool sge_read(const struct mr_table *mrs, const struct sge *sge, uint64_t offset, void *to,
	      size_t length)
{
	return copy(mrs, sge, offset, to, length, FROM_HOST);
}

bool sge_write(const struct mr_table *mrs, const struct sge *sge, uint64_t offset, const void *from,
	       size_t length)
{
	return copy(mrs, sge, offset, (uint8_t *)from, length, TO_HOST);
}

/* A CPU that sees one of the bytes also sees all earlier ones. */
static bool write_ascending(const struct mr_table *mrs, const struct sge *sge, uint64_t offset,
			    const void *from, size_t length)
{
	return copy(mrs, sge, offset, (uint8_t *)from, length, TO_HOST_ASCENDING);
}

bool sge_place(const struct mr_table *mrs, const struct sge *sge, uint64_t total, uint64_t offset,
	       const void *from, size_t length)
{
	return total <= MAX_ORDERED_WRITE ? write_ascending(mrs, sge, offset, from, length) :
					    sge_write(mrs, sge, offset, from, length);
}
