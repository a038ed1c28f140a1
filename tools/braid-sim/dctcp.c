// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/braid-sim/dctcp.h"

/* Windows count packets. */
#define INITIAL_CWND 10
#define MIN_CWND 2
#define MAX_WINDOW 4096

/* alpha is the smoothed fraction of marked packets, as a fixed-point number. */
#define ALPHA_ONE 1024
#define ALPHA_GAIN 16

/* Linux's least RTO is 200 ms. This is what a tuned data centre might have. */
#define MIN_RTO PS_PER_MS
#define RTO_ROUND_TRIPS 10

#define ACK_LENGTH 32 /* a TCP header with timestamps */

struct segment_header {
	struct dctcp *connection;
	uint64_t transmission; /* counts retransmissions too; an ACK echoes it */
	uint64_t sequence; /* in an ACK, the first packet that is missing */
	bool is_ack;
	bool echoes_mark;
};
static_assert(sizeof(struct segment_header) <= ACK_LENGTH, "the header fits an ACK");

struct fifo {
	uint64_t head, tail;
	uint64_t sequences[MAX_WINDOW];
};

struct dctcp {
	struct traffic *traffic;
	struct stream *stream;
	struct braid_transport_counters counters;
	uint64_t write_size, write_packets;

	uint64_t una, next,
		end; /* the oldest unacknowledged, the next new, and all that is written */
	struct fifo in_flight; /* indexed by transmission */
	struct fifo lost;
	struct timer rto;

	uint32_t cwnd, ssthresh, acks_since_increase;
	uint64_t recover; /* cwnd is not reduced again for earlier transmissions than this */
	uint32_t alpha, acks, marks;
	uint64_t window_end; /* the transmission whose ACK next updates alpha */

	uint64_t receive_next;
	bool received[MAX_WINDOW];
};

static uint64_t fifo_length(const struct fifo *fifo)
{
	return fifo->tail - fifo->head;
}

static void fifo_push(struct fifo *fifo, uint64_t sequence)
{
	fifo->sequences[fifo->tail++ % MAX_WINDOW] = sequence;
}

static uint64_t fifo_pop(struct fifo *fifo)
{
	return fifo->sequences[fifo->head++ % MAX_WINDOW];
}

static uint64_t payload_of(const struct dctcp *dctcp, uint64_t sequence)
{
	uint64_t before = sequence % dctcp->write_packets * TRAFFIC_PAYLOAD;

	return min_u64(dctcp->write_size - before, TRAFFIC_PAYLOAD);
}

static void inject(const struct host *from, const struct host *to,
		   const struct segment_header *header, size_t length)
{
	struct datagram_pool *pool = &from->fabric->switching.pool;
	struct datagram *datagram = datagram_get(pool);

	memcpy(datagram->bytes, header, sizeof(*header));
	datagram->source = from->end_node.slot;
	datagram->destination = to->end_node.slot;
	datagram->path = 0;
	header->connection->counters.packets_sent++;
	fabric_inject(from->fabric, datagram_cut(pool, datagram, length));
}

static void restart_rto(struct dctcp *dctcp)
{
	const struct fabric *fabric = dctcp->stream->from->fabric;
	uint64_t rto = max_u64(MIN_RTO, RTO_ROUND_TRIPS * fabric_round_trip(&fabric->config));

	timer_cancel(&fabric->loop->timers, &dctcp->rto);
	if (fifo_length(&dctcp->in_flight))
		timer_set(&fabric->loop->timers, &dctcp->rto, fabric->loop->now + rto);
}

/* Returns false if there is nothing to send. */
static bool next_sequence(struct dctcp *dctcp, uint64_t *sequence)
{
	while (fifo_length(&dctcp->lost)) {
		*sequence = fifo_pop(&dctcp->lost);
		if (*sequence >= dctcp->una) {
			dctcp->counters.packets_resent++;
			return true;
		}
	}
	if (dctcp->next == min_u64(dctcp->end, dctcp->una + MAX_WINDOW))
		return false;
	*sequence = dctcp->next++;
	return true;
}

/* As with TCP Small Queues, a packet waits in the socket until the host's link is free. */
static void send_one(struct dctcp *dctcp)
{
	struct segment_header header = { .connection = dctcp,
					 .transmission = dctcp->in_flight.tail };
	const struct stream *stream = dctcp->stream;

	if (host_link_is_busy(stream->from) || fifo_length(&dctcp->in_flight) >= dctcp->cwnd ||
	    !next_sequence(dctcp, &header.sequence))
		return;
	fifo_push(&dctcp->in_flight, header.sequence);
	if (fifo_length(&dctcp->in_flight) == 1)
		restart_rto(dctcp);
	inject(stream->from, stream->to, &header,
	       WIRE_FULL_PACKET_HEADER + payload_of(dctcp, header.sequence));
}

static void reduce_cwnd(struct dctcp *dctcp, uint64_t transmission, uint32_t alpha)
{
	if (transmission < dctcp->recover)
		return;
	dctcp->recover = dctcp->in_flight.tail;
	dctcp->cwnd = max_u64(dctcp->cwnd - dctcp->cwnd * alpha / ALPHA_ONE / 2, MIN_CWND);
	dctcp->ssthresh = dctcp->cwnd;
}

