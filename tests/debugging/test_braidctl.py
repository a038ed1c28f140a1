# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Tests of braidctl's commands: list, pending, stats, ping, doctor and report."""

import contextlib
import json
import os
import re
import signal
import socket

import pytest

from harness import build
from harness.cluster import Guest
from harness.programs import HARSH, THREAD_DOMAIN, DrivenCase
from harness.shm import SHM

AS_USER = ("runuser", "-u", "user", "--")
VERBS = "/sys/class/infiniband/braid0/device/infiniband_verbs"

# To inspect a domain that has no lock, the provider must first pause the domain's user.
each_threading_level = pytest.mark.parametrize("env", [{}, THREAD_DOMAIN],
                                               ids=["locked", "unlocked"])


def braidctl(machine):
    return "braidctl" if isinstance(machine, Guest) else build.sanitized("bin/braidctl")


def run_json(machine, *arguments, prefix=(), **options):
    return json.loads(machine.run(*prefix, braidctl(machine), "--json", *arguments, **options)
                      .check().stdout)


@contextlib.contextmanager
def running_case(name, *machines, env=None):
    """Keeps a case of stuck.c running, with ranks numbered from 7700 so that they can be found."""
    driven = DrivenCase(("stuck", name), machines[0].directory)
    ranks = [driven.start(rank, machine, env={"PMI_RANK": str(7700 + rank), **(env or {})})
             for rank, machine in enumerate(machines)]
    for rank in range(len(ranks)):
        driven.expect(rank, "ready")
    yield ranks
    driven.announce("end")
    for rank in ranks:
        rank.wait().check()


def our_processes(result):
    """Leaves out any other Braid programs that this user is running on the machine."""
    return [process for process in result["processes"] if process.get("rank") == 7700]


@each_threading_level
def test_pending_shows_a_receive_beside_the_messages_that_came(backend, env):
    with running_case("tags_do_not_match", backend[0], env=env):
        (process,) = our_processes(run_json(backend[0], "pending"))
        text = backend[0].run(braidctl(backend[0]), "pending", "--pid",
                              process["pid"]).check().stdout
    sender, receiver = (domain["endpoints"][0] for domain in process["domains"])
    who = rf"rank 7700 \(process {process['pid']}\) on [\w~-]+ at "
    for endpoint in sender, receiver:
        for operation in endpoint["pending"]:
            assert re.fullmatch(who + re.escape(operation["peer"]), operation.pop("peer_name"))
    assert receiver["pending"] == [
        {"kind": "posted receive", "peer": sender["address"], "tag": "0xaa", "bytes": 64},
        {"kind": "unexpected message", "peer": sender["address"], "tag": "0xbb", "bytes": 21},
        {"kind": "unexpected message", "peer": sender["address"], "tag": "0xcc", "bytes": 3 << 20}]
    assert {"kind": "unmatched send", "peer": receiver["address"], "tag": "0xcc",
            "bytes": 3 << 20} in sender["pending"]
    assert re.search(f"posted receive from {who}{sender['address']}, tag 0xaa", text)


@each_threading_level
def test_pending_can_inspect_a_busy_process(hosts, env):
    with running_case("two_ranks_keep_talking", *hosts, env=env) as ranks:
        for _ in range(5):
            (process,) = run_json(hosts[0], "pending", "--pid", ranks[0].pid)["processes"]
            assert len(process["domains"][0]["endpoints"]) == 1


def test_list_shows_devices_and_only_the_users_own_processes(cluster):
    guest = cluster[0]
    with running_case("tags_do_not_match", guest):
        mine, others = run_json(guest, "list"), run_json(guest, "list", prefix=AS_USER)
        reply = guest.run(*AS_USER, "python3", "-c", """if True:
            import re, socket
            name = re.search("@(braid/.*)", open("/proc/net/unix").read())[1]
            caller = socket.socket(socket.AF_UNIX)
            caller.connect("\\0" + name)
            try:
                caller.send(b"p")
                print(caller.recv(100))
            except ConnectionError:
                print(b"")""").check().stdout
    assert [(device["nic"], device["state"]) for device in others["devices"]] == [("braid0", "up")]
    assert [domain["nic"] for domain in our_processes(mine)[0]["domains"]] == ["braid0", "braid0"]
    assert others["processes"] == [] and reply == "b''\n"


