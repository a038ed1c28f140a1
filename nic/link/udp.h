/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The internals of the UDP link, in the order of their files: udp_socket.c opens sockets,
 * udp_paths.c keeps one for each path, udp_send.c and udp_receive.c move packets, and udp_errors.c
 * reads ICMP errors.
 */
#ifndef BRAID_NIC_LINK_UDP_H
#define BRAID_NIC_LINK_UDP_H

#include <netinet/udp.h>
#include <stdatomic.h>
#include <time.h>

#include "nic/link/udp_link.h"

/* glibc 2.28 defines neither of these. */
#ifndef UDP_SEGMENT
#define UDP_SEGMENT 103
#endif
#ifndef UDP_GRO
#define UDP_GRO 104
#endif

/*
 * Opens the listening socket, which is non-blocking, sends ECT(0), and has the largest buffers
 * allowed. If local->port is zero, it is set to a free port of the range. Returns the socket or a
 * negative errno, and stores the listener's marker socket (guard.h) in *marker.
 */
int udp_listen(struct braid_sockaddr *local, struct braid_ports range, int *marker);
/* Opens a path's socket in the same way, but with a minimal receive buffer: nobody reads it. */
int udp_open_source(const struct braid_ip *ip, struct braid_ports range, unsigned int path);
/* Returns how many ports at the end of the range are source ports. The rest are for listeners. */
unsigned int udp_source_ports(struct braid_ports range);
uint32_t udp_rcvbuf(int fd);

/* Clears Don't Fragment on an IPv4 socket, or sets it again. A new socket has it set. */
void udp_allow_fragments(int fd, bool allowed);

/* A path's socket is connected once it has sent enough single packets in a row to one peer. */
struct udp_connect_cache {
	struct braid_sockaddr to;
	uint16_t packets; /* how many in a row went there, up to the threshold */
	bool connected;
};

/* One socket for each path, since a path is the UDP source port that ECMP switches hash. */
struct udp_paths {
	struct braid_ip ip;
	struct braid_ports range;
	int listener; /* not owned; also path 0's socket, except while it is stuck full */
	atomic_bool errors_queued; /* a send failed, so the listener's error queue must be read */
	uint64_t listener_check_at; /* when to check if a stuck listener has room, or NEVER */
	uint64_t fragmenting; /* a bit for each path whose socket has Don't Fragment cleared */
	uint64_t open_after; /* after a failure to open a socket, the time of the next try */
	int fds[BRAID_MAX_PATHS]; /* negative until first used */
	uint64_t stuck_since[BRAID_MAX_PATHS]; /* since when the socket is full, or NEVER */
	struct udp_connect_cache connect_caches[BRAID_MAX_PATHS];
};

void udp_paths_init(struct udp_paths *paths, int listener, const struct braid_ip *ip,
		    struct braid_ports range);
void udp_paths_close(struct udp_paths *paths);
/* Opens the path's socket if need be. Returns the path, or a substitute if that fails. */
unsigned int udp_path_open(struct udp_paths *paths, unsigned int path, uint64_t now);
/*
 * Call this before a send without GSO. Returns true if the socket is connected to `to`, so that the
 * send needs no address.
 */
bool udp_path_try_connect(struct udp_paths *paths, unsigned int path,
			  const struct braid_sockaddr *to);
/* Calls udp_allow_fragments() on the path's socket, unless the setting is already right. */
void udp_path_allow_fragments(struct udp_paths *paths, unsigned int path, bool allowed);
/*
 * These report that a path's socket accepted packets, or is full. A socket that stays full is
 * replaced.
 */
void udp_path_sent(struct udp_paths *paths, unsigned int path);
void udp_path_full(struct udp_paths *paths, unsigned int path, uint64_t now);
/* Gives path 0 back to the listening socket once that has room again. */
void udp_paths_restore_listener(struct udp_paths *paths, uint64_t now);

/* A stage takes no more packets once it has reached either limit. */
#define UDP_STAGE_BATCHES 32
#define UDP_STAGE_BYTES (128 * KIB)
/* What a full socket leaves of an offloaded stage is joined with the next stage. */
#define UDP_MAX_GSO_BATCHES (2 * UDP_STAGE_BATCHES)

/*
 * Consecutive packets for one peer and path, which GSO sends as one datagram. They have the same
 * size, except that the last may be shorter.
 */
struct udp_gso_batch {
	struct braid_sockaddr to;
	uint16_t path;
	uint32_t offset; /* in udp_stage.bytes */
	uint32_t length; /* of all the packets together */
	uint32_t segment; /* the size of each packet */
};

