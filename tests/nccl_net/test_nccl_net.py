# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Braid's NCCL plugin, called as NCCL calls it, with no GPU."""

import os
import re
import shutil
import signal

import pytest

from harness import build
from harness.cluster import Guest
from harness.ports import free_udp_port
from harness.programs import HARSH, DrivenCase

MIB = 1 << 20
PLUGIN = "lib/libnccl-net-braid.so"
DATA = ("net_transfers", "grouped_receives_get_checked_data_by_tag")
TYPES = ("collnet_calls", "allreduce_is_right_for_every_type_and_operation")
WINDOWS = ("collnet_calls", "windows_make_an_allgather_and_a_reduce_scatter")
SUMS = ("collnet_calls", "many_outstanding_sums_round_alike")
LOSS = ("collnet_calls", "loss_is_an_error_and_never_a_wrong_sum")
# This runs both ranks of a case in a network namespace that has the interfaces "one" and "two".
TWO_INTERFACES = ["unshare", "--map-root-user", "--net", "sh", "-ec",
                  'ip link set lo up; ip link add one type veth peer name two;'
                  'ip address add 10.9.1.1/24 dev one; ip address add 10.9.2.1/24 dev two;'
                  'ip link set one up; ip link set two up;'
                  '"$@" 0 "$PWD" & "$@" 1 "$PWD" 2> /dev/null; wait $!', "sh"]

each_version = pytest.mark.parametrize("version", range(7, 13))
three_hosts = pytest.mark.fabric(nodes=3)


def settings(machine, **more):
    """The soft NIC gets workers, which a machine with two CPUs would not give it."""
    plugin = "libnccl-net-braid.so" if isinstance(machine, Guest) else str(build.sanitized(PLUGIN))
    return {"NCCL_PLUGIN": plugin, "FI_BRAID_WORKERS": "3", **more}


def start_ranks(case, machines, env, each=lambda rank: {}):
    driven = DrivenCase(case, machines[0].directory)
    return driven, [driven.start(rank, machine, env=settings(
        machine, RANK=str(rank), **{**env, **each(rank)})) for rank, machine in enumerate(machines)]


def run(case, machines, each=lambda rank: {}, **env):
    driven, ranks = start_ranks(case, machines, env, each)
    while not all(rank.ended(within=0.02) for rank in ranks):
        driven.check()
    return [rank.wait().check() for rank in ranks]


def three(machines):
    return (machines * 2)[:3]


def bytes_by_rail(result):
    return [int(count) for count in re.findall(r"^braid: bytes_sent=(\d+)", result.stderr, re.M)]


@each_version
def test_every_version_carries_data(backend, version):
    run(DATA, backend, NCCL_INTERFACE=str(version))
    assert all(machine.traffic()["bytes_received"] > 4 * MIB for machine in backend)


@pytest.mark.parametrize("name", [
    "receives_of_one_tag_fill_in_order_and_are_bounded",
    "threads_use_their_communicators_at_once_and_across_a_fork",
    "send_longer_than_its_receive_is_an_error",
    "abort_frees_the_memory_at_once_and_fails_the_peer"])
def test_net(backend, name):
    run(("net_transfers", name), backend)


def test_data_survives_a_harsh_network(backend):
    if isinstance(backend[0], Guest):
        for guest in backend:
            guest.fault(HARSH)
    run(DATA, backend, FI_BRAID_FAULTS=None if isinstance(backend[0], Guest) else HARSH)
    assert all(machine.traffic()["packets_resent"] > 0 for machine in backend)


def test_workers_move_the_long_messages_even_to_a_peer_that_has_none(hosts):
    with_workers, without = run(DATA, hosts, lambda rank: {"FI_BRAID_WORKERS": "30"[rank]})
    callers, *workers = bytes_by_rail(with_workers)
    assert callers < MIB // 4 and len(workers) == 3 and min(workers) > MIB
    assert len(bytes_by_rail(without)) == 1


def test_named_interfaces_are_striped_over(hosts):
    result = hosts[0].run(*TWO_INTERFACES, hosts[0].program(DATA[0]), DATA[1], env=settings(
        hosts[0], FI_BRAID_DEVICE="soft:10.9.0.0/16", FI_BRAID_WORKERS="2")).check()
    assert "opened soft:one" in result.stdout and "opened soft:two" in result.stdout
    assert min(bytes_by_rail(result)[1:]) > MIB


def test_idle_workers_sleep(hosts):
    run(("net_transfers", "idle_workers_sleep"), hosts)


def start_under_thread_sanitizer(name, hosts, options=""):
    program = build.thread_sanitized("tests/programs/net_transfers")
    env = {**settings(hosts[0]), "NCCL_PLUGIN": str(build.thread_sanitized(PLUGIN)),
           "TSAN_OPTIONS": f"halt_on_error=1 {options}"}
    return [host.start("setarch", "--addr-no-randomize", program, name, rank, host.directory,
                       env=env) for rank, host in enumerate(hosts)]


