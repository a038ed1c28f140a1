// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The libfabric back end: tagged messages on the first RDM endpoint that $FI_PROVIDER offers, used
 * as MPI libraries use them.
 */
#include "benchmarks/speed/fabric.h"

static struct fabric_domain domain;
static struct fabric_endpoint self;

int backend_open(void)
{
	fabric_domain_open(&domain, FI_TAGGED, FI_THREAD_DOMAIN, FI_PROGRESS_UNSPEC);
	fabric_endpoint_open(&domain, &self, 0);
	return oob_rank();
}

/*
 * Some providers lose an injected message when its endpoint closes, so the last one gets a reply.
 */
void backend_close(void)
{
	static char last_reply;

	if (oob_rank()) {
		CHECK(fi_tsend(self.ep, &last_reply, 1, NULL, self.peer, 0, self.contexts));
		self.outstanding++;
		fabric_wait_for_all(&self);
	} else {
		backend_receive(&last_reply, 1, 1);
	}
	fabric_endpoint_close(&self);
	fabric_domain_close(&domain);
}

void backend_send(const void *buffer, size_t length, int count)
{
	int injects = count == 1 && length <= domain.info->tx_attr->inject_size;

	for (int i = 0; i < count; i++) {
		RETRY(&self, injects ? fi_tinject(self.ep, buffer, length, self.peer, 0) :
				       fi_tsend(self.ep, buffer, length, NULL, self.peer, 0,
						&self.contexts[i]));
		self.outstanding += !injects;
	}
	fabric_wait_for_all(&self);
}

void backend_receive(void *buffer, size_t length, int count)
{
	for (int i = 0; i < count; i++, self.outstanding++)
		CHECK(fi_trecv(self.ep, buffer, length, NULL, FI_ADDR_UNSPEC, 0, 0,
			       &self.contexts[i]));
	fabric_wait_for_all(&self);
}
