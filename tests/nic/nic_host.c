// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/nic/nic_host.h"

#include <stdlib.h>

#define BUFFER_ADDRESS 0x7f0000000f63ULL

struct virtual_network network;
struct host hosts[2];

static uint64_t random_state;

static void *map(void *context, uint64_t address, size_t length, bool write)
{
	struct host *host = context;

	assert_true(address % BRAID_PAGE_SIZE + length <= BRAID_PAGE_SIZE);
	if (!range_fits(address, length, HOST_MEMORY) ||
	    address / BRAID_PAGE_SIZE == host->hole / BRAID_PAGE_SIZE)
		return NULL;
	return host->memory + address;
}

static void interrupt(void *context, uint32_t cq)
{
	((struct host *)context)->interrupts++;
}

static void note_event(void *context, enum braid_event event, uint32_t number)
{
	((struct host *)context)->events++;
}

static uint64_t get_random(void *context)
{
	return seeded_random(&random_state);
}

static void host_receive(struct port *port, const struct braid_rx_meta *meta, const void *packet,
			 size_t length, uint64_t now)
{
	braid_nic_receive(container_of(port, struct host, port)->nic, meta, packet, length, now);
}

static uint64_t host_run(struct port *port, uint64_t now)
{
	struct braid_nic *nic = container_of(port, struct host, port)->nic;

	return braid_nic_run(nic, now) || !braid_nic_prepare_wait(nic) ? 0 :
									 braid_nic_deadline(nic);
}

void hosts_start(const char *faults)
{
	hosts_start_with_cipher(faults, NULL);
}

void hosts_start_with_cipher(const char *faults, const struct braid_cipher *cipher)
{
	random_state = 0;
	network_init(&network);
	for (struct host *host = hosts; host < hosts + ARRAY_SIZE(hosts); host++) {
		memset(host, 0, sizeof(*host));
		host->port.receive = host_receive;
		host->port.run = host_run;
		host->memory = calloc(1, HOST_MEMORY);
		host->used = BRAID_PAGE_SIZE;
		network_attach(&network, &host->port, 1472, faults);
		host->nic = braid_nic_create(&(struct braid_nic_config){
			.link = host->port.link,
			.host = host,
			.map = map,
			.interrupt = interrupt,
			.event = note_event,
			.random = get_random,
			.cipher = cipher,
			.polls = true,
		});
	}
}

void hosts_stop(void)
{
	for (struct host *host = hosts; host < hosts + ARRAY_SIZE(hosts); host++) {
		/*
		 * Free the memory first, so that the sanitizer catches any access during teardown.
		 */
		free(host->memory);
		braid_nic_destroy(host->nic);
	}
	network_free(&network);
}

static uint64_t allocate(struct host *host, uint64_t size)
{
	uint64_t address = host->used;

	host->used += (size + BRAID_PAGE_SIZE - 1) / BRAID_PAGE_SIZE * BRAID_PAGE_SIZE;
	assert_true(host->used <= HOST_MEMORY);
	return address;
}

enum braid_status host_admin(struct host *host, struct braid_command command,
			     struct braid_response *response)
{
	braid_nic_admin(host->nic, &command, response);
	return response->status;
}

enum braid_status host_destroy(struct host *host, enum braid_admin_opcode opcode, uint64_t handle)
{
	struct braid_command command = { .opcode = htole32(opcode), .bytes = { 0 } };
	struct braid_response response;

	command.handle = htole64(handle);
	return host_admin(host, command, &response);
}

static struct braid_response admin_or_fail(struct host *host, enum braid_admin_opcode opcode,
					   const void *body, size_t size)
{
	struct braid_command command = { .opcode = htole32(opcode), .bytes = { 0 } };
	struct braid_response response;

	memcpy(command.bytes, body, size);
	assert_int_equal(host_admin(host, command, &response), BRAID_STATUS_OK);
	return response;
}

uint64_t host_counter(struct host *host, enum braid_counter counter)
{
	return le64toh(admin_or_fail(host, BRAID_ADMIN_READ_COUNTERS, "", 0).counters[counter]);
}

