// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Test cases in which a local peer is killed, corrupts shared memory, or is another user's. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/harness/message.h"
#include "tests/harness/oob.h"
#include "tests/harness/pages.h"
#include "tests/harness/pattern.h"
#include "tests/harness/pauses.h"
#include "tests/harness/mappings.h"
#include "util/system.h"

#define HUGE (64 * MIB)
#define DEATH_NOTICE (2 * SEC)
#define OTHER_USER 12345

static struct endpoint *self;
static struct name peer;

static void connect_ranks(void)
{
	const struct message message = { .size = SMALL };

	self = endpoint_open();
	peer = swap_names(self);
	expect_sent(post_send(self, &peer, message));
	expect_message(post_receive(self, just(message)), message);
}

/* The survivor must still work, with a new peer. */
static void assert_healthy(void)
{
	transfer(self, endpoint_open(), MESSAGE(.size = LARGE, .tag = 1));
}

static struct op *post_huge(int sender, uint8_t *buffer)
{
	struct op *op = op_new(self, 0);
	fi_addr_t address = address_of(self, &peer);

	if (my_rank() == sender)
		post(fi_tsend(self->ep, buffer, HUGE, NULL, address, 0, op));
	else
		post(fi_trecv(self->ep, buffer, HUGE, NULL, address, 0, 0, op));
	return op;
}

/* The test kills rank 1 during an endless stream, in which both ranks do little else but copy. */
static void die_during_copy(int sender)
{
	uint8_t *buffer = pages_private(HUGE);
	uint64_t dead_since = 0;
	struct op *op;

	connect_ranks();
	ASSERT(!op_wait(post_huge(sender, buffer)));
	announce("streaming");
	do {
		for (op = post_huge(sender, buffer); !op->done; progress()) {
			if (!my_rank() && !dead_since && is_published(DRIVER_RANK, "dead"))
				dead_since = braid_now();
			ASSERT(!dead_since || running_time_since(dead_since) < DEATH_NOTICE);
		}
	} while (!op->result.err);
	ASSERT_EQUAL(op->result.err, FI_ECONNRESET);
	await(DRIVER_RANK, "dead");
	assert_healthy();
}

TEST(sender_is_killed_during_a_copy)
{
	die_during_copy(1);
}

TEST(receiver_is_killed_during_a_copy)
{
	die_during_copy(0);
}

static struct iovec channels[2];
static size_t channel_count;

static void note_channel(uint8_t *start, size_t size)
{
	ASSERT(channel_count < ARRAY_SIZE(channels));
	channels[channel_count++] = (struct iovec){ start, size };
}

/* It writes through second mappings, since the provider unmaps a channel as it finds garbage. */
static void scribble_from(size_t offset)
{
	ASSERT_EQUAL(for_each_shared_mapping(note_channel), ARRAY_SIZE(channels));
	for (size_t i = 0; i < channel_count; i++) {
		channels[i].iov_base = mremap(channels[i].iov_base, 0, channels[i].iov_len,
					      MREMAP_MAYMOVE);
		ASSERT(channels[i].iov_base != MAP_FAILED);
	}
	for (size_t i = 0; i < channel_count; i++)
		pattern_fill(channels[i].iov_base + offset, channels[i].iov_len - offset, i);
}

/* An operation of each rank is waiting for the other when rank 1 overwrites both channels. */
static void survive_garbage(size_t offset)
{
	struct op *send;

	connect_ranks();
	send = post_send(self, &peer, MESSAGE(.size = LARGE));
	meet("sent");
	if (my_rank())
		scribble_from(offset);
	meet("scribbled");
	post_send(self, &peer, MESSAGE(.size = SMALL, .tag = 2));
	ASSERT(op_wait(send));
	assert_healthy();
	meet("done");
}

TEST(garbage_in_whole_channels)
{
	survive_garbage(0);
}

TEST(garbage_in_the_rings_alone)
{
	survive_garbage(PAGE);
}

/* Any user can read the names of abstract sockets. This finds the one that the process has. */
static socklen_t find_listener(struct sockaddr_un *name)
{
	FILE *sockets = fopen("/proc/net/unix", "r");
	char line[256], *found = NULL;

	ASSERT(sockets);
	while (!found && fgets(line, sizeof(line), sockets))
		found = strstr(line, "@braid-shm-");
	fclose(sockets);
	ASSERT(found);
	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	ASSERT(sscanf(found + 1, "%100s", name->sun_path + 1) == 1);
	return offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name->sun_path + 1);
}

static int connect_as(uid_t user, const struct sockaddr_un *name, socklen_t size)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	ASSERT(!seteuid(user));
	ASSERT(!connect(fd, (const struct sockaddr *)name, size));
	ASSERT(!seteuid(0));
	return fd;
}

/* It runs as root in a guest. Connections are accepted in order, so the first is still open. */
TEST(listener_hangs_up_on_another_user)
{
	struct sockaddr_un name;
	struct pollfd own = { .events = POLLIN };
	socklen_t size;
	char byte;

	self = endpoint_open();
	size = find_listener(&name);
	own.fd = connect_as(0, &name, size);
	ASSERT_EQUAL(read(connect_as(OTHER_USER, &name, size), &byte, 1), 0);
	ASSERT_EQUAL(poll(&own, 1, 0), 0);
}

/* Another user takes over the name of an endpoint that has closed. It must be given no memory. */
TEST(sender_hangs_up_on_another_user)
{
	struct endpoint *closed = endpoint_open();
	int impostor = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	struct sockaddr_un name;
	socklen_t size = find_listener(&name);
	char byte;

	peer = closed->name;
	endpoint_close(closed);
	ASSERT(!seteuid(OTHER_USER));
	ASSERT(!bind(impostor, (struct sockaddr *)&name, size) && !listen(impostor, 1));
	ASSERT(!seteuid(0));
	self = endpoint_open();
	ASSERT(op_wait(post_send(self, &peer, MESSAGE(.size = SMALL))));
	ASSERT_EQUAL(read(accept(impostor, NULL, NULL), &byte, 1), 0);
}
