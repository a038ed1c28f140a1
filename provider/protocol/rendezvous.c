// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The part of a peer's state that an idle peer does without. */
#include "provider/protocol/internal.h"

bool msg_rendezvous_open(struct msg_peer *peer)
{
	struct msg_rendezvous *rendezvous;

	if (peer->rendezvous)
		return true;
	rendezvous = pool_take(&peer->endpoint->engine->rendezvous);
	if (!rendezvous)
		return false;
	*rendezvous = (struct msg_rendezvous){};
	list_init(&rendezvous->announced);
	list_init(&rendezvous->pulled);
	list_init(&rendezvous->aborts);
	list_init(&rendezvous->fetching);
	list_init(&rendezvous->fetches_due);
	list_init(&rendezvous->fetches_waiting);
	list_init(&rendezvous->prefetchable);
	peer->rendezvous = rendezvous;
	return true;
}

/* Whatever is on the other lists is counted by one of these, or waits behind one that is. */
static bool in_use(const struct msg_rendezvous *rendezvous)
{
	return !list_empty(&rendezvous->announced) || rendezvous->abort_count ||
	       rendezvous->unmatched || rendezvous->fetch_count;
}

void msg_rendezvous_trim(struct msg_peer *peer)
{
	if (!peer->rendezvous || in_use(peer->rendezvous))
		return;
	pool_return(&peer->endpoint->engine->rendezvous, peer->rendezvous);
	peer->rendezvous = NULL;
}