def test_stopped_process_is_listed_however_often_it_is_asked(hosts):
    with running_case("tags_do_not_match", hosts[0]) as (rank,), contextlib.ExitStack() as stack:
        with open("/proc/net/unix") as sockets:
            name = re.search(rf"@(braid/{rank.pid}/.*)", sockets.read())[1]
        os.kill(rank.pid, signal.SIGSTOP)
        stack.callback(os.kill, rank.pid, signal.SIGCONT)
        os.waitid(os.P_PID, rank.pid, os.WSTOPPED | os.WNOWAIT)
        # Fill the backlog of the stopped process's socket.
        for _ in range(16):
            caller = stack.enter_context(socket.socket(socket.AF_UNIX))
            caller.setblocking(False)
            caller.connect_ex("\0" + name)
        (process,) = run_json(hosts[0], "pending", "--pid", rank.pid)["processes"]
        (nic,) = run_json(hosts[0], "stats", "--pid", rank.pid)["nics"]
    assert "does not answer" in process["error"] and nic["error"] == process["error"]


@pytest.mark.fabric(faults=HARSH)
@each_threading_level
def test_stats_shows_rates_resends_and_paths_by_peer(hosts, env):
    with running_case("two_ranks_keep_talking", *hosts, env=env) as ranks:
        line = [braidctl(hosts[0]), "stats", "--pid", ranks[0].pid]
        samples = hosts[0].run(*line, "--json", "--count", 40, "--interval", "20 MS").check().stdout
        assert "paths working" in hosts[0].run(*line).check().stdout
        assert "MB/s out" in hosts[0].run(*line, "--count=1", "--interval=20ms").check().stdout
    nics = [json.loads(sample)["nics"][0] for sample in samples.splitlines()]
    assert len(nics) == 40 and any(nic["per_second"]["bytes_received"] for nic in nics)
    (peer,) = nics[-1]["peers"]
    assert peer["round_trip_ns"] > 0 and peer["packets_sent"] > peer["packets_resent"] > 0
    assert peer["paths"] == 1 == peer["paths_working"] + peer["paths_failing"]


def test_stats_shows_traffic_through_shared_memory(backend):
    machine = backend[0]
    with running_case("two_ranks_keep_talking", machine, machine, env=SHM) as ranks:
        line = [braidctl(machine), "stats"]
        if not isinstance(machine, Guest):
            line += ["--pid", ranks[0].pid]
        samples = machine.run(*line, "--json", "--count", 20, "--interval", "20ms").check().stdout
        assert re.search(r"shm_bytes_sent +[1-9]", machine.run(*line).check().stdout)
        assert "shared memory: " in machine.run(*line, "--count=1", "--interval=20ms").stdout
    assert any(nic["per_second"].get("shm_bytes_received") for sample in samples.splitlines()
               for nic in json.loads(sample)["nics"])


def test_stats_of_a_pci_nic_shows_its_counters_and_only_root_sees_peers(cluster):
    with running_case("two_ranks_keep_talking", *cluster):
        before = cluster[0].counters()
        (nic,) = run_json(cluster[0], "stats")["nics"]
        (unprivileged,) = run_json(cluster[0], "stats", prefix=AS_USER)["nics"]
    after = cluster[0].counters()
    assert nic["counters"].keys() == before.keys()
    assert before["bytes_sent"] <= nic["counters"]["bytes_sent"] <= after["bytes_sent"]
    assert any(peer["paths_working"] == 1 and peer["round_trip_ns"] for peer in nic["peers"])
    assert "counters" in unprivileged and "peers" not in unprivileged


def listen(machine, address):
    """Starts `braidctl ping --listen`, and returns that process and its HOST:PORT."""
    listener = machine.start("sh", "-c", 'exec "$0" --json ping --listen "$1" > listening',
                             braidctl(machine), f"{address}:0",
                             env={"FI_PROVIDER_PATH": None})
    output = machine.directory / "listening"
    while not (output.exists() and output.read_text().endswith("\n")):
        assert not listener.ended(within=0.05), listener.wait()
    return listener, f"{address}:{json.loads(output.read_text())['port']}"


