/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Two NICs on a virtual network, each with simulated host memory and a minimal driver. */
#ifndef BRAID_TESTS_NIC_NIC_HOST_H
#define BRAID_TESTS_NIC_NIC_HOST_H

#include <endian.h>

#include "nic/core/nic.h"
#include "tests/transport/virtual_network.h"
#include "uapi/braid_queue.h"

#ifndef HOST_MEMORY
#define HOST_MEMORY (32 * MIB)
#endif
#define RING_DEPTH 64
#define QP_TIMEOUT (10 * SEC)

struct host {
	struct port port;
	struct braid_nic *nic;
	uint8_t *memory; /* DMA addresses are offsets into this array */
	uint64_t used;
	uint64_t hole; /* the address of one page that the NIC cannot map */
	unsigned int interrupts;
	unsigned int events;
};

/* A QP with a CQ of its own. */
struct queue {
	struct host *host;
	struct braid_address address;
	uint64_t memory, cq_memory;
	struct braid_qp_control *control;
	struct braid_cq_control *cq_control;
	uint32_t tenant; /* used as both the PD and the doorbell page */
	uint32_t cq, cq_depth;
	uint32_t sent, posted, consumed; /* SQEs posted, RQEs posted, CQEs consumed */
};

/*
 * An MR whose pages lie in host memory in reverse order, so that the NIC must use the page table.
 */
struct buffer {
	struct host *host;
	uint64_t key, address, length;
	uint32_t verbs_key;
	__le64 *root, *entries;
	uint64_t last_page;
};

extern struct virtual_network network;
extern struct host hosts[2];

void hosts_start(const char *faults);
void hosts_start_with_cipher(const char *faults, const struct braid_cipher *cipher);
void hosts_stop(void);

enum braid_status host_admin(struct host *host, struct braid_command command,
			     struct braid_response *response);
enum braid_status host_destroy(struct host *host, enum braid_admin_opcode opcode, uint64_t handle);
uint64_t host_counter(struct host *host, enum braid_counter counter);

/* Creates a QP for tenant 1. */
struct queue queue_create(struct host *host, uint32_t cq_depth, uint64_t job_key);
struct queue queue_create_for_tenant(struct host *host, uint32_t tenant, uint32_t cq_depth,
				     uint64_t job_key);
/* Takes the type, the flags, the nonce, the job key and any receive_cq from the command, and fills in the rest. */
struct queue queue_create_from(struct host *host, uint32_t tenant, uint32_t cq_depth,
			       struct braid_create_qp command);
/* Posts an SQE, and rings the doorbell unless the NIC is polling. */
void queue_post(struct queue *queue, struct braid_sqe sqe);
void queue_post_receive(struct queue *queue, const struct buffer *buffer, uint32_t wr_id);
bool queue_has_completion(const struct queue *queue);
/* Runs the network until the CQ has a CQE, and consumes that CQE. */
struct braid_cqe queue_wait(struct queue *queue);

struct buffer buffer_create(struct host *host, uint64_t length, uint32_t pd, uint32_t access);
/* Returns the command that registers the buffer, or registers it once more. */
struct braid_reg_mr buffer_command(const struct buffer *buffer, uint32_t pd, uint32_t access);
uint8_t *buffer_byte(const struct buffer *buffer, uint64_t offset);
void buffer_fill(const struct buffer *buffer, uint64_t seed);
bool buffer_holds(const struct buffer *buffer, uint64_t seed);
bool buffer_untouched(const struct buffer *buffer);

/* Builds an SQE for the whole of the local buffer. Either buffer may be NULL. */
struct braid_sqe make_sqe(enum braid_opcode opcode, const struct queue *to,
			  const struct buffer *local, const struct buffer *remote);

#endif
