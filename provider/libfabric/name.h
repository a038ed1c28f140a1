/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The names of endpoints, in each address format.
 *
 * In the native format, FI_FORMAT_UNSPEC, a name is a struct braid_name. An ordinary endpoint's has
 * its QP number, its random nonce and its process. A socket address has room for none, so it stands
 * for the well-known endpoint of the NIC at that IP address and UDP port, as a node and a service do.
 *
 * Some programs, such as fabtests' fi_rdm_stress, have room for only 32 bytes. They get a name with no
 * process, which only messages for people would have used.
 *
 * The contexts of a scalable endpoint have nonces that differ in their lowest byte. Its name is the
 * unresolved address of its first receive context.
 */
#ifndef BRAID_PROVIDER_LIBFABRIC_NAME_H
#define BRAID_PROVIDER_LIBFABRIC_NAME_H

#include "provider/libfabric/objects.h"

#define BRAID_CONTEXT_NONCE_MASK 0xffULL

/* Returns whether the format is FI_SOCKADDR, FI_SOCKADDR_IN or FI_SOCKADDR_IN6. */
bool braid_fi_is_sockaddr(uint32_t format);

/*
 * Only the result of fi_getname() tells whether an endpoint counts accesses to its MRs. These two make
 * an address in another way, and so assume that it does. The second takes one that a NIC has reported.
 */
struct braid_address braid_fi_well_known_address(const struct braid_sockaddr *host);
struct braid_address braid_fi_reported_address(const struct braid_address *address);

/* Returns the size of the name, which in FI_FORMAT_UNSPEC and FI_SOCKADDR depends on its content. */
size_t braid_fi_name_size(uint32_t format, const void *name);
/* Returns false if the name is not of that format. Its port may be zero. */
bool braid_fi_name_parse(uint32_t format, const void *name, size_t size,
			 struct braid_address *address);
/* Copies out the address as a name, as fi_getname() does. process may be NULL. */
int braid_fi_name_copy(uint32_t format, const struct braid_address *address,
		       const struct braid_process *process, void *name, size_t *size);
/* Replaces an info's src_addr or dest_addr. Returns false if memory is short. */
bool braid_fi_name_set(uint32_t format, const struct braid_address *address, void **name,
		       size_t *size);
/* Returns whether the info's src_addr asks for a well-known address, and if so stores that. */
bool braid_fi_source_of(const struct fi_info *info, struct braid_address *source);
/* Returns whether the address has the NIC's IP address, or the wildcard. */
bool braid_fi_is_address_of(const struct braid_address *address,
			    const struct braid_device_info *device);
/* Returns 0 if a peer can have this address, or -FI_EINVAL after a warning. */
int braid_fi_check_peer(const struct braid_address *address);

/*
 * Resolves a node and a service, either of which may be NULL, as getaddrinfo(3) does. family may be
 * AF_UNSPEC. flags are those of fi_getinfo(). Returns 0 or -FI_ENODATA.
 */
int braid_fi_resolve(const char *node, const char *service, int family, uint64_t flags,
		     struct braid_sockaddr *host);
/* Logs the endpoint's host and port, if those alone reach it. */
void braid_fi_log_listening(const struct msg_endpoint *endpoint);

#endif