def test_ping_measures_a_link(backend):
    listener, target = listen(backend[1], backend[1].address)
    result = run_json(backend[0], "ping", target)
    listener.wait().check()
    assert result["reachable"] and result["round_trip_ns"] > 0 and result["bytes_per_second"] > 0
    assert (result["mtu"], result["paths"]) == (65535, 1)
    if isinstance(backend[0], Guest):
        assert backend[1].traffic()["bytes_received"] >= 256 << 10


def address_of(machine):
    return machine.run("hostname", "-I").check().stdout.split()[0]


def test_ping_gives_the_smaller_mtu_and_counts_paths(make_topology):
    client, server = make_topology(mbits=None, sender_mtu=9000, path_mtu=9000,
                                   receiver_mtu=4000).machines
    listener, target = listen(server, address_of(server))
    result = run_json(client, "ping", target)
    listener.wait().check()
    # A flow that meets no congestion may narrow to two paths before its first long write.
    assert result["mtu"] == 4000 and result["paths"] == 64 and result["paths_working"] >= 2


def test_ping_keeps_to_the_paths_setting(make_topology):
    client, server = make_topology(mbits=None).machines
    listener, target = listen(server, address_of(server))
    result = run_json(client, "ping", target, env={"FI_BRAID_PATHS": "4"})
    listener.wait().check()
    assert result["paths"] == 4


def test_ping_names_a_firewall(make_topology):
    client, server = make_topology(mbits=None).machines
    client.run("sh", "-c", "PATH=$PATH:/usr/sbin ip rule add ipproto udp blackhole").check()
    _, target = listen(server, address_of(server))
    result = client.run(braidctl(client), "ping", target)
    assert result.status == 1 and "behind a firewall" in result.stdout


def test_ping_says_to_listen_first(hosts):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        result = hosts[0].run(braidctl(hosts[0]), "ping",
                              f"127.0.0.1:{not_listening.getsockname()[1]}")
    assert result.status == 1 and "run braidctl ping --listen there first" in result.stderr


def diagnose(machine, script="exec \"$@\"", env=None):
    """Runs `braidctl doctor` under a script that breaks something, and returns its problems."""
    result = machine.run("sh", "-ec", script, "sh", braidctl(machine), "doctor", "--json", env=env)
    findings = json.loads(result.stdout)["findings"]
    problems = [finding for finding in findings if finding["severity"] == "problem"]
    assert result.status == bool(problems), result
    return [f"{problem['finding']}; {problem['cure']}" for problem in problems]


def test_doctor_finds_a_healthy_machine_healthy(backend):
    assert diagnose(backend[0]) == []
    assert "Braid is ready" in backend[0].run(braidctl(backend[0]), "doctor").check().stdout


@pytest.mark.parametrize("env, pattern", [
    ({"FI_BRAID_TIMEOUTT": "3"}, "FI_BRAID_TIMEOUTT is not a setting.*FI_BRAID_TIMEOUT,"),
    ({"FI_BRAID_TIMEOUT": "soon"}, "not a time.*write it as 30s"),
    *(({"FI_BRAID_PATHS": value}, f'FI_BRAID_PATHS: "{value}" is not.*1 to 64.*1 for a single path')
      for value in ("0", "65", "-1", "2.5", "off", "4294967297")),
    ({"FI_PROVIDER_PATH": "/nowhere"}, "does not find the provider.*set FI_PROVIDER_PATH"),
    ({"FI_PROVIDER": "tcp"}, "leaves Braid out.*set it to braid"),
    ({"OMPI_MCA_mtl": "^ofi"}, "OMPI_MCA_mtl switches off Open MPI's ofi mtl.*unset it"),
    ({"OMPI_MCA_btl": "self,tcp"}, "OMPI_MCA_btl switches off Open MPI's ofi btl.*unset it"),
], ids=lambda value: "-".join(*value.items()) if isinstance(value, dict) else "")
def test_doctor_names_a_setting(hosts, env, pattern):
    (problem,) = diagnose(hosts[0], env=env)
    assert re.search(pattern, problem)


