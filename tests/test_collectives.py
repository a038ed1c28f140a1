# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""In-network collectives, through libfabric's calls and real braid-switch processes."""

import re
import socket

import pytest

from harness import build
from harness.promises import HARSH, Play, keep, promises_of

MIB = 1 << 20
TIMEOUT = {"FI_BRAID_TIMEOUT": "2s"}

EXACT = [promise for promise in promises_of("collectives") if "16_mib" not in promise[1]]
OWN_TESTS = ("death", "join_that", "member_that_computes", "crowd")
REFUSALS = [promise for promise in promises_of("groups") if not promise[1].startswith(OWN_TESTS)]

under_faults = pytest.mark.fabric(faults=HARSH)


def each_of(promises):
    return pytest.mark.parametrize("promise", promises, ids=lambda promise: promise[1])


def make_tree(start_switch, places, *options):
    """places has a letter for each member: r for the root, and any other for a leaf."""
    tree = {"r": start_switch(*options)}
    for leaf in sorted(set(places) - {"r"}):
        tree[leaf] = start_switch("--parent", tree["r"].address, *options)
    return tree


def keep_in_tree(promise, machine, start_switch, places, **env):
    tree = make_tree(start_switch, places)
    (result,) = keep(promise, machine, timeout=280,
                     env={"SWITCHES": " ".join(tree[place].address for place in places), **env})
    assert all(switch.await_empty()["calls"] > 0 for switch in tree.values())
    assert machine.traffic()["sends"] > 0
    return result


@under_faults
@each_of(EXACT)
def test_two_level_tree_under_faults(hosts, start_switch, promise):
    keep_in_tree(promise, hosts[0], start_switch, "abrab", STRIDE="5")
    assert hosts[0].traffic()["packets_resent"] > 0


@under_faults
@each_of(EXACT)
@pytest.mark.parametrize("places", [
    pytest.param(places, marks=pytest.mark.long)
    for places in [*("r" * members for members in range(1, 9)), "abbacabc"]])
def test_every_size_of_group_under_faults(hosts, start_switch, promise, places):
    keep_in_tree(promise, hosts[0], start_switch, places)


@pytest.mark.parametrize("places", ["r", "r" * 11], ids=["one", "more_than_a_batch"])
def test_smallest_and_widest(hosts, start_switch, places):
    keep_in_tree(("collectives", "lengths_around_each_threshold_are_exact"), hosts[0],
                 start_switch, places)


@each_of([pytest.param(promise, marks=() if "threshold" in promise[1] else pytest.mark.long)
          for promise in EXACT + REFUSALS])
def test_pci(cluster, start_switch, promise):
    keep_in_tree(promise, cluster[0], start_switch, "aba", STRIDE="11")


@pytest.mark.long
@under_faults
@each_of(EXACT)
def test_pci_under_faults(cluster, start_switch, promise):
    test_pci(cluster, start_switch, promise)
    assert cluster[0].traffic()["packets_resent"] > 0


def test_each_of_8_members_sends_its_buffer_once(hosts, start_switch):
    result = keep_in_tree(("collectives", "one_allreduce_of_16_mib"), hosts[0], start_switch,
                          "r" * 8)
    sent = [int(count) for count in re.findall(r"bytes_sent=(\d+)", result.stderr)]
    assert len(sent) == 8 and all(16 * MIB <= count <= 1.02 * 16 * MIB for count in sent)


@under_faults
@each_of(REFUSALS)
def test_refusals(hosts, start_switch, promise):
    keep_in_tree(promise, hosts[0], start_switch, "aba")


def test_crowd_that_does_not_poll_holds_up_nobody_else(hosts, start_switch):
    keep_in_tree(("groups", "crowd_that_does_not_poll_holds_up_nobody_else"), hosts[0],
                 start_switch, "r" * 8)


def play(name, machine, addresses):
    playing = Play(("groups", name), machine.folder)
    return playing, [playing.start(rank, machine, env={**TIMEOUT, "FI_BRAID_SWITCH": address})
                     for rank, address in enumerate(addresses)]


