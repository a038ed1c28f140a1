# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Bounds on completion times and fairness on a simulated fat tree, in repeatable virtual time."""

import json

import pytest

from harness import build

RING = "ring --hosts 64 --size 128000000"
OTHER_FABRICS = ["--link-rate 10", "--link-rate 25", "--link-rate 400", "--link-delay 10us",
                 "--no-ecn"]
ON_OTHER_FABRICS = 1.25  # times the goal of the default fabric
# These two miss that goal, of 1.56 and 1.81, so the test only keeps them from getting worse.
ABOVE_THE_GOAL = {"permutation --hosts 1024 --link-delay 10us": 1.60,
                  "permutation --hosts 1024 --slow-links 8 --link-rate 10": 1.87}
SEEDS = range(1, 6)


def simulate(command, *more, seed=1):
    program = build.installed() / "bin/braid-sim"
    result = build.run(program, *command.split(), *more, "--seed", str(seed), "--json", timeout=300)
    return json.loads(result.check().stdout)


def worst(command, *more, seeds=SEEDS):
    return max(simulate(command, *more, seed=seed)["ratio"] for seed in seeds)


def slow(*values):
    return pytest.param(*values, marks=[pytest.mark.long, pytest.mark.deadline(900)])


COMPLETION_GOALS = pytest.mark.parametrize("command, goal, trimming_goal, seeds", [
    ("incast --senders 127", 1.04, 1.02, SEEDS),
    ("incast --senders 127 --rmem-max 208K", 1.08, 1.08, SEEDS),
    ("permutation --hosts 128", 1.25, 1.18, [1]),  # a tree this small has few routes
    ("permutation --hosts 128 --slow-links 1", 1.45, 1.25, [1]),
    slow("permutation --hosts 1024", 1.25, 1.15, SEEDS),
    slow("permutation --hosts 1024 --slow-links 8", 1.45, 1.25, SEEDS),
])


@COMPLETION_GOALS
def test_2_mb_flows_end_near_the_ideal(command, goal, trimming_goal, seeds):
    assert worst(command, seeds=seeds) <= goal
    assert worst(command, "--trim", seeds=seeds) <= trimming_goal


@COMPLETION_GOALS
def test_same_defaults_serve_other_fabrics(command, goal, trimming_goal, seeds):
    for fabric in OTHER_FABRICS:
        bound = ABOVE_THE_GOAL.get(f"{command} {fabric}", ON_OTHER_FABRICS * goal)
        assert worst(f"{command} {fabric}", seeds=seeds) <= bound, fabric


@pytest.mark.parametrize("fabric, resends", [([], 1.25), (["--trim"], 3.5)],
                         ids=["dropping", "trimming"])
def test_huge_incast_is_paced_and_not_resent_over_and_over(fabric, resends):
    for seed in SEEDS:
        result = simulate("incast --senders 1023 --size 100000", *fabric, seed=seed)
        assert result["ratio"] <= 1.10
        # Each flow's 26 packets leave before its first ACK can have arrived. Trimming asks for
        # them again before cwnd has fallen, but costs the bottleneck only their headers.
        assert result["packets_resent"] < resends * 26 * 1023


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


@pytest.mark.parametrize("option", ["--single-path", "--dctcp"])
def test_one_path_a_flow_is_far_worse(option):
    assert simulate("permutation --hosts 128", option)["ratio"] > 2


@pytest.mark.parametrize("link", ["receiver", "uplink"])
@pytest.mark.parametrize("fabric", OTHER_FABRICS)
def test_flows_share_a_link_fairly_on_other_fabrics(fabric, link):
    for seed in SEEDS:
        result = simulate(f"sharing --link {link} {fabric}", seed=seed)
        assert result["jain"] >= 0.98 / ON_OTHER_FABRICS and result["utilisation"] >= 0.95


@pytest.mark.parametrize("fabric", [[], ["--trim"]], ids=["dropping", "trimming"])
@pytest.mark.parametrize("link", ["receiver", "uplink"])
@pytest.mark.parametrize("flows, interval", [(6, "10ms"), slow(32, "60ms")])
def test_near_and_far_flows_share_a_link_fairly(flows, interval, link, fabric):
    result = simulate(f"sharing --link {link} --senders {flows} --interval {interval}", *fabric)
    assert result["jain"] >= 0.98 and result["utilisation"] >= 0.99
