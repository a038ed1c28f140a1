# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A job survives peers that are stopped, late or finished, and soon learns of one that died."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.mpi import RANKS, build_app, launch
from harness.programs import (NIC_PER_ENDPOINT, THREAD_DOMAIN, assert_crossed_link, cases_of,
                              each_case_of, run_case)

DEFAULT_TIMEOUT = {"FI_BRAID_TIMEOUT": "10min"}  # braid-cluster gives its guests a shorter one
STOP_DURATIONS = [13, pytest.param(180, marks=[pytest.mark.long, pytest.mark.deadline(600)])]

# This case of accepted_sends.c sleeps for longer than FI_BRAID_TIMEOUT, so it needs a short one.
OUTLASTS_THE_TIMEOUT = "close_waits_for_a_receiver_that_is_later_than_the_timeout"

# This one has its sender and its receiver in one process.
SINGLE_PROCESS = "closing_serves_a_receiver_on_the_same_thread"

# The warnings that rank 0 gives in each case of stopped_peers.c. A rank that was stopped too must
# not count that time as its peer's silence.
SILENCE_WARNINGS = {"one_busy_rank": 1, "one_idle_rank": 1, "whole_busy_job": 0,
                    "whole_idle_job": 0}

# MPI_ERR_OTHER from the error handler, and the exit of the OFI MTL when fi_cq_read() fails.
OPEN_MPI_STATUS = {"alltoall": 16, "ring_from_any_source": 1}


def warnings(result):
    """Returns the provider's lines on standard error, without its counters."""
    return re.findall(r"braid: (?!\w+=\d)(.*)", result.stderr)


def is_about_silence(warning):
    return re.match(r"(.* at )?\S+:\d+ has not answered for 10 s: .*stopped.*link.*firewall.*"
                    r"FI_BRAID_TIMEOUT", warning)


def check_accepted_sends(case, machines, env=None):
    timeout = {"FI_BRAID_TIMEOUT": "3s"} if case[1] == OUTLASTS_THE_TIMEOUT else DEFAULT_TIMEOUT
    for result in run_case(case, *machines, env={**timeout, **(env or {})}):
        assert all("dropped a message" in each for each in warnings(result))
    assert assert_crossed_link(machines[0])["receives"] >= 4000


@each_case_of("accepted_sends", without=[SINGLE_PROCESS])
def test_accepted_sends(backend, case):
    check_accepted_sends(case, backend)


@NIC_PER_ENDPOINT
def test_accepted_sends_within_one_process(backend):
    check_accepted_sends(("accepted_sends", SINGLE_PROCESS), backend[:1])


@each_case_of("accepted_sends")
def test_accepted_sends_with_unlocked_domains(hosts, case):
    check_accepted_sends(case, hosts, THREAD_DOMAIN)


@each_case_of("ended_peers")
def test_ended_peers(backend, case):
    run_case(case, *backend, env=DEFAULT_TIMEOUT)
    assert backend[0].traffic()["sends"] > 0


def test_failed_inject_is_reported_after_a_receive_from_the_same_peer(hosts):
    run_case(("silent_peers", "failed_inject_is_reported_after_a_receive_from_the_same_peer"),
             hosts[0], env={"FI_BRAID_TIMEOUT": "1s"})


@pytest.mark.parametrize("seconds", STOP_DURATIONS)
def test_stopped_job_goes_on_with_exact_data(hosts, seconds):
    """The cases run side by side, since they mostly sleep."""
    hosts[0].program("stopped_peers")
    cases = cases_of("stopped_peers")
    with ThreadPoolExecutor(len(cases)) as pool:
        results = pool.map(lambda case: run_case(case, *hosts, env={"STOP_SECONDS": str(seconds)},
                                                 timeout=seconds + 60), cases)
    for (_, name), (first, second) in zip(cases, results):
        assert len(warnings(first)) == SILENCE_WARNINGS[name], first
        assert all(map(is_about_silence, warnings(first))) and not warnings(second)


def test_pci_nic_answers_keepalives_for_a_stopped_process(cluster):
    case = ("stopped_peers", "one_busy_rank")
    for result in run_case(case, *cluster, env={"STOP_SECONDS": "13"}):
        assert not warnings(result)


def run_mpi_case(host, mpi, *arguments, **settings):
    build_app(host.directory, "lifetimes.c", *mpi.enter, "mpicc")
    return launch(host, mpi, mpi.launch_line(*map(str, arguments)), **settings)


@pytest.fixture(params=["open_mpi_4", "mpich"])
def open_mpi_or_mpich(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("seconds", STOP_DURATIONS)
@pytest.mark.parametrize("case", ["one_stopped", "all_stopped"])
def test_stopped_mpi_job_goes_on_with_exact_data(hosts, open_mpi_or_mpich, case, seconds):
    result = run_mpi_case(hosts[0], open_mpi_or_mpich, case, seconds, timeout=seconds + 200)
    assert "passed" in result.check().stdout
    printed = warnings(result)
    assert all(map(is_about_silence, printed))
    # Each other rank warns about the stopped rank at most once.
    if case == "one_stopped":
        assert 1 <= len(printed) < RANKS and len(set(printed)) == 1
    else:
        assert not printed


@pytest.mark.parametrize("case, seconds", [("late_receiver", 4), ("unmatched_receive", 4)])
def test_mpi_rank_that_finalizes_early_harms_no_other(hosts, open_mpi_or_mpich, case, seconds):
    result = run_mpi_case(hosts[0], open_mpi_or_mpich, case, seconds, FI_BRAID_TIMEOUT="2s")
    assert "passed" in result.check().stdout and not warnings(result)


@pytest.mark.parametrize("case", ["alltoall", "ring_from_any_source"])
def test_unreachable_peer_ends_an_mpi_job_with_an_error(hosts, open_mpi_or_mpich, case):
    result = run_mpi_case(hosts[0], open_mpi_or_mpich, case, FI_BRAID_TIMEOUT="1s",
                          FI_BRAID_FAULTS="drop=100%")
    if open_mpi_or_mpich.name.startswith("MPICH"):
        assert result.status and "Fatal error in" in result.stderr, result
    else:
        # Open MPI 4.1 can lose its messages as a job aborts, but its exit status is the error.
        assert result.status == OPEN_MPI_STATUS[case], result
    assert "never answered" in result.stderr and "Segmentation" not in result.stdout + result.stderr