struct queue queue_create(struct host *host, uint32_t cq_depth, uint64_t job_key)
{
	return queue_create_for_tenant(host, 1, cq_depth, job_key);
}

struct queue queue_create_for_tenant(struct host *host, uint32_t tenant, uint32_t cq_depth,
				     uint64_t job_key)
{
	return queue_create_from(host, tenant, cq_depth,
				 (struct braid_create_qp){ .job_key = htole64(job_key) });
}

struct queue queue_create_from(struct host *host, uint32_t tenant, uint32_t cq_depth,
			       struct braid_create_qp command)
{
	struct queue queue = {
		.host = host,
		.tenant = tenant,
		.memory = allocate(
			host, command.type ? braid_verbs_qp_memory_size(RING_DEPTH, RING_DEPTH) :
					     braid_qp_memory_size(RING_DEPTH, RING_DEPTH)),
		.cq_memory = allocate(host, braid_cq_memory_size(cq_depth)),
		.cq_depth = cq_depth,
	};
	struct braid_create_cq cq = { .memory = htole64(queue.cq_memory),
				      .depth = htole32(cq_depth) };
	struct braid_create_qp qp = {
		.memory = htole64(queue.memory),
		.job_key = command.job_key,
		.flags = command.flags,
		.nonce = command.nonce,
		.type = command.type,
		.send_depth = htole32(RING_DEPTH),
		.receive_depth = htole32(RING_DEPTH),
		.pd = htole32(tenant),
		.doorbell_page = htole32(tenant),
		.timeout_ms = htole32(QP_TIMEOUT / MSEC),
	};

	queue.cq = (uint32_t)le64toh(
		admin_or_fail(host, BRAID_ADMIN_CREATE_CQ, &cq, sizeof(cq)).handle);
	qp.send_cq = htole32(queue.cq);
	qp.receive_cq = command.receive_cq ?: qp.send_cq;
	queue.address = admin_or_fail(host, BRAID_ADMIN_CREATE_QP, &qp, sizeof(qp)).address;
	queue.control = (void *)(host->memory + queue.memory);
	queue.cq_control = (void *)(host->memory + queue.cq_memory);
	return queue;
}

void queue_post(struct queue *queue, struct braid_sqe sqe)
{
	struct braid_sqe *ring = (void *)(queue->host->memory + queue->memory + BRAID_RING_OFFSET);

	network_run_until(&network,
			  queue->sent - le32toh(queue->control->send_consumed) < RING_DEPTH, SEC);
	sqe.flags |= braid_phase(queue->sent, RING_DEPTH) ? BRAID_SQE_PHASE : 0;
	ring[queue->sent++ % RING_DEPTH] = sqe;
	if (le32toh(queue->control->polling) != BRAID_POLLING_NOW)
		braid_nic_doorbell(queue->host->nic, queue->tenant, le16toh(queue->address.qp));
}

void queue_post_receive(struct queue *queue, const struct buffer *buffer, uint32_t wr_id)
{
	struct braid_rqe *ring = (void *)(queue->host->memory + queue->memory +
					  braid_receive_ring_offset(RING_DEPTH));

	ring[queue->posted % RING_DEPTH] = (struct braid_rqe){
		.flags = braid_phase(queue->posted, RING_DEPTH) ? BRAID_RQE_PHASE : 0,
		.wr_id = htole32(wr_id),
		.length = htole64(buffer->length),
		.address = htole64(buffer->address),
		.key = htole64(buffer->key),
	};
	queue->posted++;
}

static const struct braid_cqe *next_entry(const struct queue *queue)
{
	const struct braid_cqe *ring =
		(void *)(queue->host->memory + queue->cq_memory + BRAID_RING_OFFSET);

	return &ring[queue->consumed % queue->cq_depth];
}

bool queue_has_completion(const struct queue *queue)
{
	return !(next_entry(queue)->flags & BRAID_CQE_PHASE) ==
	       !braid_phase(queue->consumed, queue->cq_depth);
}

