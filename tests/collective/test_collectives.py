# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs the cases of collectives.c and groups.c against real braid-switch processes."""

import re
import socket

import pytest

from harness import build
from harness.programs import HARSH, DrivenCase, run_case, cases_of

MIB = 1 << 20
TIMEOUT = {"FI_BRAID_TIMEOUT": "2s"}

EXACT = [case for case in cases_of("collectives") if "16_mib" not in case[1]]
# These cases of groups.c have Python tests of their own below.
DRIVEN_CASES = ("death", "join_that", "member_that_computes", "many_members")
GROUP_CASES = [case for case in cases_of("groups") if not case[1].startswith(DRIVEN_CASES)]

under_faults = pytest.mark.fabric(faults=HARSH)


def each_of(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case[1])


def start_tree(start_switch, placement, *options):
    """Starts the switches. placement has a letter for each rank, which names its switch:
    r for the root, and any other letter for a leaf."""
    tree = {"r": start_switch(*options)}
    for leaf in sorted(set(placement) - {"r"}):
        tree[leaf] = start_switch("--parent", tree["r"].address, *options)
    return tree


def run_in_tree(case, machine, start_switch, placement, **env):
    """Runs a case with all ranks in one process, and checks that the switches end up empty."""
    tree = start_tree(start_switch, placement)
    switches = " ".join(tree[letter].address for letter in placement)
    (result,) = run_case(case, machine, timeout=280, env={"SWITCHES": switches, **env})
    assert all(switch.await_empty()["calls"] > 0 for switch in tree.values())
    assert machine.traffic()["sends"] > 0
    return result


@under_faults
@each_of(EXACT)
def test_two_level_tree_under_faults(hosts, start_switch, case):
    run_in_tree(case, hosts[0], start_switch, "abrab", STRIDE="5")
    assert hosts[0].traffic()["packets_resent"] > 0


@under_faults
@each_of(EXACT)
@pytest.mark.parametrize("placement", [
    pytest.param(placement, marks=pytest.mark.long)
    for placement in [*("r" * members for members in range(1, 9)), "abbacabc"]])
def test_every_size_of_group_under_faults(hosts, start_switch, case, placement):
    run_in_tree(case, hosts[0], start_switch, placement)


@pytest.mark.parametrize("placement", ["r", "r" * 11], ids=["one", "more_than_a_batch"])
def test_smallest_and_widest_groups(hosts, start_switch, placement):
    run_in_tree(("collectives", "lengths_around_each_threshold_are_exact"), hosts[0],
                start_switch, placement)


@each_of([pytest.param(case, marks=() if "threshold" in case[1] else pytest.mark.long)
          for case in EXACT + GROUP_CASES])
def test_pci(cluster, start_switch, case):
    run_in_tree(case, cluster[0], start_switch, "aba", STRIDE="11")


@pytest.mark.long
@under_faults
@each_of(EXACT)
def test_pci_under_faults(cluster, start_switch, case):
    test_pci(cluster, start_switch, case)
    assert cluster[0].traffic()["packets_resent"] > 0


def test_each_of_8_members_sends_its_buffer_once(hosts, start_switch):
    result = run_in_tree(("collectives", "one_allreduce_of_16_mib"), hosts[0], start_switch,
                         "r" * 8)
    sent = [int(count) for count in re.findall(r" bytes_sent=(\d+)", result.stderr)]
    assert len(sent) == 8 and all(16 * MIB <= count <= 1.02 * 16 * MIB for count in sent)


@under_faults
@each_of(GROUP_CASES)
def test_group_errors(hosts, start_switch, case):
    run_in_tree(case, hosts[0], start_switch, "aba")


def test_many_members_that_do_not_poll_hold_up_nobody_else(hosts, start_switch):
    run_in_tree(("groups", "many_members_that_do_not_poll_hold_up_nobody_else"), hosts[0],
                start_switch, "r" * 8)


def start_ranks(name, machine, addresses):
    """Starts a case of groups.c as one process for each rank, with these switch addresses."""
    driven = DrivenCase(("groups", name), machine.directory)
    return driven, [driven.start(rank, machine, env={**TIMEOUT, "FI_BRAID_SWITCH": address})
                    for rank, address in enumerate(addresses)]


@pytest.mark.parametrize("victim", ["member", "b", "r"])
def test_death_fails_every_member_in_time_and_frees_the_group(hosts, start_switch, victim):
    tree = start_tree(start_switch, "ab", "--timeout", "4s")
    driven, ranks = start_ranks("death_fails_every_pending_call_in_time", hosts[0],
                                [tree[letter].address for letter in "aab"])
    for rank in range(3):
        driven.expect(rank, "ready")
    if victim == "member":
        ranks.pop().kill()
    else:
        tree.pop(victim).kill()
    for rank in ranks:
        assert re.match(r"collective with 127\.0\.0\.1:\d+: .*(died|switch)",
                        rank.wait().check().stdout)
    for switch in tree.values():
        switch.await_empty()


@pytest.mark.parametrize("victim", ["switch", "member"])
def test_death_costs_one_timeout_however_many_groups_wait(hosts, start_switch, victim):
    switch = start_switch("--timeout", "2s")
    driven, ranks = start_ranks("death_fails_many_groups_in_one_timeout", hosts[0],
                                [switch.address] * 3)
    for rank in range(3):
        driven.expect(rank, "ready")
    (switch if victim == "switch" else ranks.pop()).kill()
    driven.announce("killed")
    for rank in ranks:
        rank.wait().check()
    if victim == "member":
        switch.await_empty()


