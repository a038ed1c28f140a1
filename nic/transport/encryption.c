// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Seals and opens packets. As in PSP, a packet's key follows from its addresses and its header, so a
 * receiver needs no state to authenticate it. Derived keys are only cached.
 */
#include "nic/transport/encryption.h"

#include <endian.h>
#include <stdlib.h>

/* The limit on cached keys, of about 1 KiB each. A flow uses two at each of its ends. */
#define MAX_CACHED_KEYS 4096

/* RFC 9001 allows one AES-GCM key to seal 2^23 packets of up to 64 KiB. */
#define EPOCH_SHIFT 23

struct key_address {
	__u8 ip[16];
	__le16 port;
} wire_packed;

/* HKDF's info. Each field tells keys apart. */
struct key_info {
	char label[11];
	__u8 type; /* enum wire_packet_type */
	__le32 key_id;
	__le64 flow;
	__le64 token;
	__le64 epoch;
	struct key_address from, to;
} wire_packed;
static_assert(sizeof(struct key_info) == 76, "wire format");

struct cached_key {
	struct hash_node node;
	struct list entry;
	struct key_info info;
	_Alignas(BRAID_CIPHER_ALIGNMENT) uint8_t derived[];
};

static size_t cached_key_size(const struct braid_cipher *cipher)
{
	return sizeof(struct cached_key) +
	       divide_up(cipher->derived_size, BRAID_CIPHER_ALIGNMENT) * BRAID_CIPHER_ALIGNMENT;
}

static struct cached_key *alloc_key(const struct braid_cipher *cipher)
{
	return aligned_alloc(BRAID_CIPHER_ALIGNMENT, cached_key_size(cipher));
}

static void free_key(const struct braid_cipher *cipher, struct cached_key *key)
{
	if (key)
		explicit_bzero(key, cached_key_size(cipher));
	free(key);
}

bool encryption_init(struct braid_transport *transport)
{
	struct key_cache *cache = &transport->keys;

	list_init(&cache->lru);
	if (!transport->cipher)
		return true;
	transport->token_base = transport->callbacks->random(transport->user);
	transport->decrypted = malloc(BRAID_MAX_PACKET);
	cache->spare = alloc_key(transport->cipher);
	return transport->decrypted && cache->spare && hash_init(&cache->table);
}

void encryption_destroy(struct braid_transport *transport)
{
	struct key_cache *cache = &transport->keys;

	list_for_each(struct cached_key, key, &cache->lru, entry)
		free_key(transport->cipher, key);
	free_key(transport->cipher, cache->spare);
	hash_free(&cache->table);
	free(transport->decrypted);
}

static struct key_address key_address(const struct braid_sockaddr *addr)
{
	struct key_address address = { .port = htole16(addr->port) };

	memcpy(address.ip, &addr->ip, sizeof(address.ip));
	return address;
}

/* Returns the packet's key. One that is not in the cache is derived into the cache's spare entry. */
static struct cached_key *get_key(struct braid_transport *transport,
				  const struct packet_header *header,
				  const struct protection *protection,
				  const struct braid_sockaddr *from,
				  const struct braid_sockaddr *to)
{
	const struct braid_cipher *cipher = transport->cipher;
	struct key_cache *cache = &transport->keys;
	const struct key_info info = {
		.label = { 'b', 'r', 'a', 'i', 'd', '2', ' ', 'k', 'e', 'y', 0 },
		.type = wire_packet_type(header),
		.key_id = htole32(cipher->key_ids[protection->key]),
		.flow = header->flow,
		.token = htole64(protection->token),
		.epoch = htole64(protection->pkt_num >> EPOCH_SHIFT),
		.from = key_address(from),
		.to = key_address(to),
	};
	uint64_t hash = mix64(mix64(transport->hash_seed ^ info.flow) ^ info.token) ^
			mix64(info.epoch << 8 | info.type);

	hash_for_each_match(node, &cache->table, hash) {
		struct cached_key *key = container_of(node, struct cached_key, node);

		if (!memcmp(&key->info, &info, sizeof(info)))
			return key;
	}
	cache->spare->info = info;
	cache->spare->node.hash = hash;
	cipher->derive(cipher, protection->key, &info, sizeof(info), cache->spare->derived);
	return cache->spare;
}

