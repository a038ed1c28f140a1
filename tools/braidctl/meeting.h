/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The TCP connection by which the two ends of a ping learn each other's addresses. */
#ifndef BRAIDCTL_MEETING_H
#define BRAIDCTL_MEETING_H

#include "lib/error.h"
#include "lib/service.h"

#define MEETING_PORT 4793

/* Each returns a descriptor, or a negative errno. The first takes any address if name is empty. */
int meeting_listen(struct braid_service *where, struct braid_error *error);
int meeting_call(const struct braid_service *where, struct braid_error *error);

/* Gives one's own bytes, and takes as many of the other's. Returns whether they came in time. */
bool meeting_swap(int fd, const void *own, void *theirs, size_t size);

#endif
