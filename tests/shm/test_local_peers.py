# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Ranks of one host share memory wherever they can, and use the NIC where they cannot."""

import os
import signal

import pytest

from harness.programs import AS_USER, THREAD_DOMAIN, DrivenCase, each_case, run_case
from harness.shm import SHM, counters_of

MIB = 1 << 20
EVERYTHING = ("local_peers", "everything_is_exact")
MESSAGE_BYTES = 16 * MIB  # at least this much is in each rank's messages

SMALL_DEV_SHM = ["unshare", "--map-root-user", "--mount", "sh", "-ec",
                 'mount -t tmpfs -o size=64k tmpfs /dev/shm; exec "$@"', "sh"]
OWN_NAMESPACES = ["unshare", "--map-root-user", "--ipc", "--pid", "--fork", "--mount-proc"]


def run_pair(case, machine, env=None, **options):
    """Returns the counters of each of two ranks on one machine."""
    results = run_case(case, machine, machine, env={**SHM, **(env or {})}, **options)
    return [counters_of(result) for result in results]


def assert_shared_memory(ranks):
    for counters in ranks:
        assert min(counters["shm_bytes_sent"], counters["shm_bytes_received"]) > MESSAGE_BYTES


def assert_nic_only(ranks):
    for counters in ranks:
        assert counters["shm_packets_sent"] == 0 and counters["bytes_received"] > MESSAGE_BYTES


@pytest.mark.parametrize("env", [{}, THREAD_DOMAIN], ids=["locked", "unlocked"])
def test_messages_rma_and_atomics_bypass_the_soft_nic(hosts, env):
    ranks = run_pair(EVERYTHING, hosts[0], env)
    assert_shared_memory(ranks)
    for counters in ranks:
        assert counters["shm_bytes_attached"] > 0 and counters["shm_rma_served"] > 0
        assert counters["bytes_received"] < MIB


def test_messages_bypass_the_pci_nic_and_rma_uses_it(cluster):
    assert_shared_memory(run_pair(EVERYTHING, cluster[0]))
    traffic = cluster[0].traffic()
    assert traffic["atomics"] == 4 and traffic["bytes_received"] < MESSAGE_BYTES


def test_a_small_dev_shm_does_not_matter(hosts, namespaces_work):
    assert_shared_memory(run_pair(EVERYTHING, hosts[0], prefix=SMALL_DEV_SHM))


def test_ranks_in_their_own_ipc_and_pid_namespaces_copy_through_the_ring(hosts, namespaces_work):
    # LeakSanitizer cannot trace the first process of a PID namespace.
    ranks = run_pair(EVERYTHING, hosts[0], {"ASAN_OPTIONS": "detect_leaks=0"},
                     prefix=OWN_NAMESPACES)
    assert_shared_memory(ranks)
    assert [counters["shm_bytes_attached"] for counters in ranks] == [0, 0]


def test_ranks_that_are_denied_cma_copy_through_the_ring(hosts):
    ranks = run_pair(("local_peers", "cma_is_denied"), hosts[0])
    assert_shared_memory(ranks)
    assert [counters["shm_bytes_attached"] for counters in ranks] == [0, 0]


def test_cma_may_be_denied_later(hosts):
    for counters in run_pair(("local_peers", "cma_is_denied_later_to_one_rank"), hosts[0]):
        assert counters["shm_bytes_received"] > 2 * MESSAGE_BYTES


@pytest.mark.parametrize("env", [{"FI_BRAID_SHM": " Off"}, {"FI_BRAID_FAULTS": "dup=1%"},
                                 {"FI_BRAID_PCAP": "./capture"}], ids=lambda env: next(iter(env)))
def test_settings_that_ask_for_packets_turn_it_off(hosts, env):
    assert_nic_only(run_pair(EVERYTHING, hosts[0], env))


@each_case([("local_peers", "one_rank_forbids_shared_memory"),
            ("local_peers", "one_rank_has_no_descriptors_to_spare")])
def test_ranks_that_cannot_share_memory_use_the_nic(hosts, case):
    assert_nic_only(run_pair(case, hosts[0]))


def test_ranks_in_different_network_namespaces_use_the_nic(make_topology):
    results = run_case(EVERYTHING, *make_topology(mbits=None).machines, env=SHM)
    assert_nic_only(map(counters_of, results))


def test_ranks_of_different_users_use_the_nic(cluster):
    """Root may act as another user, with the rights that it needs for the test's own files."""
    program, name = cluster[0].program(EVERYTHING[0]), EVERYTHING[1]
    as_other_user = [*AS_USER, "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    ranks = [cluster[0].start(*prefix, program, name, rank, cluster[0].directory, env=SHM)
             for rank, prefix in enumerate([[], as_other_user])]
    counters = counters_of(*(rank.wait().check() for rank in ranks))
    assert "shm_peers" in counters and counters["shm_peers"] == 0
    assert cluster[0].traffic()["bytes_received"] > 2 * MESSAGE_BYTES