def test_doctor_reads_the_users_open_mpi_file(hosts, tmp_path):
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi/mca-params.conf").write_text("# mtl = ofi\nmtl_base = x\n mtl = ^ofi\n")
    (problem,) = diagnose(hosts[0], env={"HOME": str(tmp_path)})
    assert "mca-params.conf switches off" in problem


def test_doctor_says_why_a_provider_does_not_load(hosts, tmp_path):
    (tmp_path / "libbraid-fi.so").write_text("not a library, but long enough to be read\n" * 9)
    (problem,) = diagnose(hosts[0], env={"FI_PROVIDER_PATH": str(tmp_path)})
    assert "cannot load the provider" in problem and "invalid ELF header" in problem


def test_doctor_finds_a_provider_of_another_version(hosts, tmp_path):
    lib = tmp_path / "lib/libfabric"
    build.make(f"O={tmp_path}", "CFLAGS=-O0", "VERSION=9.7.0", lib / "libbraid-fi.so").check()
    (problem,) = diagnose(hosts[0], env={"FI_PROVIDER_PATH": str(lib)})
    assert "the provider is version 9.7," in problem and "install one release" in problem


def with_file_replaced(path, text):
    """Returns a script that runs its arguments with a fake file bind-mounted over path."""
    return f"""echo {text} > fake
               unshare --mount sh -ec 'mount --bind fake {path}; "$@"' - "$@" """


@pytest.mark.parametrize("setup, undo, pattern", [
    ('rmmod braid; "$@"', "modprobe braid", "has no driver.*modprobe braid"),
    (f'mount -t tmpfs none {VERBS}; "$@"', f"umount {VERBS}",
     "ib_uverbs module is not loaded.*modprobe ib_uverbs"),
    ('chmod 600 /dev/infiniband/uverbs0; runuser -u user -- "$@"',
     "chmod 666 /dev/infiniband/uverbs0", "Permission denied.*udev"),
    ('prlimit --memlock=262144 "$@"', "true", "locked-memory limit is 256 KiB.*ulimit -l"),
    ("export FI_BRAID_DEVICE=soft; " + with_file_replaced("/proc/sys/net/core/rmem_max", 65536),
     "true", "rmem_max is 64 KiB.*sysctl -w"),
    (with_file_replaced("/sys/module/braid/version", "9.9.9"), "true",
     "braid.ko is version 9.9.9.*release"),
    (with_file_replaced(f"{VERBS}/uverbs0/abi_version", 99), "true",
     "ABI version 99.*one release"),
], ids=["driver", "uverbs", "permission", "memlock", "sockets", "module", "abi"])
def test_doctor_names_what_is_wrong_in_a_guest(cluster, setup, undo, pattern):
    try:
        problems = diagnose(cluster[0], setup)
    finally:
        cluster[0].run("sh", "-c", undo).check()
    assert any(re.search(pattern, problem) for problem in problems), problems


def test_report_has_everything_but_keys(backend, tmp_path):
    machine = backend[0]
    secrets = {"OMPI_MCA_orte_precondition_transports": "hunter2", "FI_BRAID_KEY": "hunter2"}
    with running_case("tags_do_not_match", machine) as (rank,):
        assert run_json(machine, "report", env=secrets) == {"file": "braid-report.json"}
        again = machine.run(braidctl(machine), "report")
    assert again.status == 1 and "File exists" in again.stderr
    text = (tmp_path / "braid-report.json").read_text()
    report = json.loads(text)
    assert report["system"]["kernel"] and report["environment"]["FI_PROVIDER"] == "braid"
    assert our_processes(report)[0]["domains"][1]["endpoints"][0]["pending"]
    assert report["healthy"] is False
    for secret in map(int, rank.wait().stdout.split()):
        assert str(secret) not in text and f"{secret:x}" not in text
    assert "hunter2" not in text


@pytest.mark.parametrize("arguments, error", [
    ([], "name a command"), (["lsit"], 'unknown command "lsit"'),
    (["list", "--watch"], "list does not take --watch"), (["list", "more"], "unexpected argument"),
    (["stats", "--interval", "0"], "--interval takes a time"), (["ping"], "other node's name")])
def test_bad_command_line_is_reported(arguments, error):
    result = build.run(build.sanitized("bin/braidctl"), *arguments, timeout=30)
    assert result.status == 2 and error in result.stderr
