/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The vfio-user server, which presents the PCI function to one client (QEMU) at a time. */
#ifndef BRAID_QEMU_VFIO_USER_H
#define BRAID_QEMU_VFIO_USER_H

#include <poll.h>

#include "qemu-device/function.h"
#include "qemu-device/vfio_channel.h"

struct vfio_server {
	struct function *function;
	struct vfio_channel channel;
	bool negotiated;
};

void vfio_server_init(struct vfio_server *server, struct function *function);

bool vfio_server_has_client(const struct vfio_server *server);
/* Takes ownership of a connected, non-blocking socket. */
void vfio_server_attach(struct vfio_server *server, int fd);
/* Disconnects the client, if there is one, and resets the function. */
void vfio_server_detach(struct vfio_server *server);

/* Returns what to poll. The descriptor is -1 if there is no client. */
struct pollfd vfio_server_pollfd(const struct vfio_server *server);
/* Serves a batch of requests. Detaches a client that has hung up or sent a malformed message. */
void vfio_server_serve(struct vfio_server *server);

#endif