def test_join_after_an_unnoticed_outage_succeeds(hosts, start_switch):
    switch = start_switch()
    driven, ranks = start_ranks("join_that_follows_an_unnoticed_outage_succeeds", hosts[0],
                                [switch.address] * 3)
    for rank in range(3):
        driven.expect(rank, "ready")
    switch.kill()
    driven.announce("killed")
    for rank in range(3):
        driven.expect(rank, "computed")
    start_switch(listen=switch.address)
    driven.announce("restarted")
    for rank in ranks:
        rank.wait().check()


def test_member_that_never_joins_fails_the_join(hosts, start_switch):
    switch = start_switch("--timeout", "2s")
    _, ranks = start_ranks("join_that_cannot_succeed_fails_in_time", hosts[0], [switch.address] * 3)
    assert all("has died" in rank.wait().check().stderr for rank in ranks[:2])
    switch.await_empty()


def test_absent_switch_is_named(hosts):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        port = silent.getsockname()[1]
        _, ranks = start_ranks("join_that_cannot_succeed_fails_in_time", hosts[0],
                               [f" LocalHost : {port} "] * 3)
        assert f"127.0.0.1:{port}: the switch does not answer" in ranks[0].wait().check().stderr


@pytest.mark.parametrize("subnet, is_allowed", [("127.0.0.1", True), ("127.0.0.2", False)])
def test_only_allowed_subnets_are_served(hosts, start_switch, subnet, is_allowed):
    switch = start_switch("--allow", "127.9.0.0/16", "--allow", subnet)
    name = ("member_that_computes_is_not_dead" if is_allowed
            else "join_that_cannot_succeed_fails_in_time")
    _, ranks = start_ranks(name, hosts[0], [switch.address] * 3)
    errors = [rank.wait().check().stderr for rank in ranks]
    assert ("the switch does not answer" in errors[0]) != is_allowed
    assert switch.counters()["calls"] == is_allowed


def test_mtu_bounds_the_packets_of_a_switch(hosts, start_switch):
    switch, capture = start_switch("--mtu", "1500"), hosts[0].directory / "member.pcap"
    run_case(("groups", "bad_calls_are_refused_at_once"), hosts[0],
             env={"SWITCHES": switch.address, "FI_BRAID_PCAP": str(capture)})
    lengths = build.run("tshark", "-r", capture, "-T", "fields", "-e", "ip.len").check().stdout
    assert 1400 < max(map(int, lengths.split())) <= 1500


def test_member_that_computes_is_not_dead(hosts, start_switch):
    _, ranks = start_ranks("member_that_computes_is_not_dead", hosts[0],
                           [start_switch("--timeout", "2s").address] * 3)
    for rank in ranks:
        rank.wait().check()


@pytest.mark.parametrize("setting, message", [
    (None, "FI_COLLECTIVE needs a switch"), ("node0", "is not HOST:PORT"),
    ("127.0.0.1:0", "is not HOST:PORT"), ("127.0.0.1:4792", None)])
def test_capability_needs_a_switch_to_be_named(hosts, setting, message):
    result = hosts[0].run("fi_info", "-p", "braid", "-c", "FI_COLLECTIVE",
                          env={"FI_BRAID_SWITCH": setting})
    assert result.status != 0 and message in result.stderr if message else result.status == 0


@pytest.mark.parametrize("options, status, message", [
    ([], 2, "--listen HOST:PORT is required"),
    (["--listen", "127.0.0.1"], 2, "is not HOST:PORT"),
    (["--listen", "127.0.0.1:0", "--timeout", "soon"], 2, "--timeout takes a time"),
    (["--listen", "127.0.0.1:0", "--faults", "lose=1%"], 2, "lose"),
    (["--listen", "127.0.0.1:0", "--sideways"], 2, 'unknown option "--sideways"'),
    (["--listen", "127.0.0.1:0", "--allow", "nearby"], 2, "nearby"),
    (["--listen", "127.0.0.1:0", "--mtu", "9"], 2, "MTU"),
    (["--listen", "127.0.0.1:0", "--paths", "65"], 2, "number of paths from 1 to 64"),
    (["--listen", "127.0.0.1:0", "--allow", "::1"], 1, "--allow needs a subnet of that family"),
    (["--listen", "127.0.0.1:0", "--parent", "127.0.0.2:4792", "--allow", "127.0.0.1"], 1,
     "--parent is in no subnet of --allow"),
    (["--listen", "0.0.0.0:4792"], 1, "not the address of one machine"),
    (["--listen", "127.0.0.1:4792", "--parent", "127.0.0.1:4792"], 1, "its own parent")])
def test_bad_command_line_is_named(options, status, message):
    result = build.run(build.sanitized("bin/braid-switch"), *options, timeout=30)
    assert result.status == status and message in result.stderr


def test_port_in_use_is_named(start_switch):
    result = build.run(build.sanitized("bin/braid-switch"), "--listen", start_switch().address,
                       timeout=30)
    assert result.status == 1 and "in use" in result.stderr
