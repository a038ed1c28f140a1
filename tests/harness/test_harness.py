# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The harness never counts a failure or a skip as a pass, and it tests the build that ships."""

import re
import shutil
import sys

import pytest

from harness import build
from harness.programs import run_case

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
    """Gives a function that runs pytest on one file, in a tree that has only the harness."""
    (tmp_path / "tests/unit").mkdir(parents=True)
    shutil.copytree(build.ROOT / "tests/harness", tmp_path / "tests/harness",
                    ignore=shutil.ignore_patterns("test_*", "*.[ch]"))
    shutil.copytree(build.ROOT / "tools/cluster", tmp_path / "tools/cluster")
    included = [path.relative_to(build.ROOT) for path in build.ROOT.glob("*/**/*.mk")]
    for name in "Makefile", "pytest.ini", "tests/conftest.py", *included:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(build.ROOT / name, tmp_path / name)

    def run(name, source, status=1, strict=False):
        (tmp_path / "tests" / name).write_text(source)
        env = {"BRAID_TEST_BUILD": str(tmp_path / "build"), "BRAID_TEST_STRICT": str(int(strict))}
        result = build.run(sys.executable, "-m", "pytest", f"--basetemp={tmp_path / 'tmp'}",
                           directory=tmp_path, env=env)
        assert result.status == status, result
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


def test_strict_mode_fails_a_missing_tool_and_still_skips_a_waiver(run_suite):
    source = """
import pytest
from harness import skips

def test_needs_a_tool():
    skips.missing("no such tool")

def test_is_waived():
    pytest.skip("another project's fault")
"""
    assert run_suite("test_some.py", source, status=0).endswith("\n0 passed, 0 failed, 2 skipped\n")
    output = run_suite("test_some.py", source, strict=True)
    assert "forbids this skip: no such tool" in output
    assert output.endswith("\n0 passed, 1 failed, 1 skipped\n")


def test_strict_mode_fails_a_cmocka_case_that_skips(run_suite):
    source = UNIT_TEST % 'print_message("no such facility\\n"); skip();'
    output = run_suite("unit/some_test.c", source, status=0)
    assert ": no such facility\n" in output and output.endswith("\n1 passed, 0 failed, 1 skipped\n")
    assert run_suite("unit/some_test.c", source, strict=True).endswith("\n1 passed, 1 failed\n")


def test_c_case_skips_with_its_reason(hosts):
    with pytest.raises(pytest.skip.Exception, match="^rank 0 waives a check$"):
        run_case(("outcomes", "rank_0_skips_while_rank_1_waits"), *hosts)


def test_skip_in_one_rank_does_not_hide_a_failure_in_another(hosts):
    # BaseException includes pytest's skip, which would otherwise end this test quietly.
    with pytest.raises(BaseException, match="rank 1 fails") as raised:
        run_case(("outcomes", "rank_0_skips_after_rank_1_fails"), *hosts)
    assert raised.type is AssertionError


def test_installed_provider_is_the_default_build():
    """The compiler records its options in the debugging information."""
    provider = (build.installed() / "lib/libfabric/libbraid-fi.so").read_bytes()
    assert re.search(rb"GNU GIMPLE [^\0]* -O3 ", provider), "it was not built with -O3 -flto"
