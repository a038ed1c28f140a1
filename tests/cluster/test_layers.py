# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Packages and set-up scripts, which are layered over the base root. These tests boot no guest."""

import os
from pathlib import Path

import pytest

from braid_cluster.layers import KEPT

from .tool import CACHE, Tool

# This changes the root in every way that an overlay records differently, with Windows' line ends.
SETUP = """\
echo ran >&2
cat input > /usr/local/copied
ls > /usr/local/seen
echo appended >> /usr/include/stdio.h
chmod 600 /usr/include/errno.h
rm /usr/bin/strace
rm -r /usr/include/arpa && mkdir /usr/include/arpa && touch /usr/include/arpa/new
install -o 42 -m 4755 /usr/bin/true /usr/local/bin/setuid
mkdir -m 500 /software closed && ln -s /usr /software/link && touch closed/file
""".replace("\n", "\r\n")

INSPECT = ("tail -n 1 /usr/include/stdio.h; stat -c %a /usr/include/errno.h; ls /usr/include/arpa;"
           "ls /usr/bin/strace")


@pytest.fixture
def layers(tool: Tool) -> Path:
    return tool.use_cache_with("stacks", "builds", "apt") / "layers"


def test_package_is_added_without_a_copy_of_the_root(tool: Tool, layers: Path) -> None:
    (tool.directory / "app.c").write_text("""
        #include <gsl/gsl_sf_gamma.h>
        #include <stdio.h>
        int main(void) { printf("%g\\n", gsl_sf_fact(5)); }""")
    build_and_run = ["--", "sh", "-c", "gcc -o app app.c -lgsl && ./app"]
    first = tool("exec", "--package", "libgsl-dev", *build_and_run)
    assert first.stdout == "120\n" and "building" not in first.stderr, first.stderr
    assert tool("exec", "--package", "libgsl-dev", *build_and_run).stderr == ""
    assert tool("exec", *build_and_run).returncode != 0
    (layer,) = layers.glob("[!.]*")
    assert any((layer / "usr/bin/git").samefile(base / "usr/bin/git")
               for base in (CACHE / "bases").glob("[!.]*") if (base / "usr/bin/git").exists())


def test_mistyped_packages_are_named_before_anything_is_installed(tool: Tool, layers: Path) -> None:
    result = tool("exec", "--package", "jq lamps gdb-", "--", "true")
    assert result.returncode == 2 and "adding" not in result.stderr
    assert "no package lamps (did you mean lammps?)" in result.stderr
    assert "no package gdb- " in result.stderr and not list(layers.glob("[!.]*"))


def test_setup_runs_once_for_each_change_and_leaves_the_base_alone(tool: Tool,
                                                                   layers: Path) -> None:
    (tool.directory / "braid-cluster.toml").write_text('setup = "setup"\nsetup-inputs = ["input"]')
    (tool.directory / "setup").write_bytes(SETUP.encode())
    base = tool("exec", "--project=none", "--", "sh", "-c", INSPECT).stdout
    for text in "first", "second":
        (tool.directory / "input").write_text(f"{text}\n")
        result = tool("exec", "--", "cat", "/usr/local/copied", "/usr/local/seen")
        assert result.stdout == f"{text}\ninput\n" and "\nran\n" in result.stderr, result.stderr
    cached = tool("exec", "--", "sh", "-c",
                  f"{INSPECT}; stat -c %a /usr/local/bin/setuid; readlink /software/link")
    assert cached.stdout.split() == ["appended", "600", "new", "755", "/usr"]
    assert "ran\n" not in cached.stderr
    assert tool("exec", "--project=none", "--", "sh", "-c", INSPECT).stdout == base
    assert "/usr/bin/strace" in base and "inet.h" in base


def test_failed_setup_shows_its_output_and_is_not_cached(tool: Tool, layers: Path) -> None:
    (tool.directory / "setup").write_text("cat unlisted\necho went on\n")
    (tool.directory / "unlisted").touch()
    result = tool("exec", "--setup", "setup", "--", "true")
    assert result.returncode == 125 and "went on" not in result.stderr
    assert "cat: unlisted: No such file" in result.stderr and "setup-inputs" in result.stderr
    assert not list(layers.glob("[!.]*"))


def test_oldest_layers_are_removed(tool: Tool, layers: Path) -> None:
    for age in range(KEPT):
        (layers / f"old{age}").mkdir(parents=True)
        os.utime(layers / f"old{age}", (1000 - age, 1000 - age))
    (tool.directory / "setup").write_text("cmake --version && git --version")
    assert tool("exec", "--setup", "setup", "--", "true").returncode == 0
    assert {path.name for path in layers.glob("old*")} == {f"old{age}" for age in range(KEPT - 1)}
