# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Parses the values that options and the project file share. A bad one raises ArgumentTypeError."""

import os
import re
from argparse import ArgumentTypeError
from collections.abc import Sequence
from pathlib import Path

from . import sandbox

_MIN_MEMORY_MIB, _MAX_MEMORY_MIB = 512, 1 << 20


def is_none(text: str) -> bool:
    return text.strip().lower() == "none"


def count(maximum: int, text: str) -> int:
    if not text.strip().isdecimal() or not 1 <= int(text) <= maximum:
        raise ArgumentTypeError(f"'{text}' is not a number from 1 to {maximum}")
    return int(text)


def choice(names: Sequence[str], text: str) -> str:
    name = re.sub(r"[\s_-]", "", text.lower())
    if name not in names:
        raise ArgumentTypeError(f"'{text}' is not one of {', '.join(names)}")
    return name


def truth(text: str) -> bool:
    return choice(("true", "yes", "on", "1", "false", "no", "off", "0"), text) in (
        "true", "yes", "on", "1")


def mebibytes(text: str) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([mgt])i?b?)?\s*", text.lower())
    mib = int(float(match[1]) * (1 << 10 * "mgt".index(match[2] or "m"))) if match else 0
    if not _MIN_MEMORY_MIB <= mib <= _MAX_MEMORY_MIB:
        raise ArgumentTypeError(f"'{text}' is not a size from 512M to 1T, such as 4G")
    return mib


def seconds(text: str) -> float | None:
    """Parses seconds, a time with units such as 5m, 30 seconds or 1h30min, or "none"."""
    if is_none(text):
        return None
    number = r"(\d+(?:\.\d*)?|\.\d+)\s*"
    match = re.fullmatch(rf"(?:{number}h(?:(?:ou)?rs?)?\s*)?(?:{number}m(?:in(?:ute)?s?)?\s*)?"
                         rf"(?:{number}s(?:ec(?:ond)?s?)?\s*)?"
                         rf"(?:{number}m(?:s|secs?|illiseconds?))?|{number}", text.strip().lower())
    parts = match.groups("0") if match else ()
    total = sum(float(part) * unit for part, unit in zip(parts, (3600, 60, 1, 0.001, 1)))
    if not 0 < total < 1e9:
        raise ArgumentTypeError(f"'{text}' is not a time such as 90, 30s or 5m")
    return total


def packages(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    if not names or not all(re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name) for name in names):
        raise ArgumentTypeError(f"'{text}' is not the name of a Debian package")
    return names


def path(text: str, base: Path = Path()) -> Path:
    if not text or "\0" in text:
        raise ArgumentTypeError(f"{text!r} is not a path")
    return Path(os.path.abspath(base / os.path.expanduser(text)))


def script(text: str, base: Path = Path()) -> Path | None:
    if is_none(text):
        return None
    if not os.path.isfile(path(text, base)):
        raise ArgumentTypeError(f"'{text}' is not a file (give the path of a script)")
    return path(text, base)


def mount(text: str, base: Path = Path()) -> sandbox.Mount:
    directory, _, destination = re.sub(r":r[ow]$", "", text).partition(":")
    if not directory or not (source := path(directory, base)).is_dir():
        raise ArgumentTypeError(f"'{directory}' is not a directory")
    if destination and not destination.startswith("/"):
        raise ArgumentTypeError(f"'{destination}' is not an absolute path")
    target = path(destination) if destination else source
    if text.endswith(":ro"):
        return sandbox.Mount(source, target)
    return sandbox.writable(source, target)


def variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ArgumentTypeError(f"'{name}' is not the name of a variable")
    if not equals and name not in os.environ:
        raise ArgumentTypeError(f"{name} is not set here (write {name}=VALUE)")
    value = value if equals else os.environ[name]
    if "\n" in value or "\0" in value:
        raise ArgumentTypeError(f"{name} holds a line break or a NUL, which ssh cannot pass on")
    return name, value
