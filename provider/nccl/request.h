/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The requests that NCCL tests for completion: sends, grouped receives and collectives. */
#ifndef BRAID_PROVIDER_NCCL_REQUEST_H
#define BRAID_PROVIDER_NCCL_REQUEST_H

#include "provider/nccl/comm.h"

struct request {
	struct operation operation; /* the context of a send's writes */
	struct list entry; /* in comm.requests */
	struct comm *comm; /* NULL once that has closed */
	bool is_receive;
	uint8_t slot; /* of a receive */
	uint32_t
		pending; /* writes or calls that have yet to complete, or buffers that are not full */
	enum msg_status status;
	char *failure_text; /* of a collective, or NULL */
	uint32_t count;
	struct request_buffer {
		uint32_t size, capacity, received;
		bool is_full;
	} buffers[MAX_GROUPED_RECEIVES];
};

/* Returns NULL, after a warning, if memory is short. */
struct request *request_new(struct comm *comm);
/* Counts one of a send's writes or a collective's calls as complete. */
void request_step(struct request *request, enum msg_status status);
/* Frees a closing communicator's requests, each as soon as no operation refers to it. */
void requests_abandon(struct comm *comm);

/* Takes the plugin's lock. A request that is done has been freed. sizes may be NULL. */
enum nccl_result request_test(void *tested, int *done, int *sizes);

#endif
