# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Pauses, kills and restarts ranks and switches under the jobs of switch_outages.c.

Timeouts have their default values, unless a test sets one.
"""

import os
import re
import signal
import time

import pytest

from harness.programs import DrivenCase

RANKS = 3


class Job:
    """A case of switch_outages.c, with a process for each rank. It has made its first calls."""

    def __init__(self, name, machine, switches, **env):
        self.driven = DrivenCase(("switch_outages", name), machine.directory, timeout=280)
        self.ranks = [
            self.driven.start(rank, machine, env={"FI_BRAID_SWITCH": switch.address, **env})
            for rank, switch in enumerate(switches)]
        for rank in range(RANKS):
            self.driven.expect(rank, "ready")

    def finish(self):
        """Lets the job finish. Returns the addresses that each rank warned were silent."""
        self.driven.announce("resume")
        return [re.findall(r"(127\.0\.0\.1:\d+).* silent", rank.wait().check().stderr)
                for rank in self.ranks]


def pause(processes, seconds):
    for process in processes:
        os.kill(process.pid, signal.SIGSTOP)
    time.sleep(seconds)
    for process in processes:
        os.kill(process.pid, signal.SIGCONT)


@pytest.mark.parametrize("seconds", [13, pytest.param(180, marks=pytest.mark.long)])
@pytest.mark.parametrize("paused", ["job", "rank", "switch"])
def test_paused_job_continues_with_exact_sums(hosts, start_switch, paused, seconds):
    switch = start_switch()
    # The idle job starts last, so that the pause finds its last call's keep-alive still posted.
    busy, idle = (Job(name, hosts[0], [switch] * RANKS)
                  for name in ("busy_job_continues", "idle_job_continues"))
    pause({"job": idle.ranks + busy.ranks, "rank": [idle.ranks[1], busy.ranks[1]],
           "switch": [switch.process]}[paused], seconds)
    warnings = busy.finish()
    assert idle.finish() == [[]] * RANKS
    named_by_switch = re.findall(r"(\S+) has been silent", switch.errors())
    assert len(set(named_by_switch)) == len(named_by_switch) == {
        "job": 2 * RANKS, "rank": 2, "switch": 0}[paused]
    if paused == "rank":
        assert len(warnings[0]) == 1 and warnings[0][0] in named_by_switch
    else:
        assert warnings == [[switch.address] if paused == "switch" else []] * RANKS


def test_paused_switch_does_not_keep_a_job_from_ending(hosts, start_switch):
    switch = start_switch()
    job = Job("job_ends_with_no_further_call", hosts[0], [switch] * RANKS)
    os.kill(switch.process.pid, signal.SIGSTOP)
    try:
        # Closing gives up on the switch before a warning of its silence is due.
        assert job.finish() == [[]] * RANKS
    finally:
        os.kill(switch.process.pid, signal.SIGCONT)
    switch.await_empty()


def test_timeout_of_the_members_holds_though_the_switch_has_a_longer_one(hosts, start_switch):
    job = Job("waiting_job_fails", hosts[0], [start_switch()] * RANKS, FI_BRAID_TIMEOUT="2s")
    os.kill(job.ranks[0].pid, signal.SIGSTOP)
    for rank in job.ranks[1:]:
        assert "has died, or cannot be reached" in rank.wait().check().stdout
    job.ranks[0].kill()


@pytest.mark.parametrize("victim", ["rank", "switch"])
def test_death_is_named_without_a_timeout(hosts, start_switch, victim):
    switch = start_switch()
    job = Job("waiting_job_fails", hosts[0], [switch] * RANKS)
    (switch if victim == "switch" else job.ranks[0]).kill()
    for rank in job.ranks[1:]:
        named = re.match(r"collective with (\S+): .*died", rank.wait().check().stdout)[1]
        assert (named == switch.address) == (victim == "switch")


class Tree:
    """A root switch and a leaf switch. Ranks 0 and 2 use the leaf, and rank 1 uses the root."""

    def __init__(self, start_switch):
        self._start = start_switch
        self.switches = {"root": start_switch()}
        self._options = {"root": [], "leaf": ["--parent", self.switches["root"].address]}
        self.switches["leaf"] = start_switch(*self._options["leaf"])
        self.placement = [self.switches[name] for name in ("leaf", "root", "leaf")]

    def start_again(self, name):
        self.switches[name] = self._start(*self._options[name], listen=self.switches[name].address)


@pytest.mark.parametrize("victim", ["root", "leaf"])
@pytest.mark.parametrize("state, stop_method", [
    ("idle", "kill"), ("idle", "close"), ("busy", "close"), ("waiting", "close")])
def test_job_rejoins_a_restarted_switch(hosts, start_switch, state, stop_method, victim):
    tree = Tree(start_switch)
    job = Job(f"{state}_job_continues", hosts[0], tree.placement)
    getattr(tree.switches[victim], stop_method)()
    tree.start_again(victim)
    assert job.finish() == [[]] * RANKS
    assert all(switch.await_empty()["calls"] > 0 for switch in tree.switches.values())


def test_job_on_pci_rejoins_a_restarted_switch(cluster, start_switch):
    test_job_rejoins_a_restarted_switch(cluster, start_switch, "idle", "kill", "leaf")


@pytest.mark.parametrize("victim, stop_method, comes_back", [
    ("root", "kill", False), ("leaf", "close", False), ("root", "kill", True),
    ("leaf", "kill", True)])
def test_call_that_finds_the_switch_down_has_no_effect_at_any_rank(
        hosts, start_switch, victim, stop_method, comes_back):
    tree = Tree(start_switch)
    job = Job("call_has_no_effect_anywhere", hosts[0], tree.placement)
    getattr(tree.switches[victim], stop_method)()
    job.driven.announce("down")
    job.driven.expect(0, "failed")
    if comes_back:
        tree.start_again(victim)
    job.driven.announce("resume")
    for rank in job.ranks[1:]:
        assert tree.switches[victim].address in rank.wait().check().stdout
    job.driven.announce("end")
    job.ranks[0].wait().check()
