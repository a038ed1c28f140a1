# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid-cluster's entry point, and the parser of its command line."""

import argparse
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
MAX_NODES = 64
MAX_NICS = 4
MAX_CPUS = 64
MIN_MEMORY_MIB, MAX_MEMORY_MIB = 512, 1 << 20


def main() -> int:
    options = _parser().parse_args()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, _exit_on_signal)
    try:
        if options.action == "exec":
            return execute(software.from_options(options), options.command)
        if options.action == "fault":
            return request_fault(options.run, options.node, options.nic, options.fault)
        if options.action == "shell":
            return shell(options.run, options.node, options.command)
        machines = Machines(nodes=options.nodes, nics=options.nics, cpus=options.cpus,
                            memory=options.memory, iommu=options.iommu, listen=options.listen,
                            allow=options.allow, faults=options.faults, switch=options.switch,
                            pcap=options.pcap)
        return run(software.from_options(options), machines, options.command, options.accel,
                   options.timeout)
    except Failure as failure:
        say(str(failure))
        return failure.status
    except OSError as error:
        say(str(error))
        return STATUS_FAILURE


def _exit_on_signal(number: int, _: FrameType | None) -> None:
    """Exits by an exception, so that the clean-up in `finally` blocks runs."""
    raise SystemExit(128 + number)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="braid-cluster", description="Runs a command on QEMU guests joined by Braid NICs.",
        epilog="example: braid-cluster exec -- mpicc -o app app.c && "
               "braid-cluster run -n 2 -- mpirun -np 4 ./app")
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    actions = parser.add_subparsers(dest="action", required=True)

    run_parser = _add_common_arguments(actions.add_parser(
        "run", help="boot guests and run COMMAND on node0",
        description="Boots guests node0, node1, ... and runs COMMAND as root on node0, in the "
                    "current directory, which all share. Its output and exit status become ours."))
    run_parser.add_argument("-n", "--nodes", type=partial(_count, MAX_NODES), default=2,
                            help="how many guests to boot (default: %(default)s)")
    run_parser.add_argument("--nics", type=partial(_count, MAX_NICS), default=1,
                            help="how many NICs each guest has (default: %(default)s)")
    run_parser.add_argument("--cpus", type=partial(_count, MAX_CPUS), default=1,
                            help="how many CPUs each guest has (default: %(default)s)")
    run_parser.add_argument("--memory", type=_mebibytes, default="2G", metavar="SIZE",
                            help="how much memory each guest has (default: %(default)s)")
    run_parser.add_argument("--switch", action="store_true",
                            help="start braid-switch, and have MPI's collectives use it")
    run_parser.add_argument("--pcap", action="store_true",
                            help="capture each NIC's packets, in the log directory")
    run_parser.add_argument("--listen", default="127.0.0.1", metavar="IP",
                            help="the host's address for the NICs (default: %(default)s)")
    run_parser.add_argument("--ipv6", action="store_const", dest="listen", const="::1",
                            help="the same as --listen ::1")
    run_parser.add_argument("--allow", action="append", default=[], metavar="SUBNET",
                            help="let the NICs reach this subnet, in place of loopback; repeatable")
    run_parser.add_argument("--iommu", action="store_true", help="put the NIC behind an IOMMU")
    run_parser.add_argument("--faults", metavar="SPEC",
                            help="faults in the packets that each NIC sends, such as "
                            "drop=1%%,dup=0.5%%,corrupt=0.1%%,reorder=5%%,delay=200us,seed=7")
    run_parser.add_argument("--timeout", type=_seconds, metavar="TIME",
                            help="exit with 124 if COMMAND runs for longer; booting does not count")
    run_parser.add_argument("--accel", choices=accelerator.NAMES,
                            help="how to run the guests (default: kvm where it works, else tcg)")

    _add_common_arguments(actions.add_parser(
        "exec", help="run COMMAND in the guests' root file system, with no guest",
        description="Runs COMMAND in the guests' root file system, with no guest. "
                    "Only the current directory is writable."))

    fault_parser = actions.add_parser("fault", help=fault_options.SUMMARY)
    fault_options.add_arguments(fault_parser)

    shell_parser = actions.add_parser(
        "shell", help="enter a guest of a run that is under way",
        description="Gives a root shell on NODE, or runs COMMAND there.",
        usage="%(prog)s [--run LOGS] NODE [-- COMMAND [ARGUMENT]...]")
    shell_parser.add_argument("node", type=fault_options.node_index, metavar="NODE")
    shell_parser.add_argument("command", nargs=argparse.REMAINDER, action=_Command,
                              metavar="COMMAND")
    for each in fault_parser, shell_parser:
        each.add_argument("--run", type=Path, metavar="LOGS",
                          help="the run with this log directory (default: the one that was started "
                               "in the current directory)")
    return parser


def _add_common_arguments(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.usage = "%(prog)s [OPTION]... -- COMMAND [ARGUMENT]..."
    software.add_arguments(parser)
    parser.add_argument("command", nargs=argparse.PARSER, action=_Command, metavar="COMMAND",
                        help="the program to run, and its arguments")
    return parser


class _Command(argparse.Action):
    """Takes the rest of the line verbatim, since argparse would drop a `--` within COMMAND."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: argparse.Namespace,
                 values: object, option_string: str | None = None) -> None:
        assert isinstance(values, list)
        namespace.command = values[1:] if values[:1] == ["--"] else values


def _count(maximum: int, text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= maximum:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number from 1 to {maximum}")
    return int(text)


def _mebibytes(text: str) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([mgt])i?b?)?\s*", text.lower())
    mib = int(float(match[1]) * (1 << 10 * "mgt".index(match[2] or "m"))) if match else 0
    if not MIN_MEMORY_MIB <= mib <= MAX_MEMORY_MIB:
        raise argparse.ArgumentTypeError(f"'{text}' is not a size from 512M to 1T, such as 4G")
    return mib


def _seconds(text: str) -> float:
    """Parses seconds, or a time with units such as 5m, 30 seconds or 1h30min."""
    number = r"(\d+(?:\.\d*)?|\.\d+)\s*"
    match = re.fullmatch(rf"(?:{number}h(?:(?:ou)?rs?)?\s*)?(?:{number}m(?:in(?:ute)?s?)?\s*)?"
                         rf"(?:{number}s(?:ec(?:ond)?s?)?\s*)?"
                         rf"(?:{number}m(?:s|secs?|illiseconds?))?|{number}", text.strip().lower())
    parts = match.groups("0") if match else ()
    seconds = sum(float(part) * unit for part, unit in zip(parts, (3600, 60, 1, 0.001, 1)))
    if not 0 < seconds < 1e9:
        raise argparse.ArgumentTypeError(f"'{text}' is not a time such as 90, 30s or 5m")
    return seconds
