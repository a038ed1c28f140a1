// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Sets up and tears down a QP client's buffers, wr_ids and QP. */
#include "libbraid/device/qp_client.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

int qp_client_init(struct qp_client *client, struct mr_cache *mr_cache,
		   const struct qp_client_config *config)
{
	size_t size = qp_client_memory_size(config);
	uint16_t *stacks = malloc((config->wr_id_count + config->bounce_count) * sizeof(*stacks));
	int err = -ENOMEM;

	if (!stacks)
		return err;
	*client = (struct qp_client){
		.config = *config,
		.bounces = { .freed = stacks, .available = config->bounce_count },
		.wr_ids = { .freed = stacks + config->bounce_count,
			    .available = config->wr_id_count },
		.memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
			       0),
		.mr_cache = mr_cache,
	};
	if (client->memory != MAP_FAILED) {
		err = mr_get_private(mr_cache, client->memory, size, config->access, NULL,
				     &client->mr);
		if (!err)
			return 0;
		munmap(client->memory, size);
	}
	free(stacks);
	return err;
}

int qp_client_start(struct qp_client *client, const struct braid_qp_params *params,
		    struct braid_error *error)
{
	int err = qp_ring_create(&client->ring, client->mr_cache->device, params, error);

	if (err) {
		qp_client_destroy(client);
		return err;
	}
	for (uint32_t i = 0; i < client->config.receive_count; i++)
		qp_client_post_receive(client, i);
	return 0;
}

void qp_client_destroy(struct qp_client *client)
{
	mr_put(client->mr_cache, &client->mr);
	munmap(client->memory, qp_client_memory_size(&client->config));
	free(client->bounces.freed);
}
