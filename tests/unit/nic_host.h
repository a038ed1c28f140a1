/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Two NICs in virtual time, each with a host memory and a driver for it. */
#ifndef BRAID_TEST_NIC_HOST_H
#define BRAID_TEST_NIC_HOST_H

#include <endian.h>

#include "nic/nic.h"
#include "tests/unit/virtual_network.h"
#include "uapi/braid_queue.h"

#ifndef HOST_MEMORY
#define HOST_MEMORY (32 * MIB)
#endif
#define RING_DEPTH 64
#define QP_TIMEOUT (10 * SEC)

struct host {
	struct port port;
	struct braid_nic *nic;
	uint8_t *memory; /* DMA addresses are offsets into it */
	uint64_t used;
	uint64_t hole; /* a page that the NIC cannot reach */
	unsigned int interrupts;
};

/* A queue pair with a completion queue of its own. */
struct queue {
	struct host *host;
	struct braid_address address;
	uint64_t memory, cq_memory;
	struct braid_qp_control *control;
	struct braid_cq_control *cq_control;
	uint32_t context; /* its protection domain and its doorbell page */
	uint32_t cq, cq_depth;
	uint32_t sent, posted, consumed;
};

/* A region whose pages lie in host memory in reverse, so that nothing works by accident. */
struct buffer {
	struct host *host;
	uint64_t key, address, length;
	__le64 *entries;
	uint64_t last_page;
};

extern struct virtual_network network;
extern struct host hosts[2];

void hosts_start(const char *faults);
void hosts_stop(void);

enum braid_status host_admin(struct host *host, struct braid_command command,
			     struct braid_response *response);
enum braid_status host_destroy(struct host *host, enum braid_admin_opcode opcode, uint64_t handle);
uint64_t host_counter(struct host *host, enum braid_counter counter);

/* In protection domain 1, with doorbell page 1. */
struct queue queue_create(struct host *host, uint32_t cq_depth, uint64_t job_key);
struct queue queue_create_in(struct host *host, uint32_t context, uint32_t cq_depth,
			     uint64_t job_key);
/* Rings only if the NIC is not polling. */
void queue_post(struct queue *queue, struct braid_sqe sqe);
void queue_post_receive(struct queue *queue, const struct buffer *buffer, uint32_t request);
bool queue_has_completion(const struct queue *queue);
/* Runs the network until there is one. */
struct braid_cqe queue_wait(struct queue *queue);

struct buffer buffer_create(struct host *host, uint64_t length, uint32_t pd, uint32_t access);
uint8_t *buffer_byte(const struct buffer *buffer, uint64_t offset);
void buffer_fill(const struct buffer *buffer, uint64_t seed);
bool buffer_holds(const struct buffer *buffer, uint64_t seed);
bool buffer_untouched(const struct buffer *buffer);

/* Moves all of local. Either buffer may be NULL. */
struct braid_sqe describe(enum braid_opcode opcode, const struct queue *to,
			  const struct buffer *local, const struct buffer *remote);

#endif
