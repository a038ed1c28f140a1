# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The harness cannot take a failure for a success. Each test runs it on a small tree of its own."""

import shutil
import sys

import pytest

from harness import build

UNIT_TEST = """
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <cmocka.h>

static void first(void **state) { }
static void second(void **state) { %s }

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(first), cmocka_unit_test(second) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
"""


@pytest.fixture
def run_suite(tmp_path):
    (tmp_path / "tests/unit").mkdir(parents=True)
    shutil.copytree(build.ROOT / "tests/harness", tmp_path / "tests/harness")
    shutil.copytree(build.ROOT / "tools/cluster", tmp_path / "tools/cluster")
    included = [path.relative_to(build.ROOT) for path in build.ROOT.glob("*/**/*.mk")]
    for name in "Makefile", "pytest.ini", "tests/conftest.py", *included:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(build.ROOT / name, tmp_path / name)

    def run(name, source):
        (tmp_path / "tests" / name).write_text(source)
        result = build.run(sys.executable, "-m", "pytest", f"--basetemp={tmp_path / 'tmp'}",
                           folder=tmp_path, env={"BRAID_TEST_BUILD": str(tmp_path / "build")})
        assert result.status == 1, result
        return result.stdout

    return run


@pytest.mark.parametrize("body, closing_line", [
    pytest.param("fail();", "1 passed, 1 failed", id="assertion"),
    pytest.param("volatile int n = 40; n = 1 << n;", "1 passed, 1 failed", id="shift"),
    pytest.param("for (int i = 0; i < 9; i++) *state = malloc(1);", "0 passed, 2 failed",
                 id="leak"),
])
def test_fault_in_a_cmocka_case_is_counted(run_suite, body, closing_line):
    assert run_suite("unit/some_test.c", UNIT_TEST % body).endswith(f"\n{closing_line}\n")


def test_hang_and_stray_process_each_fail_their_test(run_suite):
    output = run_suite("test_some.py", """
import signal, subprocess, pytest
from harness import limits

@pytest.mark.deadline(1)
def test_hangs():
    signal.pause()

def test_strays():
    limits.GRACE_SECONDS = 0
    subprocess.run(["setsid", "--fork", "sleep", "60"])

def test_passes():
    pass
""")
    assert "still running after 1 s" in output and "left processes running" in output
    assert output.endswith("\n1 passed, 2 failed\n")
