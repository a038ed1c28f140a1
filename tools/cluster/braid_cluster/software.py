# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The options that `run` and `exec` share: kernel, packages, mounts and environment."""

import argparse
import os
import re
from dataclasses import dataclass
from pathlib import Path

from . import kernel, sandbox


@dataclass(frozen=True)
class Software:
    kernel: str
    packages: list[str]
    mounts: list[sandbox.Mount]
    environment: dict[str, str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kernel", choices=kernel.NAMES, default=kernel.DEFAULT,
                        help="the version of Linux, and of its headers; debug is 6.12 with KASAN "
                             "and lockdep, built on first use (default: %(default)s)")
    parser.add_argument("--package", type=_packages, action="extend", default=[], metavar="NAME",
                        help="add a Debian package; repeatable. Each new list builds a new root")
    parser.add_argument("--mount", type=_mount, action="append", default=[],
                        metavar="DIR[:TARGET][:ro]",
                        help="share another directory, at its own path or at TARGET; repeatable")
    parser.add_argument("--env", type=_variable, action="append", default=[],
                        metavar="NAME[=VALUE]",
                        help="set a variable, by default to the caller's value; repeatable")


def from_options(options: argparse.Namespace) -> Software:
    return Software(options.kernel, options.package, options.mount, dict(options.env))


def _packages(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    if not names or not all(re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name) for name in names):
        raise argparse.ArgumentTypeError(f"'{text}' is not the name of a Debian package")
    return names


def _mount(text: str) -> sandbox.Mount:
    directory, _, destination = re.sub(r":r[ow]$", "", text).partition(":")
    source = Path(os.path.abspath(os.path.expanduser(directory)))
    if not directory or not source.is_dir():
        raise argparse.ArgumentTypeError(f"'{directory}' is not a directory")
    if destination and not destination.startswith("/"):
        raise argparse.ArgumentTypeError(f"'{destination}' is not an absolute path")
    target = Path(os.path.normpath(destination)) if destination else source
    if text.endswith(":ro"):
        return sandbox.Mount(source, target)
    return sandbox.writable(source, target)


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise argparse.ArgumentTypeError(f"'{name}' is not the name of a variable")
    if not equals and name not in os.environ:
        raise argparse.ArgumentTypeError(f"{name} is not set here (write {name}=VALUE)")
    value = value if equals else os.environ[name]
    if "\n" in value:
        raise argparse.ArgumentTypeError(f"{name} holds a line break, which ssh cannot pass on")
    return name, value