@each_case([("bad_peers", "listener_hangs_up_on_another_user"),
            ("bad_peers", "sender_hangs_up_on_another_user")])
def test_another_user_can_neither_attach_nor_pose_as_a_peer(cluster, case):
    run_case(case, cluster[0], env=SHM)


def test_empty_writes_wait_for_a_request_slot(hosts):
    for counters in run_pair(("local_peers", "empty_writes_wait_for_a_request_slot"), hosts[0]):
        assert counters["shm_rma_served"] == 200


@pytest.mark.parametrize("env", [{}, THREAD_DOMAIN], ids=["locked", "unlocked"])
def test_target_need_not_call_the_provider(hosts, env):
    case = ("local_peers", "target_serves_rma_without_calling_the_provider")
    assert run_pair(case, hosts[0], env)[1]["shm_bytes_sent"] > MIB


@pytest.mark.parametrize("env", [{}, THREAD_DOMAIN], ids=["locked", "unlocked"])
def test_eager_sends_need_neither_a_receive_nor_a_poll(backend, env):
    case = ("local_peers", "eager_sends_complete_before_their_receives_are_posted")
    assert run_pair(case, backend[0], env)[1]["shm_bytes_attached"] > 0


def test_order_holds_across_the_change_from_the_nic(hosts):
    driven = DrivenCase(("local_peers", "order_holds_across_the_change_from_the_nic"),
                        hosts[0].directory, env=SHM)
    sender, receiver = (driven.start(rank, hosts[0]) for rank in range(2))
    driven.expect(0, "ready")
    os.kill(receiver.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, receiver.pid, os.WSTOPPED)
    driven.announce("stopped")
    counters = counters_of(sender.wait().check())
    receiver.wait().check()
    assert counters["sends"] > 0 and counters["shm_packets_sent"] > 0


@each_case([("local_peers", "wildcard_receives_keep_the_order_of_local_and_remote_senders"),
            ("local_peers", "local_and_remote_atomics_are_coherent"),
            ("local_peers", "local_flood_does_not_starve_the_network")])
def test_local_and_remote_peers_together(hosts, case):
    driven = DrivenCase(case, hosts[0].directory)
    ranks = [driven.start(rank, hosts[0], env=env) for rank, env in enumerate([SHM, SHM, {}])]
    hub, local, remote = (counters_of(rank.wait().check()) for rank in ranks)
    assert local["shm_bytes_sent"] + local["shm_bytes_received"] + local["shm_packets_sent"] > 0
    assert hub["bytes_received"] > 0 and remote["shm_peers"] == 0


@each_case([("bad_peers", "sender_is_killed_during_a_copy"),
            ("bad_peers", "receiver_is_killed_during_a_copy")])
def test_killed_peer_is_reported(backend, case):
    driven = DrivenCase(case, backend[0].directory, env={**SHM, "FI_BRAID_TIMEOUT": "10min"})
    survivor, victim = (driven.start(rank, backend[0]) for rank in range(2))
    driven.expect(0, "streaming")
    victim.kill()
    victim.wait()
    driven.announce("dead")
    assert counters_of(survivor.wait().check())["shm_peers"] >= 2


def test_killed_ranks_leave_nothing_behind(cluster):
    """The guest is the test's alone, so everything that it has can be compared."""
    def everything():
        return cluster[0].run("sh", "-c", "ls -A /dev/shm /tmp /run; ipcs; "
                              "grep -o @braid.* /proc/net/unix").stdout

    before = everything()
    driven = DrivenCase(("bad_peers", "receiver_is_killed_during_a_copy"), cluster[0].directory,
                        env=SHM)
    first, second = (driven.start(rank, cluster[0]) for rank in range(2))
    driven.expect(0, "streaming")
    assert "@braid-shm" in everything()
    for rank in first, second:
        rank.kill()
        rank.wait()
    assert everything() == before


@each_case([("bad_peers", "garbage_in_whole_channels"),
            ("bad_peers", "garbage_in_the_rings_alone")])
def test_garbage_fails_only_that_peer(hosts, case):
    results = run_case(case, hosts[0], hosts[0], env=SHM)
    assert any("stopped sharing memory with" in result.stderr for result in results)


def test_64_ranks_fit_the_default_limits(hosts):
    run_case(("full_host", "sixty_four_ranks_fit_the_default_limits"), hosts[0], env=SHM)
