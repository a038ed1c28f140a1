# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Blocking waits, event queues and threads."""

import re

import pytest

from harness import build
from harness.promises import each_promise_of, keep, promises_of

THREADS = ("threads", "eight_threads_share_an_endpoint")
POLLING = ("waiting", "waitable_objects_are_polled_between_marks")
WAITS = [promise for promise in promises_of("waiting") if promise != POLLING]
# So that they must sleep, whatever the order in which their threads run.
INTERRUPTED = {"waits_use_no_processor_until_they_time_out", "every_completion_wakes_its_waiter",
               "peer_that_goes_away_fails_the_wait"}


def each(promises):
    return pytest.mark.parametrize("promise", promises, ids=lambda promise: promise[1])


def under_thread_sanitizer(host, promise, **env):
    program, name = promise
    provider = build.thread_sanitized("lib/libfabric/libbraid-fi.so")
    # Older ThreadSanitizers cannot start where newer kernels randomise addresses.
    return host.run("setarch", "--addr-no-randomize",
                    build.thread_sanitized(f"tests/programs/{program}"), name,
                    env={"FI_PROVIDER_PATH": str(provider.parent),
                         "TSAN_OPTIONS": "halt_on_error=1", **env})


@each(WAITS)
def test_waiting(backend, promise):
    keep(promise, backend[0])
    if promise[1] in INTERRUPTED:
        assert backend[0].traffic()["interrupts"] > 0


def test_polling_waitable_objects_on_pci_makes_no_system_call(cluster):
    (result,) = keep(POLLING, cluster[0], prefix=["strace", "--follow-forks"])
    _, between, _ = re.split(r"^.*getppid\(.*\n", result.stderr, flags=re.MULTILINE)
    assert between == ""
    assert cluster[0].traffic()["receives"] > 0


@each_promise_of("events")
def test_event_queues(hosts, promise):
    keep(promise, hosts[0])


def test_eight_threads_share_an_endpoint(backend):
    keep(THREADS, backend[0])
    traffic = backend[0].traffic()
    assert min(traffic["receives"], traffic["writes"], traffic["reads"]) > 0


@each([THREADS,
       ("waiting", "waiter_wakes_though_another_thread_took_the_news"),
       ("waiting", "counters_of_one_domain_each_wake_their_own_waiter"),
       ("waiting", "signal_ends_one_wait_whether_it_comes_before_or_during"),
       ("events", "every_event_wakes_its_reader")])
def test_thread_sanitizer_finds_no_race(hosts, promise):
    under_thread_sanitizer(hosts[0], promise).check()


def test_thread_sanitizer_finds_races_once_the_lock_is_left_out(hosts):
    result = under_thread_sanitizer(hosts[0], THREADS, UNLOCKED="1")
    assert re.search(r"ThreadSanitizer: data race.*provider/", result.stderr, re.DOTALL), result
