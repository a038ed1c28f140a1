# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs bulk traffic (tests/network/flows.c) across a topology, for as long as a test wants."""

MIB = 1 << 20
POLL_SECONDS = 0.02


class Flow:
    """Sends from the topology's sender to its receiver, which checks every byte, until finish()."""

    def __init__(self, topology, env=None):
        self._network = topology.network
        self._directory = topology.machines[0].directory
        (self._directory / "arrivals").touch()
        self._ranks = [machine.start(machine.program("flows"), "flow_arrives_whole_and_in_order",
                                     rank, self._directory, env=env)
                       for rank, machine in enumerate(topology.machines)]

    def _received(self):
        whole_lines = (self._directory / "arrivals").read_text().split("\n")[:-1]
        return sum(int(line.split()[1]) for line in whole_lines)

    def transfer(self, size):
        """Waits until `size` more bytes arrive, and returns each path's share of that traffic."""
        goal, before = self._received() + size, self._network.carried()
        while self._received() < goal:
            for rank in self._ranks:  # their timeouts bound this loop
                assert not rank.ended(within=POLL_SECONDS), str(rank.wait())
        sizes = [now - then for now, then in zip(self._network.carried(), before)]
        return [each / sum(sizes) for each in sizes]

    def kill_receiver(self):
        """Kills the receiver, and returns the sender's process."""
        receiver, sender = self._ranks
        receiver.kill()
        receiver.wait()
        return sender

    def finish(self):
        (self._directory / "stop").touch()
        for rank in self._ranks:
            rank.wait().check()
