# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""libfabric's own test suite passes. A program that exits with "not run" fails its test.

Most programs run with -E, and exchange names out of band over TCP, as MPI libraries do. The others
reach a server by its node and service.
"""

import contextlib
import json
import re
import shutil

import pytest

from fabtests import cases, programs, uber
from fabtests.native import Native
from harness import build
from harness.ports import free_port, free_udp_port

# Guests are slow, so they try only the sizes around the protocol's thresholds, and one large size.
SIZES = {"soft": "-I 5 -w 1 -W 4 -S all",
         "pci": "-I 2 -w 0 -W 2 -S l:1,1024,1025,65536,65537,524288"}
PORT = 9229
MULTINODE_PORT = 9248
TIMEOUT = 900  # ubertest's sizes cannot be chosen, and reach megabytes

pytestmark = pytest.mark.deadline(TIMEOUT + 60)


def on_both_backends(arguments, quick=(), quick_in_guests=()):
    """Returns (back end, argument) parameters. Those that are not listed as quick are long."""
    return [pytest.param(backend, argument, id=f"{backend}-{argument}",
                         marks=() if argument in chosen else pytest.mark.long)
            for backend, chosen in (("soft", quick), ("pci", quick_in_guests))
            for argument in arguments]


@pytest.fixture(scope="session")
def fabtests(tmp_path_factory):
    """A copy of the programs, in a directory that all machines can see."""
    return shutil.copytree(programs.obtain(), tmp_path_factory.getbasetemp() / "fabtests")


@pytest.fixture
def natives(fabtests, tmp_path):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(Native(name, tmp_path, fabtests.parent)))
               for name in ("native0", "native1")]


@pytest.fixture
def machines(request, kind):
    return request.getfixturevalue({"soft": "natives", "pci": "cluster"}[kind])


def await_tcp_listener(machine, server, address):
    """fabtests' clients try only once."""
    while not machine.run("ss", "-Hltn", "src", address).check().stdout:
        assert not server.ended(within=0.05), server.wait()


def start_server(machine, port, *argv, env=None):
    server = machine.start(*argv, env=env, timeout=TIMEOUT)
    await_tcp_listener(machine, server, f"{machine.address}:{port}")
    return server


def finish(*processes):
    """Returns each process's output. If one fails, it kills the rest, which would wait for it."""
    while running := [process for process in processes if not process.ended()]:
        if any(process.wait().status != 0 for process in processes if process not in running):
            for process in running:
                process.kill()
        running[0].ended(within=0.1)
    results = [process.wait() for process in processes]
    assert all(result.status == 0 for result in results), "\n".join(map(str, results))
    return [result.stdout for result in results]


def run_pair(fabtests, machines, command):
    first, second = machines
    program, *options = command.split()
    argv = [fabtests / program, "-p", "braid", f"-E={PORT}", *options]
    server = start_server(first, PORT, *argv, "-s", first.address)
    outputs = finish(server, second.start(*argv, first.address, timeout=TIMEOUT))
    assert_nics_received(machines)
    return outputs


def service_of(fabtests, machine, kind):
    """Returns a port to listen on. A PCI NIC has one, and names it when asked for another."""
    if kind == "pci":
        refusal = machine.run(fabtests / "fi_rdm", "-p", "braid", "-s", machine.nic_address,
                              "-B", "1").stderr
        return re.search(r"has only UDP port (\d+)", refusal)[1]
    return str(free_udp_port())


def start_service(fabtests, first, kind, command):
    """Returns the server once it listens, and the command of its client."""
    program, *options = command.replace("SIZES", SIZES[kind]).split()
    argv = [fabtests / program, "-p", "braid", *options]
    service = service_of(fabtests, first, kind)
    server = first.start("sh", "-c", 'exec "$@" 2>server.log', "sh", *argv,
                         "-s", first.nic_address, "-B", service,
                         env={"FI_LOG_LEVEL": "info", "FI_LOG_PROV": "braid"},
                         timeout=TIMEOUT)
    listening = f"listening on {first.nic_address}:{service}"
    while first.run("grep", "-qs", listening, "server.log").status:
        assert not server.ended(within=0.05), first.run("cat", "server.log")
    return server, [*argv, "-P", service, first.nic_address]


def assert_nics_received(machines):
    for machine in machines:
        assert machine.traffic()["packets_received"] > 0


@pytest.mark.parametrize("kind, command", on_both_backends(cases.UNITS, quick=cases.UNITS))
def test_unit_program_passes(fabtests, machines, command):
    program, *options = command.replace("127.0.0.1", machines[0].nic_address).split()
    output = machines[0].run(fabtests / program, "-p", "braid", *options,
                             timeout=TIMEOUT).check().stdout
    for report in output.split("Running ")[1:]:
        assert "PASS!" in report
    assert output.count("PASS!") == cases.UNITS[command], output


@pytest.mark.parametrize("kind, command", on_both_backends(
    cases.QUICK_PAIRS + cases.LONG_PAIRS, cases.QUICK_PAIRS, ["fi_rdm_tagged_peek"]))
def test_server_and_client_pass(fabtests, machines, kind, command):
    run_pair(fabtests, machines, command.replace("SIZES", SIZES[kind]))


@pytest.mark.parametrize("kind, command", on_both_backends(
    cases.QUICK_SERVICES + cases.LONG_SERVICES, cases.QUICK_SERVICES, ["fi_msg"]))
def test_client_reaches_a_service(fabtests, machines, kind, command):
    server, client = start_service(fabtests, machines[0], kind, command)
    finish(server, machines[1].start(*client, timeout=TIMEOUT))
    assert_nics_received(machines[1:])


