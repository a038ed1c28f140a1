# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Every file passes its language's linters, with no warning."""

import functools
import re
import sys

import pytest

from harness import build


@functools.cache
def sources():
    """Every file in the project's directories. git is not asked, since this may be a tarball."""
    directories = [path for path in build.ROOT.iterdir() if path.name == ".ci" or not (
        path.name.startswith(".") or path.name == "build" or build.OUTPUT.is_relative_to(path))]
    return sorted(file.relative_to(build.ROOT) for directory in directories
                  for file in directory.rglob("*") if file.is_file())


def first_lines(name):
    with open(build.ROOT / name, errors="replace") as file:
        return file.readline() + file.readline()


def written_in(*suffixes, interpreter=None):
    found = [name for name in sources() if name.suffix in suffixes
             or interpreter and re.match(rf"#!.*\b{interpreter}\b", first_lines(name))]
    assert found
    return found


def c_files():
    return written_in(".c", ".h", ".cu")


def python_files():
    return written_in(".py", interpreter="python3")


def shell_files():
    return written_in(".sh", interpreter="(ba)?sh")


def test_every_source_file_names_its_licence():
    line = "SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause"
    assert [name for name in c_files() + python_files() + shell_files()
            if line not in first_lines(name)] == []


def test_clang_format():
    build.run("clang-format", "--dry-run", "--Werror", *c_files()).check()


@pytest.mark.deadline(build.SET_UP_TIMEOUT)
def test_clang_tidy():
    build.make("--keep-going", f"O={build.OUTPUT}", "tidy").check()


def test_sparse(guest_root):
    result = build.make_for_guests("--no-silent", "module", "C=2", "WERROR=1").check()
    assert "CHECK" in result.stdout, "sparse did not run"
    assert not re.search("warning|error", result.stderr), result.stderr


def test_shellcheck():
    build.run("shellcheck", *shell_files()).check()


def test_luacheck():
    build.run("luacheck", "--max-line-length=100", "--read-globals", "Proto", "ProtoExpert",
              "ProtoField", "UInt64", "base", "expert", "--", *written_in(".lua")).check()


def test_flake8():
    build.run(sys.executable, "-m", "flake8", *python_files()).check()


def test_mypy():
    files = [name for name in python_files() if name.parts[0] != "tests"]
    build.run(sys.executable, "-m", "mypy", "--strict", "--scripts-are-modules",
              f"--cache-dir={build.OUTPUT / 'mypy'}", *files).check()
