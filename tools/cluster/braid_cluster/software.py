# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What `run` and `exec` both take: the user's own packages, folders and environment."""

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


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kernel", choices=kernel.NAMES, default=kernel.DEFAULT,
                        help="the version of Linux, and of its headers; debug is 6.12 with KASAN "
                             "and lockdep, built on first use (default: %(default)s)")
    parser.add_argument("--package", type=_packages, action="extend", default=[], metavar="NAME",
                        help="add a Debian package; repeatable. Each new list builds a new root")
    parser.add_argument("--mount", type=_mount, action="append", default=[],
                        metavar="FOLDER[:PLACE][:ro]",
                        help="share another folder, at its own path or at PLACE; repeatable")
    parser.add_argument("--env", type=_variable, action="append", default=[],
                        metavar="NAME[=VALUE]",
                        help="set a variable, by default to the caller's value; repeatable")


def chosen(options: argparse.Namespace) -> Software:
    return Software(options.kernel, options.package, options.mount, dict(options.env))


def _packages(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    if not names or not all(re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name) for name in names):
        raise argparse.ArgumentTypeError(f"'{text}' is not the name of a Debian package")
    return names


def _mount(text: str) -> sandbox.Mount:
    folder, _, place = re.sub(r":r[ow]$", "", text).partition(":")
    source = Path(os.path.abspath(os.path.expanduser(folder)))
    if not folder or not source.is_dir():
        raise argparse.ArgumentTypeError(f"'{folder}' is not a folder")
    if place and not place.startswith("/"):
        raise argparse.ArgumentTypeError(f"'{place}' is not an absolute path")
    target = Path(os.path.normpath(place)) if place else source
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