@pytest.mark.parametrize("command", cases.SOFT_SERVICES)
def test_client_reaches_a_service_on_the_soft_nic(fabtests, natives, command):
    port = free_port()
    server, client = start_service(fabtests, natives[0], "soft", command.replace("PORT", str(port)))
    if "-q" in command:
        await_tcp_listener(natives[0], server, f"127.0.0.1:{port}")
    finish(server, natives[1].start(*client, timeout=TIMEOUT))
    assert_nics_received(natives[1:])


@pytest.mark.parametrize("kind, rounds", on_both_backends([3], quick=[3]))
def test_server_outlives_clients_that_exit_in_mid_transfer(fabtests, machines, kind, rounds,
                                                           tmp_path):
    """The server has many threads, yet asks for FI_THREAD_DOMAIN unless told otherwise."""
    (tmp_path / "steps").write_text(f'"A header is required."\n{json.dumps(cases.STRESS)}')
    server, client = start_service(fabtests, machines[0], kind,
                                   "fi_rdm_stress --threading safe -u steps")
    for _ in range(rounds):
        result = machines[1].run(*client, timeout=TIMEOUT).check()
        assert result.stdout.count("rpc op exit") == 16, result
    assert not server.ended()


@pytest.mark.parametrize("command", cases.ON_A_FIXED_PORT)
def test_program_on_a_fixed_port_passes(namespaces_work, fabtests, natives, command):
    natives[0].run("unshare", "--net", "--map-root-user", "sh", "-c",
                   f"ip link set lo up && {fabtests}/{command} -p braid").check()


@pytest.mark.parametrize("kind, options", on_both_backends(["-v", "-v -U"], quick=["-v"]))
def test_rdm_atomic_tries_every_operation_on_every_type(fabtests, machines, options):
    """The program silently skips unsupported atomics, so the test counts its rows."""
    arithmetic, bitwise, types, integer_types = 15, 4, 10, 8
    for output in run_pair(fabtests, machines, f"fi_rdm_atomic -o all -S 1024 -I 2 {options}"):
        assert output.count("_lat ") == arithmetic * types + bitwise * integer_types


@pytest.mark.parametrize("kind, method", on_both_backends(["msg", "rma"], quick=["rma"]))
def test_three_ranks_pass_every_pattern(fabtests, machines, method):
    first, second = machines
    argv = [fabtests / "fi_multinode", "-p", "braid", "-x", method, "-n", 3, "-I", 3,
            "-s", first.address]
    outputs = finish(start_server(first, MULTINODE_PORT, *argv),
                     *(second.start(*argv, timeout=TIMEOUT) for _ in range(2)))
    assert outputs[0].count("passed") == 4, outputs
    assert_nics_received(machines)


@pytest.mark.parametrize("kind, ranks", on_both_backends([4], quick=[4]))
def test_collectives_pass(fabtests, machines, ranks, start_switch):
    """The program silently skips unsupported collectives, so the switch's calls are counted."""
    switch = start_switch()
    env = {"FI_BRAID_SWITCH": switch.address}
    argv = [fabtests / "fi_multinode_coll", "-p", "braid", "-n", ranks, "-s", machines[0].address]
    outputs = finish(start_server(machines[0], MULTINODE_PORT, *argv, env=env),
                     *(machines[rank % 2].start(*argv, env=env, timeout=TIMEOUT)
                       for rank in range(1, ranks)))
    assert all("passed" in output for output in outputs), outputs
    assert switch.await_empty()["calls"] == 6
    assert_nics_received(machines)


@pytest.mark.parametrize("kind, suite", on_both_backends(
    uber.SUITES, quick=["one_call_of_each_kind"]))
def test_ubertest_passes(fabtests, machines, tmp_path, suite):
    first, second = machines
    (tmp_path / "suite").write_text(uber.configuration(suite))
    argv = [fabtests / "fi_ubertest", "-q", PORT]
    server = start_server(first, PORT, *argv, "-x", "-s", first.address)
    client = second.start(*argv, "-u", "suite", "-P", "", first.address, timeout=TIMEOUT)
    for output in finish(server, client):
        totals = re.findall(r"^(\w+) *: ([1-9]\d*)$", output, re.MULTILINE)
        assert totals == [("Success", str(uber.count(suite)))], output
        assert "UNVERIFIED" not in output
    assert_nics_received(machines)


def programs_that_run():
    commands = [*cases.UNITS, *cases.QUICK_PAIRS, *cases.LONG_PAIRS, *cases.QUICK_SERVICES,
                *cases.LONG_SERVICES, *cases.SOFT_SERVICES, *cases.ON_A_FIXED_PORT, "fi_rdm_stress",
                "fi_rdm_atomic", "fi_multinode", "fi_multinode_coll", "fi_ubertest"]
    return {command.split()[0] for command in commands}


def test_every_program_is_either_run_or_excluded(fabtests):
    assert sorted([*programs_that_run(), *cases.EXCLUDED]) == sorted(
        path.name for path in fabtests.iterdir())


def test_no_exclusion_hides_a_capability(natives):
    info = natives[0].run("fi_info", "-v", "-p", "braid").check().stdout
    assert "FI_EP_RDM" in info
    ours = "".join(path.read_text() for pattern in ("*/test_*.py", "*/*.c")
                   for path in (build.ROOT / "tests").glob(pattern))
    for program, why in cases.EXCLUDED.items():
        if isinstance(why, cases.Unsupported):
            assert not re.search(why.pattern, info), f"{program} applies now"
        elif why.covered_by:
            assert why.covered_by in programs_that_run() or re.search(
                rf"\b{why.covered_by}\b", ours), f"no test covers the subject of {program}"
