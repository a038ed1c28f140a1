# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braidctl shows what is there and what is stuck, measures a link, and finds what is wrong."""

import contextlib
import json
import os
import re
import signal
import socket

import pytest

from harness import build
from harness.cluster import Guest
from harness.promises import HARSH, Play

AS_USER = ("runuser", "-u", "user", "--")
VERBS = "/sys/class/infiniband/braid0/device/infiniband_verbs"


def tool(machine):
    return "braidctl" if isinstance(machine, Guest) else build.sanitized("bin/braidctl")


def ask(machine, *words, prefix=(), **options):
    return json.loads(machine.run(*prefix, tool(machine), "--json", *words, **options)
                      .check().stdout)


@contextlib.contextmanager
def playing(name, *machines, **options):
    play = Play(("stuck", name), machines[0].folder)
    ranks = [play.start(rank, machine, env={"PMI_RANK": str(7700 + rank)}, **options)
             for rank, machine in enumerate(machines)]
    for rank in range(len(ranks)):
        play.expect(rank, "ready")
    yield ranks
    play.announce("end")
    for rank in ranks:
        rank.wait().check()


def ours(result):
    """The machine may run other programs of this user's."""
    return [process for process in result["processes"] if process.get("rank") == 7700]


def test_pending_shows_a_receive_beside_the_messages_that_came(backend):
    with playing("tags_do_not_match", backend[0]):
        (process,) = ours(ask(backend[0], "pending"))
        text = backend[0].run(tool(backend[0]), "pending", "--pid", process["pid"]).check().stdout
    sender, receiver = (domain["endpoints"][0] for domain in process["domains"])
    assert receiver["pending"] == [
        {"kind": "posted receive", "peer": sender["address"], "tag": "0xaa", "bytes": 64},
        {"kind": "unexpected message", "peer": sender["address"], "tag": "0xbb", "bytes": 21},
        {"kind": "unexpected message", "peer": sender["address"], "tag": "0xcc", "bytes": 3 << 20}]
    assert {"kind": "unmatched send", "peer": receiver["address"], "tag": "0xcc",
            "bytes": 3 << 20} in sender["pending"]
    assert f"posted receive from {sender['address']} (rank 7700), tag 0xaa" in text