static void increase_cwnd(struct dctcp *dctcp)
{
	if (dctcp->cwnd == MAX_WINDOW || 2 * (fifo_length(&dctcp->in_flight) + 1) < dctcp->cwnd)
		return;
	if (dctcp->cwnd < dctcp->ssthresh || ++dctcp->acks_since_increase >= dctcp->cwnd) {
		dctcp->acks_since_increase = 0;
		dctcp->cwnd++;
	}
}

static void update_alpha(struct dctcp *dctcp, const struct segment_header *ack)
{
	dctcp->acks++;
	dctcp->marks += ack->echoes_mark;
	if (ack->transmission < dctcp->window_end)
		return;
	dctcp->alpha = (dctcp->alpha * (ALPHA_GAIN - 1) + ALPHA_ONE * dctcp->marks / dctcp->acks) /
		       ALPHA_GAIN;
	dctcp->acks = dctcp->marks = 0;
	dctcp->window_end = dctcp->in_flight.tail;
}

static void advance_una(struct dctcp *dctcp, uint64_t una)
{
	while (dctcp->una < una) {
		if (++dctcp->una % dctcp->write_packets == 0)
			traffic_write_ended(dctcp->traffic, dctcp->stream);
	}
}

/* The path delivers in order, so an ACK shows that the unacknowledged packets before it are lost. */
static void receive_ack(struct dctcp *dctcp, const struct segment_header *ack)
{
	while (dctcp->in_flight.head <= ack->transmission) {
		uint64_t transmission = dctcp->in_flight.head;
		uint64_t sequence = fifo_pop(&dctcp->in_flight);

		if (transmission != ack->transmission && sequence >= ack->sequence) {
			fifo_push(&dctcp->lost, sequence);
			reduce_cwnd(dctcp, transmission, ALPHA_ONE);
		}
	}
	update_alpha(dctcp, ack);
	if (ack->echoes_mark)
		reduce_cwnd(dctcp, ack->transmission, dctcp->alpha);
	else if (ack->transmission >= dctcp->recover)
		increase_cwnd(dctcp);
	restart_rto(dctcp);
	advance_una(dctcp, ack->sequence);
	send_one(dctcp);
}

static void time_out(struct timer *timer)
{
	struct dctcp *dctcp = container_of(timer, struct dctcp, rto);

	dctcp->counters.timeouts++;
	while (fifo_length(&dctcp->in_flight))
		fifo_push(&dctcp->lost, fifo_pop(&dctcp->in_flight));
	reduce_cwnd(dctcp, dctcp->in_flight.tail, ALPHA_ONE);
	dctcp->cwnd = 1;
	send_one(dctcp);
}

static void receive_data(struct dctcp *dctcp, struct segment_header *header, bool marked)
{
	if (header->sequence < dctcp->receive_next ||
	    dctcp->received[header->sequence % MAX_WINDOW]) {
		dctcp->counters.frames_duplicate++;
	} else {
		dctcp->received[header->sequence % MAX_WINDOW] = true;
		traffic_count_placed(dctcp->traffic, dctcp->stream,
				     payload_of(dctcp, header->sequence));
	}
	while (dctcp->received[dctcp->receive_next % MAX_WINDOW])
		dctcp->received[dctcp->receive_next++ % MAX_WINDOW] = false;
	header->is_ack = true;
	header->echoes_mark = marked;
	header->sequence = dctcp->receive_next;
	inject(dctcp->stream->to, dctcp->stream->from, header, ACK_LENGTH);
}

/* TCP drops a trimmed packet, as it does any that is too short. */
static void receive(struct end_node *end_node, const struct datagram *datagram)
{
	struct segment_header header;

	memcpy(&header, datagram->bytes, sizeof(header));
	if (header.is_ack)
		receive_ack(header.connection, &header);
	else if (datagram->length ==
		 WIRE_FULL_PACKET_HEADER + payload_of(header.connection, header.sequence))
		receive_data(header.connection, &header, datagram->marked);
}

static void drained(struct end_node *end_node)
{
	struct host *host = container_of(end_node, struct host, end_node);

	if (host->dctcp)
		send_one(host->dctcp);
}

static struct dctcp *open_connection(struct traffic *traffic, struct stream *stream, uint64_t size)
{
	struct dctcp *dctcp = allocate(1, sizeof(*dctcp));

	dctcp->traffic = traffic;
	dctcp->stream = stream;
	dctcp->write_size = size;
	dctcp->write_packets = divide_up(size, TRAFFIC_PAYLOAD);
	dctcp->cwnd = INITIAL_CWND;
	dctcp->ssthresh = MAX_WINDOW;
	dctcp->alpha = ALPHA_ONE;
	timer_init(&dctcp->rto, time_out);
	stream->from->end_node.receive = stream->to->end_node.receive = receive;
	stream->from->end_node.drained = stream->to->end_node.drained = drained;
	return dctcp;
}

void dctcp_write(struct traffic *traffic, struct stream *stream, uint64_t size)
{
	struct host *host = stream->from;

	if (!host->dctcp)
		host->dctcp = open_connection(traffic, stream, size);
	host->dctcp->end += host->dctcp->write_packets;
	send_one(host->dctcp);
}

void dctcp_add_counters(const struct host *host, struct braid_transport_counters *sum)
{
	if (!host->dctcp)
		return;
	sum->packets_sent += host->dctcp->counters.packets_sent;
	sum->packets_resent += host->dctcp->counters.packets_resent;
	sum->frames_duplicate += host->dctcp->counters.frames_duplicate;
	sum->timeouts += host->dctcp->counters.timeouts;
}
