# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""rdma-core's examples and perftest run unmodified between two machines."""

import re

import pytest

from harness.ports import free_port
from harness.programs import assert_crossed_link
from verbs.launch import FAULTS, LONG_ON_PCI, device_of, installed_verbs

ITERATIONS = 300

PINGPONGS = [f"ibv_{kind}_pingpong -g 0 -c{mode}"
             for kind in ("rc", "ud", "srq") for mode in ("", " -e")]
# -F keeps perftest from judging the CPU's frequency.
PERFTESTS = [f"ib_{operation}_{measure} -F"
             for operation in ("send", "write", "read", "atomic") for measure in ("lat", "bw")]
VARIANTS = ["ibv_rc_pingpong -g 0 -c -N", "ib_read_lat -F -e", "ib_send_lat -F -c UD",
            "ib_send_bw -F --use-srq -q 4", "ib_write_bw -F -b -l 10 -Q 10",
            "ib_atomic_bw -F -A CMP_AND_SWAP"]

each_command = pytest.mark.parametrize("command", [
    *PINGPONGS, *PERFTESTS, *(pytest.param(each, marks=pytest.mark.long) for each in VARIANTS)])


def run_pair(first, second, command):
    """Returns the Results of the server and the client."""
    port = free_port()
    argv = [*installed_verbs(first), *command.split(), "-d", device_of(first), "-n", ITERATIONS,
            "-p", port]
    server = first.start(*argv)
    # Wait until the server's TCP socket is in the LISTEN state, 0A.
    while first.run("grep", "-qs", f":{port:04X} 0*:0000 0A", "/proc/net/tcp",
                    "/proc/net/tcp6").status != 0:
        assert not server.ended(within=0.1), server.wait()
    client = second.run(*argv, first.address).check()
    return server.wait().check(), client


def check(machines, command):
    server, client = run_pair(*machines, command)
    traffic = [assert_crossed_link(machine) for machine in machines]
    if command.startswith("ibv_"):
        # A failed data check changes only the output.
        assert "invalid data" not in server.stdout + client.stdout, server
        assert f"{ITERATIONS} iters in" in client.stdout, client
        counter = "sends"
    else:
        assert re.search(r"#bytes +#iterations.*\n *\d+ +\d+ ", client.stdout), client
        counter = f"{command.split('_')[1]}s"
    assert traffic[1][counter] >= ITERATIONS, traffic


@each_command
def test_clean(backend, command):
    check(backend, command)


@pytest.mark.fabric(faults=FAULTS)
@each_command
@LONG_ON_PCI
def test_with_faults(backend, command):
    check(backend, command)
