# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid-cluster's entry point, and the parser of its command line."""

import argparse
import signal
import sys
from functools import partial
from pathlib import Path
from types import FrameType

from . import accelerator, fault_options, plan, project, seeds, software, values
from .execute import execute
from .fault_client import request_fault
from .messages import STATUS_FAILURE, Failure, say
from .run import run
from .shell import shell

VERSION = "0.1.0"


def main() -> int:
    options = _parser({}).parse_args()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, _exit_on_signal)
    try:
        if options.action == "fault":
            return request_fault(options.run, options.node, options.nic, options.fault)
        if options.action == "shell":
            return shell(options.run, options.node, options.command)
        if project_file := project.find(options.project):
            options = _parser(project.read(project_file, options)).parse_args()
        wanted = software.from_options(options, project_file)
        if options.action == "cache-key":
            print(software.cache_key(wanted))
            return 0
        if options.action == "exec":
            return execute(wanted, options.command)
        return _run(wanted, options)
    except Failure as failure:
        say(str(failure))
        return failure.status
    except OSError as error:
        say(str(error))
        return STATUS_FAILURE


def _run(wanted: software.Software, options: argparse.Namespace) -> int:
    machines = plan.Machines(nodes=options.nodes, nics=options.nics, cpus=options.cpus,
                             memory=options.memory, iommu=options.iommu, listen=options.listen,
                             allow=options.allow, switch=options.switch, pcap=options.pcap)
    job = plan.Job(command=options.command,
                   faults=seeds.specifications(options.faults, options.repeat),
                   timeout=options.timeout, require_traffic=options.require_traffic,
                   invocation=sys.argv[:-len(options.command)] if options.repeat else None)
    return run(wanted, machines, job, options.accel, options.logs)


def _exit_on_signal(number: int, _: FrameType | None) -> None:
    """Exits by an exception, so that the clean-up in `finally` blocks runs."""
    raise SystemExit(128 + number)


def _parser(defaults: dict[str, object]) -> argparse.ArgumentParser:
    """defaults are the project file's settings."""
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
    run_parser.add_argument("-n", "--nodes", type=partial(values.count, plan.MAX_NODES), default=2,
                            help="how many guests to boot (default: %(default)s)")
    run_parser.add_argument("--nics", type=partial(values.count, plan.MAX_NICS), default=1,
                            help="how many NICs each guest has (default: %(default)s)")
    run_parser.add_argument("--cpus", type=partial(values.count, plan.MAX_CPUS), default=1,
                            help="how many CPUs each guest has (default: %(default)s)")
    run_parser.add_argument("--memory", type=values.mebibytes, default="2G", metavar="SIZE",
                            help="how much memory each guest has (default: %(default)s)")
    run_parser.add_argument("--switch", action=argparse.BooleanOptionalAction, default=False,
                            help="start braid-switch, and have MPI's collectives use it")
    run_parser.add_argument("--pcap", action=argparse.BooleanOptionalAction, default=False,
                            help="capture each NIC's packets, in the log directory")
    run_parser.add_argument("--listen", metavar="IP",
                            help="the host's address for the NICs (default: a loopback address "
                                 "for each node)")
    run_parser.add_argument("--ipv6", action="store_const", dest="listen", const="::1",
                            help="the same as --listen ::1")
    run_parser.add_argument("--allow", action="append", default=[], metavar="SUBNET",
                            help="let the NICs reach this subnet, in place of loopback; repeatable")
    run_parser.add_argument("--iommu", action=argparse.BooleanOptionalAction, default=False,
                            help="put the NIC behind an IOMMU")
    run_parser.add_argument("--faults", metavar="SPEC",
                            help="faults in the packets that each NIC sends, such as "
                            "drop=1%%,dup=0.5%%,corrupt=0.1%%,reorder=5%%,delay=200us,seed=7")
    run_parser.add_argument("--timeout", type=values.seconds, metavar="TIME",
                            help="exit with 124 if COMMAND runs for longer; booting does not count")
    run_parser.add_argument("--repeat", type=partial(values.count, plan.MAX_REPEAT), metavar="N",
                            help="run COMMAND in the same guests under N seeds of the faults, and "
                                 "stop at the first failure")
    run_parser.add_argument("--require-traffic", action=argparse.BooleanOptionalAction,
                            default=False, help="exit with 125 if no NIC carried any data")
    run_parser.add_argument("--logs", type=values.path, metavar="DIR",
                            help="where the logs, cores and summary.json go (default: the cache)")
    run_parser.add_argument("--accel", choices=accelerator.NAMES,
                            help="how to run the guests (default: kvm where it works, else tcg)")

    exec_parser = _add_common_arguments(actions.add_parser(
        "exec", help="run COMMAND in the guests' root file system, with no guest",
        description="Runs COMMAND in the guests' root file system, with no guest. "
                    "Only the shared directories are writable. MPI uses the soft NIC."))

    key_parser = actions.add_parser(
        "cache-key", help="print a key under which CI can keep the cache",
        description="Prints a key that changes whenever the cache would have to be added to.")
    software.add_arguments(key_parser)
    for each in run_parser, exec_parser, key_parser:
        each.set_defaults(**defaults)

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
