# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Blocking waits, event queues and threads."""

import re

from harness.programs import (NIC_PER_ENDPOINT, THREAD_DOMAIN, assert_crossed_link, each_case,
                              each_case_of, run_case, run_under_thread_sanitizer)

THREADS = ("threads", "eight_threads_share_an_endpoint")
POLLING = ("waiting", "waitable_objects_are_polled_between_marks")

# These cases must block on the NIC, whatever the order in which their threads run.
WOKEN_BY_INTERRUPTS = ["waits_use_no_cpu_until_they_time_out", "every_completion_wakes_its_waiter",
                       "peer_that_goes_away_fails_the_wait"]
SENDING_NOTHING = ["counters_of_one_domain_each_wake_their_own_waiter",
                   "signal_ends_one_wait_whether_it_comes_before_or_during",
                   "signal_handler_ends_a_wait_on_a_queue_but_not_on_a_counter"]

pytestmark = NIC_PER_ENDPOINT


@each_case([("waiting", name) for name in WOKEN_BY_INTERRUPTS])
def test_waiting_for_interrupts(backend, case):
    run_case(case, backend[0])
    assert assert_crossed_link(backend[0])["interrupts"] > 0


@each_case_of("waiting", without=[POLLING[1], *WOKEN_BY_INTERRUPTS, *SENDING_NOTHING])
def test_waiting_for_messages(backend, case):
    run_case(case, backend[0])
    assert_crossed_link(backend[0])


@each_case([("waiting", name) for name in SENDING_NOTHING])
def test_waiting_for_local_events(backend, case):
    run_case(case, backend[0])


def test_polling_waitable_objects_on_pci_makes_no_system_call(cluster):
    (result,) = run_case(POLLING, cluster[0], prefix=["strace", "--follow-forks"])
    _, between, _ = re.split(r"^.*getppid\(.*\n", result.stderr, flags=re.MULTILINE)
    assert between == ""
    assert assert_crossed_link(cluster[0])["receives"] > 0


@each_case_of("events")
def test_event_queues(hosts, case):
    run_case(case, hosts[0])


def test_eight_threads_share_an_endpoint(backend):
    run_case(THREADS, backend[0])
    traffic = assert_crossed_link(backend[0])
    assert min(traffic["receives"], traffic["writes"], traffic["reads"]) > 0


@each_case([THREADS,
            ("waiting", "waiter_wakes_though_another_thread_polled_its_completion"),
            ("waiting", "counters_of_one_domain_each_wake_their_own_waiter"),
            ("waiting", "signal_ends_one_wait_whether_it_comes_before_or_during"),
            ("events", "every_event_wakes_its_reader")])
def test_thread_sanitizer_finds_no_race(hosts, case):
    run_under_thread_sanitizer(hosts[0], case).check()


def test_thread_sanitizer_finds_no_race_when_closing_a_domain_with_no_lock(hosts):
    case = ("accepted_sends", "closing_serves_a_receiver_on_the_same_thread")
    run_under_thread_sanitizer(hosts[0], case, **THREAD_DOMAIN).check()


def test_thread_sanitizer_finds_races_once_the_lock_is_left_out(hosts):
    result = run_under_thread_sanitizer(hosts[0], THREADS, **THREAD_DOMAIN)
    assert re.search(r"ThreadSanitizer: data race.*provider/", result.stderr, re.DOTALL), result
