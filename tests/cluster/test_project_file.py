# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid-cluster.toml, and the cache key. These tests boot no guest."""

import os

import pytest

from .tool import Tool, logs_of

SHOW = ["--", "sh", "-c", 'echo "$A $B"; cat /opt/data/file']


def write(tool: Tool, text: str, encoding: str = "utf-8") -> None:
    (tool.directory / "braid-cluster.toml").write_bytes(text.encode(encoding))


def test_file_is_found_from_below_and_its_directory_is_shared(tool: Tool) -> None:
    write(tool, 'mounts = ["data:/opt/data:ro"]\n[environment]\nA = 1\nB = "two"\n')
    for name in "data", "build/tests":
        (tool.directory / name).mkdir(parents=True)
    (tool.directory / "data/file").write_text("found\n")
    below = Tool(tool.directory / "build/tests")
    assert below("exec", *SHOW).stdout == "1 two\nfound\n"
    assert below("exec", "--", "touch", "../../made").returncode == 0
    assert (tool.directory / "made").exists()
    assert below("exec", "--project", "none", *SHOW).stdout == " \n"


def test_options_overrule_the_file(tool: Tool) -> None:
    write(tool, 'nodes = 3\nfaults = {dorp = "1%"}\nlogs = "out"\nmounts = "one:/opt/data"\n'
                'environment = ["A=1", "B=2"]\n')
    for name in "one", "two":
        (tool.directory / name).mkdir()
        (tool.directory / name / "file").write_text(f"{name}\n")
    assert tool("exec", "--env", "B=3", "--mount", "two:/opt/data", *SHOW).stdout == "1 3\ntwo\n"
    # The mistyped faults end each run before any guest boots.
    plain = tool("run", "--", "true").stderr
    assert "3 x Linux" in plain and '"dorp"' in plain and logs_of(plain) == tool.directory / "out"
    overruled = tool("run", "-n", "1", "--faults", "dalay=1s", "--", "true").stderr
    assert "1 x Linux" in overruled and '"dalay"' in overruled


@pytest.mark.parametrize("text, encoding", [
    ('kernel = 6.1\r\nmpi = "mpich"\r\npackages = ["a1", "b1"]\r\n', "utf-8-sig"),
    ('Kernel = " 6.1 "\nMPI = "MPICH"\npackages = "B1, a1"\nrequire_traffic = "Yes"', "utf-16"),
    ('kernel = "6.1"\rmpi = "mpich"\rpackages = ["b1 a1"]\rmemory = 4096\r', "utf-8")])
def test_file_is_taken_as_people_save_it(tool: Tool, text: str, encoding: str) -> None:
    expected = tool("cache-key", "--kernel=6.1", "--mpi=mpich", "--package=a1,b1").stdout
    write(tool, text, encoding)
    result = tool("cache-key")
    assert expected.startswith("braid-") and result.stdout == expected, result.stderr


@pytest.mark.parametrize("text, error", [
    ('pakages = ["a"]', "unknown key 'pakages' (did you mean packages?)"),
    ("[cluster]\nnodes = 2", "unknown key 'cluster' (choose from nodes,"),
    ("nodes = 0", "nodes: '0' is not a number"), ("nodes = [2]", "nodes: it takes a single value"),
    ("nodes = 2\nNodes = 3", "Nodes: it is given twice"), ("memory = 4G", "line 1"),
    ("[environment]\nnodes = 4", "nodes is a key, and belongs above [environment]"),
    ('mpi = "intel"', "openmpi, mpich"), ('setup = "make install"', "is not a file"),
    ('setup-inputs = [".."]', "is not a file or a directory within"),
    ('environment = {"A B" = 1}', "not the name of a variable"), ('switch = "maybe"', "true")])
def test_mistake_is_named_with_the_file(tool: Tool, text: str, error: str) -> None:
    write(tool, text)
    result = tool("run", "--", "true")
    assert result.returncode == 2
    assert error in result.stderr and "braid-cluster.toml" in result.stderr


def test_what_is_overruled_or_unused_need_not_exist(tool: Tool) -> None:
    write(tool, 'environment = ["NEVER_SET"]\nsetup = "gone"\nsetup-inputs = "gone"\n')
    assert tool("exec", "--setup=none", "--env=NEVER_SET=1", "--", "true").returncode == 0
    assert tool("cache-key", "--setup=none").returncode == 0


def test_strangers_file_is_refused(tool: Tool) -> None:
    if os.geteuid():
        pytest.skip("only root can give a file to another user")
    write(tool, "nodes = 2")
    os.chown(tool.directory / "braid-cluster.toml", 4242, 4242)
    assert "belongs to another user" in tool("cache-key").stderr
    assert tool("cache-key", "--project", "braid-cluster.toml").returncode == 0


def test_cache_key_changes_with_what_is_built_and_with_nothing_else(tool: Tool) -> None:
    script, data = tool.directory / "setup", tool.directory / "data"
    script.write_text("true")
    data.write_text("1")
    write(tool, 'setup = "setup"\nsetup-inputs = "data"\n')
    keys = [tool("cache-key", *options).stdout for options in (
        [], ["--package=jq"], ["--mpi=mpich"], ["--kernel=7"], ["--setup=none"])]
    assert tool("cache-key", "--env=A=1", "--mount=.:/opt/a").stdout == keys[0]
    for changed in script, data:
        changed.write_text("2")
        keys.append(tool("cache-key").stdout)
    data.chmod(0o755)
    keys.append(tool("cache-key").stdout)
    assert len(set(keys)) == len(keys)