/* Packets that have yet to be sent. */
struct udp_stage {
	unsigned int batch_count;
	uint32_t used; /* of bytes[] */
	struct udp_gso_batch batches[UDP_MAX_GSO_BATCHES];
	uint8_t bytes[2 * UDP_STAGE_BYTES];
};

/*
 * Stages outgoing packets until a flush, and keeps those that a full socket did not accept. While a
 * stage is offloaded, the link's own thread only opens paths, and uses the atomic fields.
 */
struct udp_sender {
	struct udp_paths paths;
	_Atomic uint64_t gso_from; /* GSO is off until this time; NEVER if the kernel lacks it */
	bool may_fragment; /* packets go over IPv4, and can leave this host */
	uint32_t max_packet;

	bool blocked; /* udp_buffer() has returned NULL since the last flush */
	uint64_t now; /* the time of the last flush */
	uint64_t deadline; /* when the next flush is due */

	struct braid_udp_offload *offload; /* or NULL */
	bool is_offloaded; /* the offload's thread may be sending `other` */
	unsigned int burst; /* how many stages have filled since the last flush */
	unsigned int last_burst; /* the same, before the latest flush at which that was not zero */

	struct udp_stage *filling, *other;
	struct udp_stage stages[2];
};

/* The sender must be zeroed beforehand. It does not take ownership of the socket. */
void udp_sender_init(struct udp_sender *sender, int fd, const struct braid_link *link,
		     const struct braid_udp_config *config);
/* udp_buffer() and udp_send() implement buffer() and send() of struct braid_link. */
void *udp_buffer(struct udp_sender *sender);
void udp_send(struct udp_sender *sender, const struct braid_sockaddr *to, unsigned int path,
	      size_t length);
void udp_flush(struct udp_sender *sender, uint64_t now);
void udp_finish_offload(struct udp_sender *sender);

/* Returns the buffer that udp_buffer() last returned. */
static inline const void *udp_buffered(const struct udp_sender *sender)
{
	return sender->filling->bytes + sender->filling->used;
}

/* The most datagrams that one recvmmsg() reads. */
#define UDP_MAX_DATAGRAMS 8

/*
 * One received datagram, in which GRO may have joined several packets from one source. Each has
 * `segment` bytes, except that the last may be shorter.
 */
struct udp_datagram {
	struct braid_rx_meta meta;
	uint16_t port; /* the source port */
	const uint8_t *bytes;
	size_t length;
	size_t segment;
};

/* Space for a datagram's ancillary data: its timestamp, GRO segment size and traffic class. */
union udp_rx_cmsgs {
	char bytes[CMSG_SPACE(sizeof(struct timespec)) + 2 * CMSG_SPACE(sizeof(int))];
	size_t alignment;
};

struct udp_receiver {
	int fd;
	bool errors_queued; /* a receive failed, so the socket's error queue must be read */
	struct mmsghdr messages[UDP_MAX_DATAGRAMS];
	struct iovec iovs[UDP_MAX_DATAGRAMS];
	struct sockaddr_storage sources[UDP_MAX_DATAGRAMS];
	union udp_rx_cmsgs cmsgs[UDP_MAX_DATAGRAMS];
	uint8_t buffers[UDP_MAX_DATAGRAMS][64 * KIB];
};

void udp_receiver_init(struct udp_receiver *receiver, int fd, const struct braid_ip *ip);
/*
 * Each of these makes one system call, and returns how many datagrams it read. The data is valid
 * until the next call. A call that meets a socket error returns zero and sets errors_queued.
 *
 * udp_receive() measures each queue_delay up to `now`, which is on CLOCK_REALTIME, like the
 * kernel's timestamps. udp_receive_one() is faster. It is for a socket that was empty a moment ago,
 * and reports no queue_delay.
 */
unsigned int udp_receive(struct udp_receiver *receiver, const struct timespec *now,
			 struct udp_datagram datagrams[UDP_MAX_DATAGRAMS]);
unsigned int udp_receive_one(struct udp_receiver *receiver, struct udp_datagram *datagram);

static inline bool udp_cmsg_is(const struct cmsghdr *cmsg, int level, int type)
{
	return cmsg->cmsg_level == level && cmsg->cmsg_type == type;
}

#define UDP_MAX_QUOTES 32

/* The start of a packet that we sent to a closed port, as an ICMP port unreachable quotes it. */
struct udp_quote {
	struct braid_sockaddr to;
	uint16_t length;
	uint8_t bytes[256];
};

struct udp_quotes {
	unsigned int count;
	struct udp_quote items[UDP_MAX_QUOTES];
};

/*
 * Reads the socket's error queue. Port unreachables are appended to `quotes`, and other errors are
 * discarded. Returns true if the queue may hold more.
 */
bool udp_read_errors(int fd, struct udp_quotes *quotes);

#endif
