# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid-cluster: clusters of QEMU guests joined by Braid NICs.

cli.py parses the command line. For `run`, run.py fills the cache, builds Braid, and starts
supervisor.py in a bwrap sandbox (sandbox.py). The supervisor starts each node's braid-nic (nic.py),
virtiofsd and QEMU (node.py, qemu.py), and any braid-switch (switch.py). In a guest, guest/init
starts the agent, which talks to the supervisor over virtio serial ports.

Every process of a run is in that one sandbox, which keeps runs apart and ends with braid-cluster.
Only the sockets of the NICs, the switch, `shell` and `fault` lead out of it.
"""
