// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/nccl/request.h"

#include "provider/nccl/log.h"

static void write_completed(struct operation *operation, const struct msg_completion *completion)
{
	request_step(container_of(operation, struct request, operation), completion->status);
}

struct request *request_new(struct comm *comm)
{
	struct request *request = malloc(sizeof(*request));

	if (!request) {
		nccl_fail(NCCL_SYSTEM_ERROR, "cannot start a request: out of memory");
		return NULL;
	}
	*request = (struct request){ .operation.done = write_completed, .comm = comm, .count = 1 };
	list_append(&comm->requests, &request->entry);
	return request;
}

static void request_free(struct request *request)
{
	if (request->comm && request->is_receive)
		request->comm->slots[request->slot] = NULL;
	list_remove(&request->entry);
	free(request->failure_text);
	free(request);
}

void request_step(struct request *request, enum msg_status status)
{
	request->status = request->status ?: status;
	if (!--request->pending && !request->comm)
		request_free(request);
}

void requests_abandon(struct comm *comm)
{
	list_for_each(struct request, request, &comm->requests, entry) {
		if (request->is_receive || !request->pending) {
			request_free(request);
		} else {
			list_remove(&request->entry);
			request->comm = NULL;
		}
	}
}

/* A send that has begun goes by its own writes, since a receiver may close once it has the data. */
static enum nccl_result check(const struct request *request)
{
	if (request->failure_text)
		return nccl_fail(NCCL_REMOTE_ERROR, "%s", request->failure_text);
	if (request->status)
		return comm_report(request->comm, request->status);
	if (request->is_receive && request->pending && request->comm->failure)
		return comm_report(request->comm, request->comm->failure);
	return NCCL_SUCCESS;
}

enum nccl_result request_test(void *tested, int *done, int *sizes)
{
	struct request *request = tested;
	enum nccl_result result;

	plugin_lock();
	if (request->pending)
		rails_progress();
	result = check(request);
	*done = !result && !request->pending;
	for (uint32_t i = 0; *done && sizes && i < request->count; i++)
		sizes[i] = (int)request->buffers[i].size;
	if (*done)
		request_free(request);
	plugin_unlock();
	return result;
}