/* Marks a key as the most recently used, adding it to the cache if it is the spare. */
static void keep_key(struct braid_transport *transport, struct cached_key *key)
{
	struct key_cache *cache = &transport->keys;
	struct cached_key *spare;

	if (likely(key != cache->spare)) {
		list_move_to_end(&cache->lru, &key->entry);
		return;
	}
	if (cache->table.count < MAX_CACHED_KEYS) {
		spare = alloc_key(transport->cipher);
		if (!spare)
			return;
	} else {
		spare = container_of(cache->lru.next, struct cached_key, entry);
		hash_remove(&cache->table, &spare->node);
		list_remove(&spare->entry);
	}
	cache->spare = spare;
	hash_insert(&cache->table, &key->node, key->node.hash);
	list_append(&cache->lru, &key->entry);
}

/* Describes the AEAD operation on a packet, all but its output. */
static struct braid_aead describe(const struct packet_header *header,
				  const struct crypto_header *crypto, const uint8_t *bytes)
{
	size_t clear = wire_packet_type(header) == WIRE_PACKET_REJECT ?
			       le16toh(header->header_length) :
			       wire_body_offset(true);
	const __le32 nonce[] = { crypto->key_id, header->pkt_num, crypto->pkt_num_high };
	struct braid_aead aead = {
		.associated = bytes,
		.associated_length = clear,
		.input = bytes + clear,
		.length = le16toh(header->length) - clear - WIRE_TAG_SIZE,
	};

	static_assert(sizeof(nonce) == sizeof(aead.nonce), "the nonce is filled");
	memcpy(aead.nonce, nonce, sizeof(nonce));
	return aead;
}

size_t encryption_seal(struct braid_transport *transport, struct tx_packet *packet)
{
	const struct protection *protection = &packet->protection;
	struct packet_header *header = &packet->header;
	size_t length = le16toh(header->header_length) + packet->payload_length + WIRE_TAG_SIZE;
	const struct crypto_header crypto = {
		.pkt_num_high = htole32((uint32_t)(protection->pkt_num >> 32)),
		.key_id = htole32(transport->cipher->key_ids[protection->key]),
		.token = htole64(protection->token),
	};
	struct cached_key *key = get_key(transport, header, protection, &transport->link->local,
					 packet->to);
	struct braid_aead aead;

	header->version = BRAID_WIRE_VERSION;
	header->flags |= WIRE_ENCRYPTED;
	header->length = htole16((uint16_t)length);
	memcpy(mempcpy(packet->bytes, header, sizeof(*header)), &crypto, sizeof(crypto));
	aead = describe(header, &crypto, packet->bytes);
	aead.output = packet->bytes + aead.associated_length;
	transport->cipher->seal(key->derived, &aead, aead.output + aead.length);
	/* Anybody can cause a rejection, and must not displace keys from the cache by that. */
	if (wire_packet_type(header) != WIRE_PACKET_REJECT)
		keep_key(transport, key);
	return length;
}

enum transport_status encryption_open(struct braid_transport *transport, struct rx_packet *packet,
				      const uint8_t *bytes)
{
	const struct braid_cipher *cipher = transport->cipher;
	const struct packet_header *header = &packet->wire.header;
	struct protection *protection = &packet->protection;
	struct crypto_header crypto;
	struct cached_key *key;
	struct braid_aead aead;

	memcpy(&crypto, bytes + sizeof(*header), sizeof(crypto));
	*protection = (struct protection){
		.pkt_num = (uint64_t)le32toh(crypto.pkt_num_high) << 32 | le32toh(header->pkt_num),
		.token = le64toh(crypto.token),
	};
	while (cipher->key_ids[protection->key] != le32toh(crypto.key_id))
		if (++protection->key == cipher->key_count)
			return TRANSPORT_WRONG_KEY;

	key = get_key(transport, header, protection, &packet->from, &transport->link->local);
	aead = describe(header, &crypto, bytes);
	aead.output = transport->decrypted;
	if (!cipher->open(key->derived, &aead, aead.input + aead.length))
		return TRANSPORT_INVALID;
	keep_key(transport, key);
	packet->wire.body.at = transport->decrypted;
	packet->wire.payload.at = transport->decrypted + packet->wire.body.left;
	return TRANSPORT_OK;
}
