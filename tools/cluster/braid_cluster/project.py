# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The project file, braid-cluster.toml, which gives defaults for the command line's options."""

import codecs
import os
import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Container, Iterable
from functools import partial
from pathlib import Path

from . import plan, software, values
from .messages import STATUS_USAGE, Failure, suggestion

NAME = "braid-cluster.toml"

_Parse = Callable[[object], object]


def find(choice: str | None) -> Path | None:
    """Returns the file that --project names, or else the nearest from the current directory up."""
    if choice is not None:
        return None if values.is_none(choice) else Path(os.path.abspath(choice))
    try:
        here = Path.cwd()
    except FileNotFoundError:
        return None
    file = next((each / NAME for each in (here, *here.parents) if os.path.lexists(each / NAME)),
                None)
    # The file can share any directory with a script, so one that a stranger left in /tmp must not
    # take effect.
    if file and file.lstat().st_uid not in (0, os.getuid(), here.stat().st_uid):
        raise Failure(f"{file} belongs to another user (name it with --project to trust it, or "
                      "give --project none)", STATUS_USAGE)
    return file


def read(file: Path, given: Namespace) -> dict[str, object]:
    """Returns the file's settings, under the names that argparse gives their options.

    given is the command line alone. What it makes irrelevant need not exist on this machine.
    """
    keys = _keys(file.parent, dict(given.env))
    unused = {"mount", "env"} if given.action == "cache-key" else set()
    if "setup" in given:
        unused |= {"setup"} if given.setup else {"setup", "setup_inputs"}
    settings: dict[str, object] = {}
    for key, value in _load(file).items():
        name = re.sub(r"[\s_]", "-", key.strip().lower())
        if name not in keys:
            raise Failure(f"{file}: unknown key '{key}' "
                          f"({suggestion(name, keys) or 'choose from ' + ', '.join(keys)})",
                          STATUS_USAGE)
        option, parse = keys[name]
        try:
            if option in settings:
                raise ArgumentTypeError("it is given twice")
            if isinstance(value, dict) and (stray := keys.keys() & value.keys()):
                raise ArgumentTypeError(f"{min(stray)} is a key, and belongs above [{key}]")
            if option not in unused:
                settings[option] = parse(value)
        except ArgumentTypeError as error:
            raise Failure(f"{file}: {key}: {error}", STATUS_USAGE) from None
    return settings


def _load(file: Path) -> dict[str, object]:
    try:
        # Python 3.10 lacks this module, and runs everything else.
        import tomllib
        data = file.read_bytes()
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
        return tomllib.loads(re.sub(r"\r\n?", "\n", text))
    except ImportError:
        raise Failure(f"reading {file} needs Python 3.11 or later") from None
    except OSError as error:
        raise Failure(f"cannot read {file}: {error.strerror}", STATUS_USAGE) from None
    except UnicodeError:
        raise Failure(f"{file} is not UTF-8 text (save it as that)", STATUS_USAGE) from None
    except ValueError as error:
        raise Failure(f'{file} is not valid TOML: {error}; text needs quotes, as in memory = "4G"',
                      STATUS_USAGE) from None


def _keys(base: Path, overruled_variables: Container[str]) -> dict[str, tuple[str, _Parse]]:
    """Maps each key to its option and its parser. Paths are relative to base."""
    return {
        "nodes": ("nodes", _one(partial(values.count, plan.MAX_NODES))),
        "nics": ("nics", _one(partial(values.count, plan.MAX_NICS))),
        "cpus": ("cpus", _one(partial(values.count, plan.MAX_CPUS))),
        "memory": ("memory", _one(values.mebibytes)),
        "kernel": ("kernel", _one(software.kernel_name)),
        "mpi": ("mpi", _one(software.mpi_name)),
        "packages": ("package", lambda value: [name for text in _items(value)
                                               for name in values.packages(text)]),
        "setup": ("setup", _one(partial(values.script, base=base))),
        "setup-inputs": ("setup_inputs", _each(partial(_setup_input, base))),
        "mounts": ("mount", _each(partial(values.mount, base=base))),
        "environment": ("env", lambda value: [values.variable(text) for text in _items(value)
                                              if text not in overruled_variables]),
        "faults": ("faults", lambda value: ",".join(_items(value))),
        "timeout": ("timeout", _one(values.seconds)),
        "logs": ("logs", _one(partial(values.path, base=base))),
        "require-traffic": ("require_traffic", _one(values.truth)),
        "switch": ("switch", _one(values.truth)),
        "iommu": ("iommu", _one(values.truth)),
        "pcap": ("pcap", _one(values.truth)),
    }


def _text(value: object) -> str:
    if isinstance(value, (dict, list)):
        raise ArgumentTypeError("it takes a single value, and not a list or a table")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _items(value: object) -> Iterable[str]:
    """Gives a table's entries as NAME=VALUE, a list's items, or a single value."""
    if isinstance(value, dict):
        return [f"{name}={_text(each)}" for name, each in value.items()]
    return map(_text, value if isinstance(value, list) else [value])


def _one(parse: Callable[[str], object]) -> _Parse:
    return lambda value: parse(_text(value))


def _each(parse: Callable[[str], object]) -> _Parse:
    return lambda value: [parse(text) for text in _items(value)]


def _setup_input(base: Path, text: str) -> tuple[Path, Path]:
    """Returns the input's path, and its name within the project."""
    path = values.path(text, base)
    if not path.exists() or not path.is_relative_to(base):
        raise ArgumentTypeError(f"'{text}' is not a file or a directory within {base}")
    return path, path.relative_to(base)