def test_threads_share_no_data_unlocked(hosts):
    for rank in start_under_thread_sanitizer(
            "threads_use_their_communicators_at_once_and_across_a_fork", hosts):
        rank.wait().check()


def test_inspection_shares_no_data_unlocked(hosts):
    """By default ThreadSanitizer takes socket calls for synchronisation, which hides a race."""
    braidctl, directory = build.installed() / "bin/braidctl", hosts[0].directory
    ranks = start_under_thread_sanitizer("communicators_close_after_an_inspection", hosts,
                                         "io_sync=0")
    while not (directory / "0-idle").exists():
        assert not ranks[0].ended(within=0.02), ranks[0].wait()
    hosts[0].run(braidctl, "stats", "--pid", ranks[0].pid).check()
    (directory / f"{DrivenCase.DRIVER_RANK}-inspected").touch()
    for rank in ranks:
        rank.wait().check()


def test_dead_peer_is_named(backend):
    driven, ranks = start_ranks(("net_transfers", "dead_peer_is_named"), backend, {})
    driven.expect(0, "waiting")
    driven.expect(1, "pid")
    ranks[1].kill()
    ranks[0].wait().check()


def test_braidctl_pending_names_the_peer_that_a_rank_waits_for(hosts):
    braidctl = build.installed() / "bin/braidctl"
    driven, ranks = start_ranks(("net_transfers", "dead_peer_is_named"), hosts, {})
    driven.expect(0, "waiting")
    driven.expect(1, "pid")
    shown = hosts[0].run(braidctl, "pending", "--pid", ranks[0].pid)
    assert f"rank 1 (process {ranks[1].pid})" in shown.check().stdout
    ranks[1].kill()
    ranks[0].wait().check()


def test_dmabuf_is_offered_on_request_and_carries_data(cluster):
    run(("net_transfers", "dmabuf_carries_data"), cluster, FI_BRAID_HMEM="1")
    assert all(guest.traffic()["bytes_received"] > MIB for guest in cluster)


def test_mistakes_go_to_nccls_logger(hosts):
    run(("net_transfers", "bad_arguments_are_named"), hosts[:1])
    (result,) = run(("net_transfers", "bad_setting_fails_the_start"), hosts[:1],
                    FI_BRAID_WORKERS="many")
    assert 'WARN NET/Braid: FI_BRAID_WORKERS: "many" is not a number' in result.stdout
    assert "WORKERS" not in result.stderr


def test_plugin_needs_only_libc_and_nettle_and_exports_only_its_tables():
    plugin = build.installed() / PLUGIN
    needed = re.findall(r"NEEDED.*\[(lib\w+)", build.run("readelf", "-d", plugin).stdout)
    assert set(needed) <= {"libc", "libnettle", "libdl", "libpthread"}
    assert sorted(build.run("nm", "-Dj", "--defined-only", plugin).stdout.split()) == sorted(
        f"nccl{kind}Plugin_v{version}" for kind in ("Net", "CollNet") for version in range(7, 13))


@pytest.mark.parametrize("name", ["libnccl-net-braid.so", "librccl-net-braid.so"])
def test_braid_run_lets_nccl_and_rccl_find_the_plugin(hosts, name):
    script = ("import ctypes, os, sys; ctypes.CDLL(sys.argv[1]).ncclNetPlugin_v8;"
              "print(*(os.getenv('NCCL_' + name) for name in ('NET_PLUGIN', 'NET')))")
    command = [build.installed() / "bin/braid-run", "python3", "-c", script, name]
    assert hosts[0].run(*command).check().stdout == "braid Braid\n"
    for env, expected in [({"NCCL_NET_PLUGIN": "/braid/ofi.so"}, "/braid/ofi.so None\n"),
                          ({"NCCL_NET": "Libfabric"}, "None Libfabric\n")]:
        assert hosts[0].run(*command, env=env).check().stdout == expected


@pytest.mark.parametrize("names, device, expected", [
    ("absent,tw", None, "two"), ("=t,two", None, "two"), ("^lo,two", None, "one"),
    ("two", "soft:one", "one")])
def test_nccls_choice_of_interface_is_the_default(hosts, names, device, expected):
    result = hosts[0].run(*TWO_INTERFACES, hosts[0].program(DATA[0]), DATA[1], env=settings(
        hosts[0], NCCL_SOCKET_IFNAME=names, FI_BRAID_DEVICE=device)).check()
    assert set(re.findall(r"opened soft:(\w+)", result.stdout)) == {expected}


