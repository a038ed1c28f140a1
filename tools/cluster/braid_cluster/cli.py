# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The command line."""

import argparse
import math
import re
import signal
from functools import partial
from pathlib import Path
from types import FrameType

from . import accelerator, fault_options, software
from .execute import execute
from .fault_client import request_fault
from .messages import STATUS_FAILURE, Failure, say
from .plan import Machines
from .run import run
from .shell import shell

VERSION = "0.1.0"
MOST_NODES = 64
MOST_NICS = 4
MOST_CPUS = 64
LEAST_MIB, MOST_MIB = 512, 1 << 20


def main() -> int:
    options = _parser().parse_args()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, _unwind)
    try:
        if options.action == "exec":
            return execute(software.chosen(options), options.command)
        if options.action == "fault":
            return request_fault(options.run, options.node, options.nic, options.fault)
        if options.action == "shell":
            return shell(options.run, options.node, options.command)
        machines = Machines(nodes=options.nodes, nics=options.nics, cpus=options.cpus,
                            memory=options.memory, iommu=options.iommu, listen=options.listen,
                            allow=options.allow, faults=options.faults, switch=options.switch,
                            pcap=options.pcap)
        return run(software.chosen(options), machines, options.command, options.accel,
                   options.timeout)
    except Failure as failure:
        say(str(failure))
        return failure.status
    except OSError as error:
        say(str(error))
        return STATUS_FAILURE


def _unwind(number: int, _: FrameType | None) -> None:
    raise SystemExit(128 + number)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="braid-cluster", description="Runs a command on QEMU guests joined by Braid NICs.",
        epilog="example: braid-cluster exec -- mpicc -o app app.c && "
               "braid-cluster run -n 2 -- mpirun -np 4 ./app")
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    actions = parser.add_subparsers(dest="action", required=True)

    running = _add_action(actions.add_parser(
        "run", help="boot guests and run COMMAND on node0",
        description="Boots guests node0, node1, ... and runs COMMAND as root on node0, in the "
                    "current folder, which all share. Its output and exit status become ours."))
    running.add_argument("-n", "--nodes", type=partial(_count, MOST_NODES), default=2,
                         help="how many guests to boot (default: %(default)s)")
    running.add_argument("--nics", type=partial(_count, MOST_NICS), default=1,
                         help="how many NICs each guest has (default: %(default)s)")
    running.add_argument("--cpus", type=partial(_count, MOST_CPUS), default=1,
                         help="how many processors each guest has (default: %(default)s)")
    running.add_argument("--memory", type=_mebibytes, default="2G", metavar="SIZE",
                         help="how much memory each guest has (default: %(default)s)")
    running.add_argument("--switch", action="store_true",
                         help="start braid-switch, and have MPI's collectives use it")
    running.add_argument("--pcap", action="store_true",
                         help="capture each NIC's packets, in the log folder")
    running.add_argument("--listen", default="127.0.0.1", metavar="IP",
                         help="the host's address for the NICs (default: %(default)s)")
    running.add_argument("--ipv6", action="store_const", dest="listen", const="::1",
                         help="the same as --listen ::1")
    running.add_argument("--allow", action="append", default=[], metavar="SUBNET",
                         help="let the NICs reach this subnet, in place of loopback; repeatable")
    running.add_argument("--iommu", action="store_true", help="put the NIC behind an IOMMU")
    running.add_argument("--faults", metavar="SPEC",
                         help="faults in the packets that each NIC sends, such as "
                              "drop=1%%,dup=0.5%%,corrupt=0.1%%,reorder=5%%,delay=200us,seed=7")
    running.add_argument("--timeout", type=_seconds, metavar="SECONDS",
                         help="exit with 124 if COMMAND runs for longer; booting does not count")
    running.add_argument("--accel", choices=accelerator.NAMES,
                         help="how to run the guests (default: kvm where it works, else tcg)")

    _add_action(actions.add_parser(
        "exec", help="run COMMAND among the guests' files and compilers, with no guest",
        description="Runs COMMAND among the guests' files and compilers, with no guest. "
                    "Only the current folder is writable."))

    faulting = actions.add_parser("fault", help=fault_options.SUMMARY)
    fault_options.describe(faulting)

    entering = actions.add_parser(
        "shell", help="enter a guest of a run that is under way",
        description="Gives a root shell on NODE, or runs COMMAND there.",
        usage="%(prog)s [--run LOGS] NODE [-- COMMAND [ARGUMENT]...]")
    entering.add_argument("node", type=fault_options.node_index, metavar="NODE")
    entering.add_argument("command", nargs=argparse.REMAINDER, action=_Command, metavar="COMMAND")
    for each in faulting, entering:
        each.add_argument("--run", type=Path, metavar="LOGS",
                          help="the run with this log folder (default: the one that was started "
                               "in the current folder)")
    return parser


def _add_action(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.usage = "%(prog)s [OPTION]... -- COMMAND [ARGUMENT]..."
    software.describe(parser)
    parser.add_argument("command", nargs=argparse.PARSER, action=_Command, metavar="COMMAND",
                        help="the program to run, and its arguments")
    return parser


class _Command(argparse.Action):
    """Takes the rest of the line as it is; argparse would drop a `--` that is COMMAND's own."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: argparse.Namespace,
                 values: object, option_string: str | None = None) -> None:
        assert isinstance(values, list)
        namespace.command = values[1:] if values[:1] == ["--"] else values


def _count(most: int, text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= most:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number from 1 to {most}")
    return int(text)


def _mebibytes(text: str) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([mgt])(?:i?b)?)?\s*", text.lower())
    mib = int(float(match[1]) * (1 << 10 * "mgt".index(match[2] or "m"))) if match else 0
    if not LEAST_MIB <= mib <= MOST_MIB:
        raise argparse.ArgumentTypeError(f"'{text}' is not a size from 512M to 1T, such as 4G")
    return mib


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < 1e9:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number of seconds")
    return seconds