def test_list_shows_devices_and_only_the_users_own_processes(cluster):
    guest = cluster[0]
    with playing("tags_do_not_match", guest):
        mine, others = ask(guest, "list"), ask(guest, "list", prefix=AS_USER)
        refusal = guest.run(*AS_USER, "python3", "-c", """if True:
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
    assert [domain["nic"] for domain in ours(mine)[0]["domains"]] == ["braid0", "braid0"]
    assert others["processes"] == [] and refusal == "b''\n"


def test_stopped_process_is_listed_however_often_it_is_asked(hosts):
    with playing("tags_do_not_match", hosts[0]) as (rank,), contextlib.ExitStack() as stack:
        with open("/proc/net/unix") as sockets:
            name = re.search(rf"@(braid/{rank.pid}/.*)", sockets.read())[1]
        os.kill(rank.pid, signal.SIGSTOP)
        stack.callback(os.kill, rank.pid, signal.SIGCONT)
        os.waitid(os.P_PID, rank.pid, os.WSTOPPED | os.WNOWAIT)
        for _ in range(16):
            caller = stack.enter_context(socket.socket(socket.AF_UNIX))
            caller.setblocking(False)
            caller.connect_ex("\0" + name)
        (process,) = ask(hosts[0], "pending", "--pid", rank.pid)["processes"]
        (nic,) = ask(hosts[0], "stats", "--pid", rank.pid)["nics"]
    assert "does not answer" in process["error"] and nic["error"] == process["error"]


@pytest.mark.fabric(faults=HARSH)
def test_stats_shows_rates_resends_and_paths_by_peer(hosts):
    with playing("two_ranks_keep_talking", *hosts) as ranks:
        line = [tool(hosts[0]), "stats", "--pid", ranks[0].pid]
        samples = hosts[0].run(*line, "--json", "--count", 40, "--interval", "20 MS").check().stdout
        assert "paths working" in hosts[0].run(*line).check().stdout
        assert "MB/s out" in hosts[0].run(*line, "--count=1", "--interval=20ms").check().stdout
    nics = [json.loads(sample)["nics"][0] for sample in samples.splitlines()]
    assert len(nics) == 40 and any(nic["per_second"]["bytes_received"] for nic in nics)
    (peer,) = nics[-1]["peers"]
    assert peer["round_trip_ns"] > 0 and peer["packets_sent"] > peer["packets_resent"] > 0
    assert peer["paths"] == 1 == peer["paths_working"] + peer["paths_failing"]


def test_stats_of_a_pci_nic_are_its_own_counters_and_its_peers_are_roots(cluster):
    with playing("two_ranks_keep_talking", *cluster):
        before = cluster[0].counters()
        (nic,) = ask(cluster[0], "stats")["nics"]
        (unprivileged,) = ask(cluster[0], "stats", prefix=AS_USER)["nics"]
    after = cluster[0].counters()
    assert nic["counters"].keys() == before.keys()
    assert before["bytes_sent"] <= nic["counters"]["bytes_sent"] <= after["bytes_sent"]
    assert any(peer["paths_working"] == 1 and peer["round_trip_ns"] for peer in nic["peers"])
    assert "counters" in unprivileged and "peers" not in unprivileged


def listen(machine, address):
    """Returns the listener, and the place to ping."""
    listener = machine.start("sh", "-c", 'exec "$0" --json ping --listen "$1" > listening',
                             tool(machine), f"{address}:0",
                             env={"FI_PROVIDER_PATH": None})
    said = machine.folder / "listening"
    while not (said.exists() and said.read_text().endswith("\n")):
        assert not listener.ended(within=0.05), listener.wait()
    return listener, f"{address}:{json.loads(said.read_text())['port']}"


def test_ping_measures_a_link(backend):
    listener, place = listen(backend[1], backend[1].address)
    result = ask(backend[0], "ping", place)
    listener.wait().check()
    assert result["reachable"] and result["round_trip_ns"] > 0 and result["bytes_per_second"] > 0
    assert (result["mtu"], result["paths"]) == (65535, 1)
    if isinstance(backend[0], Guest):
        assert backend[1].traffic()["bytes_received"] >= 256 << 10


def address_of(machine):
    return machine.run("hostname", "-I").check().stdout.split()[0]


def test_ping_gives_the_smaller_mtu_and_counts_paths(make_site):
    near, far = make_site(mbits=None, sender_mtu=9000, path_mtu=9000, receiver_mtu=4000).machines
    listener, place = listen(far, address_of(far))
    result = ask(near, "ping", place)
    listener.wait().check()
    assert result["mtu"] == 4000 and result["paths"] == 64 and result["paths_working"] > 4


def test_ping_names_a_firewall(make_site):
    near, far = make_site(mbits=None).machines
    near.run("sh", "-c", "PATH=$PATH:/usr/sbin ip rule add ipproto udp blackhole").check()
    _, place = listen(far, address_of(far))
    result = near.run(tool(near), "ping", place)
    assert result.status == 1 and "behind a firewall" in result.stdout


def test_ping_says_to_listen_first(hosts):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = hosts[0].run(tool(hosts[0]), "ping", f"127.0.0.1:{deaf.getsockname()[1]}")
    assert result.status == 1 and "run braidctl ping --listen there first" in result.stderr


def diagnose(machine, script="exec \"$@\"", env=None):
    """Returns what is found under a script that sets the trap and runs its arguments."""
    result = machine.run("sh", "-ec", script, "sh", tool(machine), "doctor", "--json", env=env)
    findings = json.loads(result.stdout)["findings"]
    problems = [finding for finding in findings if finding["severity"] == "problem"]
    assert result.status == bool(problems), result
    return [f"{problem['finding']}; {problem['cure']}" for problem in problems]


def test_doctor_finds_a_healthy_machine_healthy(backend):
    assert diagnose(backend[0]) == []
    assert "Braid is ready" in backend[0].run(tool(backend[0]), "doctor").check().stdout


@pytest.mark.parametrize("env, words", [
    ({"FI_BRAID_TIMEOUTT": "3"}, "FI_BRAID_TIMEOUTT is not a setting.*FI_BRAID_TIMEOUT,"),
    ({"FI_BRAID_TIMEOUT": "soon"}, "not a time.*write it as 30s"),
    ({"FI_PROVIDER_PATH": "/nowhere"}, "does not find the provider.*set FI_PROVIDER_PATH"),
    ({"FI_PROVIDER": "tcp"}, "leaves Braid out.*set it to braid"),
    ({"OMPI_MCA_mtl": "^ofi"}, "OMPI_MCA_mtl switches off Open MPI's ofi mtl.*launch as"),
    ({"OMPI_MCA_btl": "self,tcp"}, "OMPI_MCA_btl switches off Open MPI's ofi btl.*launch as"),
], ids=lambda value: "-".join(*value.items()) if isinstance(value, dict) else "")
def test_doctor_names_a_setting(hosts, env, words):
    (problem,) = diagnose(hosts[0], env=env)
    assert re.search(words, problem)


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
    folder = tmp_path / "lib/libfabric"
    build.make(f"O={tmp_path}", "CFLAGS=-O0", "VERSION=9.7.0", folder / "libbraid-fi.so").check()
    (problem,) = diagnose(hosts[0], env={"FI_PROVIDER_PATH": str(folder)})
    assert "the provider is version 9.7," in problem and "install one release" in problem


def hiding(path, text):
    return f"""echo {text} > fake
               unshare --mount sh -ec 'mount --bind fake {path}; "$@"' - "$@" """


@pytest.mark.parametrize("trap, cure, words", [
    ('rmmod braid; "$@"', "modprobe braid", "has no driver.*modprobe braid"),
    (f'mount -t tmpfs none {VERBS}; "$@"', f"umount {VERBS}",
     "ib_uverbs module is not loaded.*modprobe ib_uverbs"),
    ('chmod 600 /dev/infiniband/uverbs0; runuser -u user -- "$@"',
     "chmod 666 /dev/infiniband/uverbs0", "Permission denied.*udev"),
    ('prlimit --memlock=262144 "$@"', "true", "locked-memory limit is 256 KiB.*ulimit -l"),
    ("export FI_BRAID_DEVICE=soft; " + hiding("/proc/sys/net/core/rmem_max", 65536),
     "true", "rmem_max is 64 KiB.*sysctl -w"),
    (hiding("/sys/module/braid/version", "9.9.9"), "true", "braid.ko is version 9.9.9.*release"),
    (hiding(f"{VERBS}/uverbs0/abi_version", 99), "true",
     "ABI version 99.*one release"),
], ids=["driver", "uverbs", "permission", "memlock", "sockets", "module", "abi"])
def test_doctor_names_what_is_wrong_in_a_guest(cluster, trap, cure, words):
    try:
        problems = diagnose(cluster[0], trap)
    finally:
        cluster[0].run("sh", "-c", cure).check()
    assert any(re.search(words, problem) for problem in problems), problems


def test_report_has_everything_but_keys(backend, tmp_path):
    machine = backend[0]
    secrets = {"OMPI_MCA_orte_precondition_transports": "hunter2", "FI_BRAID_KEY": "hunter2"}
    with playing("tags_do_not_match", machine) as (rank,):
        assert ask(machine, "report", env=secrets) == {"file": "braid-report.json"}
        again = machine.run(tool(machine), "report")
    assert again.status == 1 and "File exists" in again.stderr
    text = (tmp_path / "braid-report.json").read_text()
    report = json.loads(text)
    assert report["system"]["kernel"] and report["environment"]["FI_PROVIDER"] == "braid"
    assert ours(report)[0]["domains"][1]["endpoints"][0]["pending"] and report["healthy"] is False
    for secret in map(int, rank.wait().stdout.split()):
        assert str(secret) not in text and f"{secret:x}" not in text
    assert "hunter2" not in text


@pytest.mark.parametrize("words, complaint", [
    ([], "name a command"), (["lsit"], 'unknown command "lsit"'),
    (["list", "--watch"], "list does not take --watch"), (["list", "more"], "unexpected argument"),
    (["stats", "--interval", "0"], "--interval takes a time"), (["ping"], "other node's name")])
def test_bad_command_line_is_named(words, complaint):
    result = build.run(build.sanitized("bin/braidctl"), *words, timeout=30)
    assert result.status == 2 and complaint in result.stderr
