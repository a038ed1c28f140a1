# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The command line."""

import argparse
import signal

from . import kernel
from .execute import execute
from .messages import Failure, say


def main() -> int:
    parser = argparse.ArgumentParser(prog="braid-cluster")
    actions = parser.add_subparsers(dest="action", required=True)
    execute_parser = actions.add_parser("exec")
    execute_parser.add_argument("--kernel", choices=kernel.SUITES, default=kernel.DEFAULT)
    execute_parser.add_argument("command", nargs="+", metavar="COMMAND")
    options = parser.parse_args()
    try:
        return execute(options.kernel, options.command)
    except Failure as failure:
        say(str(failure))
        return failure.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
