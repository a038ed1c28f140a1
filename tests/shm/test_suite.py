# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The provider's suite again, with the endpoints of each case on one host and sharing memory."""

import pytest

from harness.programs import THREAD_DOMAIN, cases_of, run_case, run_under_thread_sanitizer
from harness.shm import SHM, counters_of
from harness.soak import SLOTS, soak

LEFT_OUT = {
    # These send nothing.
    "counters_of_one_domain_each_wake_their_own_waiter",
    "signal_ends_one_wait_whether_it_comes_before_or_during",
    "signal_handler_ends_a_wait_on_a_queue_but_not_on_a_counter",
    # These need the NIC's queues to fill, but a local peer's progress thread empties its ring.
    "receive_fails_soon_after_a_peer_that_has_no_buffer_left_is_killed",
    "ranks_that_fill_their_queues_towards_each_other_finish",
    # These take minutes, and have a test of their own below.
    "huge_messages_are_exact",
    "late_receiver_gets_a_million_messages",
}


def local_cases(*programs):
    return [case for program in programs for case in cases_of(program)
            if case[1] not in LEFT_OUT]


MESSAGES = local_cases("matching", "transfers", "multi_receive", "completions", "completion_levels",
                       "sizes", "forks")
ONE_SIDED = local_cases("rma", "atomics", "counting")
WAITING = local_cases("waiting", "threads")
TWO_RANKS = local_cases("accepted_sends", "ended_peers", "lost_peers", "floods")


def each(cases):
    return pytest.mark.parametrize("case", cases, ids="-".join)


def run_shared(case, *machines, **env):
    if case[0] == "forks":  # what the parent's other threads held looks like a leak in a child
        env["LSAN_OPTIONS"] = "detect_leaks=0"
    counters = counters_of(*run_case(case, *machines, env={**SHM, **env}))
    assert counters["shm_peers"] > 0


@each(MESSAGES + ONE_SIDED + WAITING)
def test_one_process(hosts, case):
    run_shared(case, hosts[0])


@each(TWO_RANKS)
def test_two_ranks(hosts, case):
    run_shared(case, hosts[0], hosts[0], FI_BRAID_TIMEOUT="3s")


@each(local_cases("matching", "completion_levels", "rma"))
def test_thread_domain(hosts, case):
    run_shared(case, hosts[0], **THREAD_DOMAIN)


@each(MESSAGES + local_cases("counting"))
def test_in_a_guest(cluster, case):
    run_shared(case, cluster[0])


@pytest.mark.long
def test_huge_and_many_messages(hosts):
    for case, ranks in ((("sizes", "huge_messages_are_exact"), 1),
                        (("floods", "late_receiver_gets_a_million_messages"), 2)):
        results = run_case(case, *[hosts[0]] * ranks, env=SHM, timeout=900)
        assert counters_of(*results)["shm_peers"] > 0


@each(local_cases("stopped_peers")[:1])
def test_stopped_rank_goes_on_with_exact_data(hosts, case):
    run_shared(case, hosts[0], hosts[0], STOP_SECONDS="3")


def test_soak_among_local_and_remote_ranks(hosts):
    """The last slot's rank uses the NIC with all the others."""
    soak([hosts[0]] * SLOTS, seconds=4, interval=2, timeout="3s",
         slot_env=[SHM] * (SLOTS - 1) + [{}])
    traffic = hosts[0].traffic()
    assert min(traffic[name] for name in ("shm_rma_served", "shm_bytes_attached", "atomics")) > 0


@each([("threads", "eight_threads_share_an_endpoint"),
       ("waiting", "every_completion_wakes_its_waiter"),
       ("rma", "remote_data_comes_once_after_all_the_bytes_and_takes_no_receive")])
def test_thread_sanitizer_finds_no_race(hosts, case):
    assert counters_of(run_under_thread_sanitizer(hosts[0], case, **SHM).check())["shm_peers"] > 0
