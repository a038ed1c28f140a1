# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Bounds on completion times and fairness on a simulated fat tree, in repeatable virtual time."""

import json

import pytest

from harness import build

RING = "ring --hosts 64 --size 128000000"
WITHOUT_TRIMMING = 1.3
SEEDS = range(1, 6)


def simulate(command, *more, seed=1):
    program = build.installed() / "bin/braid-sim"
    result = build.run(program, *command.split(), *more, "--seed", str(seed), "--json", timeout=300)
    return json.loads(result.check().stdout)


def worst(command, *more, seeds=SEEDS):
    return max(simulate(command, *more, seed=seed)["ratio"] for seed in seeds)


def slow(*values):
    return pytest.param(*values, marks=[pytest.mark.long, pytest.mark.deadline(900)])


@pytest.mark.parametrize("command, goal, seeds", [
    ("incast --senders 48", 1.02, SEEDS),
    ("incast --senders 127", 1.02, SEEDS),
    ("permutation --hosts 128", 1.15, [1]),
    ("permutation --hosts 128 --slow-links 1", 1.25, [1]),
    slow("permutation --hosts 1024", 1.15, SEEDS),
    slow("permutation --hosts 1024 --slow-links 8", 1.25, SEEDS),
])
def test_2_mb_flows_end_near_the_ideal_with_trimming_or_without(command, goal, seeds):
    ratio = worst(command, seeds=seeds)
    assert ratio <= goal
    assert worst(command, "--no-trim", seeds=seeds) <= WITHOUT_TRIMMING * ratio


def test_huge_incast_is_paced_and_not_resent_over_and_over():
    for seed in SEEDS:
        result = simulate("incast --senders 1023 --size 100000", seed=seed)
        assert result["ratio"] <= 1.10
        # Each flow's 26 packets leave before its first ACK can have arrived.
        assert result["packets_resent"] < 1.25 * 26 * 1023


@pytest.mark.parametrize("command, goal, seeds", [
    ("ring --hosts 8 --size 16000000 --loss 1%", 1.10, [1]),
    slow(f"{RING} --loss 0.1%", 1.10, SEEDS),
    slow(f"{RING} --loss 1%", 1.5, SEEDS),
])
def test_random_loss_hardly_slows_a_ring(command, goal, seeds):
    assert worst(command, seeds=seeds) <= goal


def test_ring_goes_round_a_link_that_dies():
    result = simulate("ring --hosts 8 --size 16000000 --fail-link 500us")
    assert result["dead_link_packets"] > 0 and result["ratio"] <= 1.10


def test_incast_holds_up_with_the_udp_links_attributes():
    assert simulate("incast --senders 127 --no-trim --untold --burst 15")["ratio"] <= 1.10


def test_one_path_a_flow_is_far_worse():
    assert simulate("permutation --hosts 128", "--single-path")["ratio"] > 2


@pytest.mark.parametrize("fabric", [[], ["--no-trim"]], ids=["trimming", "dropping"])
@pytest.mark.parametrize("link", ["receiver", "uplink"])
@pytest.mark.parametrize("flows, interval", [(6, "10ms"), slow(32, "60ms")])
def test_near_and_far_flows_share_a_link_fairly(flows, interval, link, fabric):
    result = simulate(f"sharing --link {link} --senders {flows} --interval {interval}", *fabric)
    assert result["jain"] >= 0.98 and result["utilisation"] >= 0.99
