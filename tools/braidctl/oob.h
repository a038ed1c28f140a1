/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The out-of-band TCP connection over which the two ends of a ping exchange their QP addresses. */
#ifndef BRAIDCTL_OOB_H
#define BRAIDCTL_OOB_H

#include "util/error.h"
#include "util/service.h"

#define OOB_DEFAULT_PORT 4793

/*
 * Both return a descriptor or a negative errno. oob_listen() binds to all addresses if the name is
 * empty, and stores the port that it got in service.
 */
int oob_listen(struct braid_service *service, struct braid_error *error);
int oob_connect(const struct braid_service *service, struct braid_error *error);

/* Sends size bytes and receives as many. Returns false on an error or a timeout. */
bool oob_exchange(int fd, const void *local, void *remote, size_t size);

#endif