def test_switch_with_too_few_ports_has_fewer_workers(start_switch):
    port = free_udp_port()
    switch = start_switch("--workers", "4", "--ports", f"{port}-{port + 1}")
    assert re.search(r"has [01] of 4 workers", switch.errors())


def test_communicator_is_refused_by_a_full_switch(hosts, start_switch):
    switch = start_switch()
    run(("collnet_calls", "full_switch_refuses"), hosts[:1], FI_BRAID_SWITCH=switch.address,
        FI_BRAID_WORKERS="0")
    switch.await_empty()


def test_fp8_is_not_offered_to_rccl(hosts):
    program = shutil.copy(hosts[0].program("collnet_calls"), hosts[0].directory / "librccl.so.1")
    hosts[0].run(program, "fp8_is_unsupported", 0, hosts[0].directory,
                 env=settings(hosts[0])).check()


@each_version
def test_every_version_of_collnet(backend, start_switch, version):
    switch = start_switch("--workers", "2")
    for case in [TYPES] if version == 7 else [TYPES, WINDOWS] if version in (8, 12) else [WINDOWS]:
        run(case, three(backend), NCCL_INTERFACE=str(version), FI_BRAID_SWITCH=switch.address)
    assert switch.await_empty()["calls"] > 10


@three_hosts
def test_fp8_saturates_as_on_the_gpu(hosts, start_switch):
    run(("collnet_calls", "fp8_saturates_as_on_the_gpu"), hosts,
        FI_BRAID_SWITCH=start_switch().address)


@three_hosts
def test_sums_are_the_same_bits_however_they_travel_and_are_sent_once(hosts, start_switch):
    digests = set()
    for workers, faults in ("0", "none"), ("3", HARSH):
        switch = start_switch("--workers", workers, "--faults", faults)
        results = run(SUMS, hosts, lambda rank: {"FI_BRAID_WORKERS": str(int(workers) + rank)},
                      FI_BRAID_SWITCH=switch.address, FI_BRAID_FAULTS=faults)
        digests |= {re.search(r"digest (\w+)", result.stdout)[1] for result in results}
        assert all(2 * MIB <= sum(bytes_by_rail(result)) < 2.02 * MIB for result in results)
        by_workers = switch.counters()["worker_bytes"]
        assert by_workers == (2 * 3 * 2 * MIB if workers != "0" else 0)
    assert len(digests) == 1


@three_hosts
@pytest.mark.parametrize("cut_off", [[0, 1, 2], [1]], ids=["all", "one"])
def test_all_ranks_fall_back_if_any_cannot_reach_the_switch(hosts, start_switch, cut_off):
    switch = start_switch()
    closed = f"127.0.0.3:{free_udp_port()}"
    run(("collnet_calls", "connect_fails_on_every_rank"), hosts,
        lambda rank: {"FI_BRAID_SWITCH": closed if rank in cut_off else switch.address})
    switch.await_empty()


@three_hosts
def test_all_ranks_fall_back_if_only_some_hear_the_switch(hosts, start_switch):
    def await_members(count):
        while switch.counters()["links"] < count:
            assert not any(rank.ended() for rank in ranks), [rank.wait() for rank in ranks]

    switch = start_switch()
    driven, ranks = start_ranks(("collnet_calls", "connect_fails_if_a_rank_never_hears_the_switch"),
                                hosts, {"FI_BRAID_SWITCH": switch.address, "FI_BRAID_WORKERS": "0"},
                                lambda rank: {} if rank == 2 else {"JOIN_LATER": "1"})
    await_members(1)
    os.kill(ranks[2].pid, signal.SIGSTOP)
    driven.announce("join")
    await_members(3)
    ranks[2].kill()
    for rank in ranks[:2]:
        rank.wait().check()


@three_hosts
@pytest.mark.parametrize("length", ["short", "long"])
def test_abort_frees_the_memory_of_collectives_at_once(hosts, start_switch, length):
    run(("collnet_calls", f"deregistration_ends_{length}_calls"), hosts,
        FI_BRAID_SWITCH=start_switch().address, FI_BRAID_WORKERS="0")


@three_hosts
@pytest.mark.parametrize("victim", ["switch", "rank"])
def test_loss_is_an_error_that_names_the_victim(hosts, start_switch, victim):
    switch = start_switch("--workers", "2")
    driven, ranks = start_ranks(LOSS, hosts, {"FI_BRAID_SWITCH": switch.address})
    for rank in range(3):
        driven.expect(rank, "running")
    (switch if victim == "switch" else ranks[2]).kill()
    name = switch.address if victim == "switch" else f"rank 2 (process {ranks[2].pid})"
    for rank in ranks[:2]:
        assert f"WARN NET/Braid: collective with {name}" in rank.wait().check().stdout
