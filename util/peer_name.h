/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Names peers for people: by host, process and rank, as well as by IP address and UDP port. */
#ifndef BRAID_UTIL_PEER_NAME_H
#define BRAID_UTIL_PEER_NAME_H

#include "util/address.h"

/* What a process says of itself. It is all zeroes if unknown, and only messages rely on it. */
struct braid_process {
	__le32 pid;
	__le32 rank_plus_one; /* zero if no launcher gave a rank */
	char host[16]; /* padded with zeroes; a longer name has a tilde in place of its middle */
};

/* What an endpoint gives to its peers out of band. */
struct braid_name {
	struct braid_address address;
	struct braid_process process;
};
static_assert(sizeof(struct braid_name) == 56, "aws-ofi-nccl has room for no more");

void braid_identify_self(struct braid_process *process);
/* Finds the rank that a launcher put in an environment. get() works as getenv() does. */
bool braid_find_rank(const char *(*get)(const char *name, void *environment), void *environment,
		     uint32_t *rank);

#define BRAID_HOST_TEXT 64
#define BRAID_PEER_TEXT (BRAID_HOST_TEXT + BRAID_SOCKADDR_TEXT + 48)

/* Gives the host that the process names, or else the one in /etc/hosts, or else an empty text. */
const char *braid_format_host(const struct braid_ip *ip, const struct braid_process *process,
			      char text[BRAID_HOST_TEXT]);
/*
 * Gives as much as is known of "rank 1 (process 123) on node1 at 10.0.0.2:4000". For both functions,
 * process may be NULL.
 */
const char *braid_format_peer(const struct braid_sockaddr *nic, const struct braid_process *process,
			      char text[BRAID_PEER_TEXT]);

/* Names the host of an address. The text lasts until the block ends. */
static inline const char *braid_format_nic_of(const struct braid_address *address,
					      char text[BRAID_PEER_TEXT])
{
	struct braid_sockaddr nic = address_sockaddr(address);

	return braid_format_peer(&nic, NULL, text);
}
#define braid_nic_text(address) braid_format_nic_of(address, (char[BRAID_PEER_TEXT]){ 0 })

#endif
