/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The data path of a same-host channel. The consumer polls the next record's stamp, and not a
 * shared index, so a short record costs one cache miss.
 */
#ifndef BRAID_LIBBRAID_SHM_RING_H
#define BRAID_LIBBRAID_SHM_RING_H

#include "libbraid/shm/channel.h"

/* The longest that a store can stay invisible to another CPU, with a wide margin. */
#define SHM_STORE_DELAY MSEC

static inline struct shm_record *shm_record_at(const struct shm_mapping *map, uint64_t position)
{
	return (struct shm_record *)(map->ring + (position & (map->size - 1)));
}

/*
 * Wakes the other end if it is asleep, after a store that it waits for.
 *
 * The store and the load of *sleep need a fence between them, which would halve the message rate.
 * So the fence is left out while the other end says that it polls. In return, that end bounds its
 * first sleep by SHM_STORE_DELAY, and says SHM_MAY_SLEEP between its later ones.
 */
static inline void shm_wake(const struct shm_socket *socket, uint32_t *sleep)
{
	uint32_t asleep = SHM_ASLEEP;

	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	if (likely(__atomic_load_n(sleep, __ATOMIC_RELAXED) == SHM_POLLING))
		return;
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (__atomic_load_n(sleep, __ATOMIC_RELAXED) == SHM_ASLEEP &&
	    __atomic_compare_exchange_n(sleep, &asleep, SHM_MAY_SLEEP, false, __ATOMIC_RELAXED,
					__ATOMIC_RELAXED))
		shm_signal(socket, SHM_SIGNAL_WAKE);
}

/*
 * Asks to be woken. The caller then checks once more for what it waits for. Returns true if the
 * sleep must be bounded by SHM_STORE_DELAY.
 */
static inline bool shm_arm(uint32_t *sleep)
{
	return __atomic_load_n(sleep, __ATOMIC_RELAXED) != SHM_ASLEEP &&
	       __atomic_exchange_n(sleep, SHM_ASLEEP, __ATOMIC_SEQ_CST) == SHM_POLLING;
}

static inline void shm_disarm(uint32_t *sleep)
{
	__atomic_store_n(sleep, SHM_POLLING, __ATOMIC_RELAXED);
}

static inline enum shm_state shm_tx_state(const struct shm_tx *tx)
{
	return __atomic_load_n(&tx->map.header->state, __ATOMIC_ACQUIRE);
}

/* Reads how far the consumer has come. Returns false if that is garbage. */
static inline bool shm_tx_consumed(const struct shm_tx *tx, uint64_t *consumed)
{
	*consumed = __atomic_load_n(&tx->map.header->consumed, __ATOMIC_ACQUIRE);
	return *consumed >= tx->tail && *consumed <= tx->head;
}

/* Returns whether a record of any size fits, together with the line that follows it. */
static inline bool shm_tx_has_space(const struct shm_tx *tx)
{
	return tx->head - tx->tail + shm_record_span(SHM_MAX_BODY) + SHM_LINE <= tx->map.size;
}

/* Returns where to write the next record's body. The ring must have space. */
static inline void *shm_tx_body(const struct shm_tx *tx)
{
	return shm_record_at(&tx->map, tx->head)->body;
}

static inline void shm_tx_publish(struct shm_tx *tx, uint8_t type, uint32_t size)
{
	struct shm_record *record = shm_record_at(&tx->map, tx->head);
	uint32_t stamp = shm_stamp(tx->head), span = shm_record_span(size);

	tx->head += span;
	/* Old payload where the next record will start could pass for that record's stamp. */
	if (tx->head < tx->stale_until)
		shm_record_at(&tx->map, tx->head)->stamp = 0;
	if (span > SHM_LINE)
		tx->stale_until = tx->head + tx->map.size;
	record->size = size;
	record->type = type;
	__atomic_store_n(&record->stamp, stamp, __ATOMIC_RELEASE);
	shm_wake(&tx->socket, &tx->map.header->consumer_sleep);
}

/*
 * Makes sure that the consumer handles the ring soon, even if its application is computing. Its
 * progress thread waits for this signal, which is sent once until shm_handle_events() has read it.
 */
static inline void shm_tx_notify(const struct shm_tx *tx)
{
	uint32_t *armed = &tx->map.header->notify_armed;

	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (__atomic_load_n(armed, __ATOMIC_RELAXED) &&
	    __atomic_exchange_n(armed, false, __ATOMIC_RELAXED))
		shm_signal(&tx->socket, SHM_SIGNAL_WAKE);
}

/*
 * Returns the next record, or NULL. Until it is written, its stamp is zero or that of the previous
 * lap. Anything else is returned, so that the caller notices garbage.
 */
static inline struct shm_record *shm_rx_peek(const struct shm_rx *rx)
{
	struct shm_record *record = shm_record_at(&rx->map, rx->position);
	uint32_t stamp = __atomic_load_n(&record->stamp, __ATOMIC_ACQUIRE);

	return stamp && stamp != shm_stamp(rx->position - rx->map.size) ? record : NULL;
}

static inline bool shm_rx_is_valid(const struct shm_rx *rx, const struct shm_record *record,
				   size_t size)
{
	return record->stamp == shm_stamp(rx->position) && size <= SHM_MAX_BODY;
}

/* Starts to fetch these lines from the next record on, so that their misses overlap. */
static inline void shm_rx_prefetch(const struct shm_rx *rx, uint32_t first, uint32_t last)
{
	for (uint64_t line = first; line <= last; line++)
		__builtin_prefetch(shm_record_at(&rx->map, rx->position + line * SHM_LINE));
}

/* Gives the space of a record with this validated size back, with any answer that is in it. */
static inline void shm_rx_consume(struct shm_rx *rx, uint32_t size)
{
	rx->position += shm_record_span(size);
	__atomic_store_n(&rx->map.header->consumed, rx->position, __ATOMIC_RELEASE);
	shm_wake(&rx->socket, &rx->map.header->producer_sleep);
}

#endif