struct braid_cqe queue_wait(struct queue *queue)
{
	struct braid_cqe cqe;

	network_run_until(&network, queue_has_completion(queue), QP_TIMEOUT + 2 * SEC);
	cqe = *next_entry(queue);
	cqe.flags &= BRAID_CQE_KIND_MASK;
	queue->cq_control->consumed = htole32(++queue->consumed);
	return cqe;
}

struct braid_reg_mr buffer_command(const struct buffer *buffer, uint32_t pd, uint32_t access)
{
	return (struct braid_reg_mr){
		.start = htole64(buffer->address),
		.length = htole64(buffer->length),
		.page_table = htole64((uint64_t)((uint8_t *)buffer->root - buffer->host->memory)),
		.pd = htole32(pd),
		.access = htole32(access),
	};
}

struct buffer buffer_create(struct host *host, uint64_t length, uint32_t pd, uint32_t access)
{
	uint64_t pages = (BUFFER_ADDRESS % BRAID_PAGE_SIZE + length) / BRAID_PAGE_SIZE + 1;
	uint64_t root = allocate(host, BRAID_PAGE_SIZE);
	uint64_t leaves = allocate(host, pages * sizeof(__le64));
	struct buffer buffer = {
		.host = host,
		.address = BUFFER_ADDRESS,
		.length = length,
		.root = (void *)(host->memory + root),
		.entries = (void *)(host->memory + leaves),
		.last_page = allocate(host, pages * BRAID_PAGE_SIZE) +
			     (pages - 1) * BRAID_PAGE_SIZE,
	};
	struct braid_reg_mr command = buffer_command(&buffer, pd, access);
	struct braid_mr_keys keys;

	for (uint64_t page = 0; page < pages; page++) {
		uint64_t leaf = page / BRAID_LEAF_ENTRIES;

		buffer.root[leaf] = htole64(leaves + leaf * BRAID_PAGE_SIZE);
		buffer.entries[page] =
			htole64(buffer.last_page - page * BRAID_PAGE_SIZE + BRAID_PTE_VALID);
	}
	keys = admin_or_fail(host, BRAID_ADMIN_REG_MR, &command, sizeof(command)).mr;
	buffer.key = le64toh(keys.key);
	buffer.verbs_key = le32toh(keys.verbs_key);
	return buffer;
}

uint8_t *buffer_byte(const struct buffer *buffer, uint64_t offset)
{
	uint64_t at = BUFFER_ADDRESS % BRAID_PAGE_SIZE + offset;

	return buffer->host->memory + buffer->last_page - at / BRAID_PAGE_SIZE * BRAID_PAGE_SIZE +
	       at % BRAID_PAGE_SIZE;
}

void buffer_fill(const struct buffer *buffer, uint64_t seed)
{
	for (uint64_t i = 0; i < buffer->length; i++)
		*buffer_byte(buffer, i) = (uint8_t)seeded_random(&seed);
}

bool buffer_holds(const struct buffer *buffer, uint64_t seed)
{
	for (uint64_t i = 0; i < buffer->length; i++)
		if (*buffer_byte(buffer, i) != (uint8_t)seeded_random(&seed))
			return false;
	return true;
}

bool buffer_untouched(const struct buffer *buffer)
{
	for (uint64_t i = 0; i < buffer->length; i++)
		if (*buffer_byte(buffer, i))
			return false;
	return true;
}

struct braid_sqe make_sqe(enum braid_opcode opcode, const struct queue *to,
			  const struct buffer *local, const struct buffer *remote)
{
	return (struct braid_sqe){
		.opcode = opcode,
		.destination = to->address,
		.length = htole64(local ? local->length : 0),
		.local_address = htole64(local ? local->address : 0),
		.local_key = htole64(local ? local->key : 0),
		.remote_address = htole64(remote ? remote->address : 0),
		.remote_key = htole64(remote ? remote->key : 0),
	};
}