@pytest.mark.parametrize("victim", ["member", "b", "r", "restarted", "stopped"])
def test_death_fails_every_member_in_time_and_frees_the_group(hosts, start_switch, victim):
    tree = make_tree(start_switch, "ab", "--timeout", "4s")
    playing, ranks = play("death_fails_every_pending_call_in_time", hosts[0],
                          [tree[place].address for place in "aab"])
    for rank in range(3):
        playing.expect(rank, "ready")
    if victim == "member":
        ranks.pop().kill()
    elif victim == "stopped":
        tree.pop("r").close()
    else:
        dead = tree.pop("r" if victim == "restarted" else victim)
        dead.kill()
        if victim == "restarted":
            tree["r"] = start_switch(listen=dead.address)
    for rank in ranks:
        assert re.match(r"collective with 127\.0\.0\.1:\d+: .*(died|switch)",
                        rank.wait().check().stdout)
    for switch in tree.values():
        switch.await_empty()


@pytest.mark.parametrize("victim", ["switch", "member"])
def test_death_costs_one_timeout_however_many_groups_wait(hosts, start_switch, victim):
    switch = start_switch("--timeout", "2s")
    playing, ranks = play("death_fails_a_crowd_of_groups_in_one_timeout", hosts[0],
                          [switch.address] * 3)
    for rank in range(3):
        playing.expect(rank, "ready")
    (switch if victim == "switch" else ranks.pop()).kill()
    playing.announce("killed")
    for rank in ranks:
        rank.wait().check()
    if victim == "member":
        switch.await_empty()


def test_join_after_an_unnoticed_outage_succeeds(hosts, start_switch):
    switch = start_switch()
    playing, ranks = play("join_that_follows_an_unnoticed_outage_succeeds", hosts[0],
                          [switch.address] * 3)
    for rank in range(3):
        playing.expect(rank, "ready")
    switch.kill()
    playing.announce("killed")
    for rank in range(3):
        playing.expect(rank, "computed")
    start_switch(listen=switch.address)
    playing.announce("restarted")
    for rank in ranks:
        rank.wait().check()


def test_member_that_never_joins_fails_the_join(hosts, start_switch):
    switch = start_switch("--timeout", "2s")
    _, ranks = play("join_that_cannot_end_well_fails_in_time", hosts[0], [switch.address] * 3)
    assert all("has died" in rank.wait().check().stderr for rank in ranks[:2])
    switch.await_empty()


def test_absent_switch_is_named(hosts):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        port = silent.getsockname()[1]
        _, ranks = play("join_that_cannot_end_well_fails_in_time", hosts[0],
                        [f" LocalHost : {port} "] * 3)
        assert f"127.0.0.1:{port}: the switch does not answer" in ranks[0].wait().check().stderr


def test_member_that_computes_is_not_dead(hosts, start_switch):
    _, ranks = play("member_that_computes_is_not_dead", hosts[0],
                    [start_switch("--timeout", "2s").address] * 3)
    for rank in ranks:
        rank.wait().check()


@pytest.mark.parametrize("setting, words", [
    (None, "FI_COLLECTIVE needs a switch"), ("node0", "is not HOST:PORT"),
    ("127.0.0.1:0", "is not HOST:PORT"), ("127.0.0.1:4792", None)])
def test_capability_needs_a_switch_to_be_named(hosts, setting, words):
    result = hosts[0].run("fi_info", "-p", "braid", "-c", "FI_COLLECTIVE",
                          env={"FI_BRAID_SWITCH": setting})
    assert result.status != 0 and words in result.stderr if words else result.status == 0


@pytest.mark.parametrize("options, status, words", [
    ([], 2, "--listen HOST:PORT is required"),
    (["--listen", "127.0.0.1"], 2, "is not HOST:PORT"),
    (["--listen", "127.0.0.1:0", "--timeout", "soon"], 2, "--timeout takes a time"),
    (["--listen", "127.0.0.1:0", "--faults", "lose=1%"], 2, "lose"),
    (["--listen", "127.0.0.1:0", "--sideways"], 2, 'unknown option "--sideways"'),
    (["--listen", "0.0.0.0:4792"], 1, "not the address of one machine"),
    (["--listen", "127.0.0.1:4792", "--parent", "127.0.0.1:4792"], 1, "its own parent")])
def test_bad_command_line_is_named(options, status, words):
    result = build.run(build.sanitized("bin/braid-switch"), *options, timeout=30)
    assert result.status == status and words in result.stderr


def test_port_in_use_is_named(start_switch):
    result = build.run(build.sanitized("bin/braid-switch"), "--listen", start_switch().address,
                       timeout=30)
    assert result.status == 1 and "in use" in result.stderr
