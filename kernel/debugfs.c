// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * /sys/kernel/debug/braid-SLOT/peers, which has one line for each peer that the NIC sends to. Only
 * root may read it, because it shows the peers of all users.
 */
#include <linux/debugfs.h>
#include <linux/seq_file.h>

#include "braid.h"

static int peers_show(struct seq_file *file, void *unused)
{
	struct braid_dev *dev = file->private;
	struct braid_response response;

	/* Each response describes several peers, so a command is needed only for the first. */
	for (u32 i = 0; i < BRAID_MAX_PEERS_LISTED && !seq_has_overflowed(file); i++) {
		const struct braid_peer *peer = &response.peers[i % BRAID_PEERS_PER_RESPONSE];
		int err = i % BRAID_PEERS_PER_RESPONSE ?
				  0 :
				  braid_admin_query(&dev->admin, BRAID_ADMIN_READ_PEERS, i,
						    &response);

		if (err || !peer->port)
			return err;
		seq_printf(file, "%pI6c %u %u %u %u %llu %llu %llu %llu %llu\n", peer->ip,
			   le16_to_cpu(peer->port), peer->paths, peer->paths_working,
			   peer->paths_failing, le64_to_cpu(peer->round_trip_ns),
			   le64_to_cpu(peer->bytes_in_flight), le64_to_cpu(peer->bytes_sent),
			   le64_to_cpu(peer->packets_sent), le64_to_cpu(peer->packets_resent));
	}
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(peers);

void braid_debugfs_add(struct braid_dev *dev)
{
	char name[32];

	snprintf(name, sizeof(name), KBUILD_MODNAME "-%s", pci_name(dev->hw.pdev));
	dev->debugfs = debugfs_create_dir(name, NULL);
	debugfs_create_file("peers", 0400, dev->debugfs, dev, &peers_fops);
}
