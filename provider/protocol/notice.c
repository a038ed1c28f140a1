// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What a target learns of its peers' reads, writes and atomics: CQ data, and counts. */
#include "provider/protocol/internal.h"
#include "uapi/braid_atomic.h"

static uint64_t index_of(uint64_t key)
{
	return key & BRAID_KEY_INDEX_MASK & ~MSG_KEY_COUNTED;
}

void msg_region_watch(struct msg_engine *engine, struct msg_watch *watch, uint64_t key)
{
	/* Notices that wait may be about a closed region that had this index. */
	msg_engine_progress(engine);
	hash_insert(&engine->watches, &watch->by_index, index_of(key));
}

void msg_region_unwatch(struct msg_engine *engine, struct msg_watch *watch)
{
	hash_remove(&engine->watches, &watch->by_index);
}

static bool changes_target(const struct msg_request *request)
{
	if (request->payload)
		return (uint8_t)request->atomic != BRAID_ATOMIC_READ;
	return !(request->flags & REQUEST_READ);
}

/* The NIC's key for the first target whose owner counts accesses, or zero. */
uint64_t msg_counted_key(const struct msg_request *request)
{
	for (size_t i = 0; i < request->target_count; i++) {
		if (request->targets[i].key & MSG_KEY_COUNTED)
			return request->targets[i].key & ~MSG_KEY_COUNTED;
	}
	return 0;
}

/* Zero if the target need not be told. */
uint64_t msg_notice_for(const struct msg_request *request)
{
	uint64_t notice = request->flags & REQUEST_WITH_DATA ? NOTICE_HAS_DATA : 0;

	if (msg_counted_key(request))
		notice |= NOTICE_COUNTED;
	if (!notice)
		return 0;
	return notice | (request->length & NOTICE_LENGTH_MASK) |
	       (changes_target(request) ? NOTICE_CHANGES : 0) |
	       (request->flags & REQUEST_READ ? NOTICE_READ : 0) |
	       (request->payload ? NOTICE_ATOMIC : 0);
}

/* The region's index is the NIC's word, not the peer's: it has checked the key. */
static void count(struct msg_endpoint *endpoint, uint64_t notice, uint64_t index)
{
	struct msg_counts *counts = notice & NOTICE_READ ? endpoint->reports.remote_reads :
							   endpoint->reports.remote_writes;

	if (counts)
		counts->successes++;
	if (!(notice & NOTICE_CHANGES))
		return;
	hash_for_each_match(link, &endpoint->engine->watches, index)
		container_of(link, struct msg_watch, by_index)->writes->successes++;
}

/* Returns false if memory is short, or too many completions are unread. */
bool msg_notice_arrived(struct msg_endpoint *endpoint, const struct braid_cqe *cqe)
{
	const struct msg_reports *reports = &endpoint->reports;
	uint64_t notice = le64toh(cqe->argument[1]);

	if (notice & NOTICE_HAS_DATA) {
		struct pool *pool = &endpoint->engine->receives;
		struct msg_completion *done = pool_take(pool);

		if (unlikely(!done))
			return false;
		msg_completion_init(done, pool, &(struct msg_request){ .flags = REQUEST_REPORT });
		done->label = notice & NOTICE_ATOMIC ? reports->atomic_label : reports->write_label;
		done->source = msg_source(reports, &cqe->peer);
		done->has_data = true;
		done->data = le64toh(cqe->argument[0]);
		done->length = notice & NOTICE_LENGTH_MASK;
		msg_complete(reports->receives, done, NULL);
	}
	if (notice & NOTICE_COUNTED)
		count(endpoint, notice, le32toh(cqe->request));
	return true;
}
