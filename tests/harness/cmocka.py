# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A pytest plugin that reports each cmocka case in tests/SUBJECT/NAME_test.c as a test."""

import functools
import re

import pytest

from . import build, skips

_CASE = re.compile(r"^static void\s+(\w+)\(void \*\*\w+\)", re.MULTILINE)
_STATUS = re.compile(r"^\[ +(OK|FAILED|SKIPPED) +\] (\w+)$", re.MULTILINE)
_TIMEOUT = 120


def pytest_collect_file(file_path, parent):
    if file_path.match("tests/*/*_test.c"):
        return Program.from_parent(parent, path=file_path)


class Program(pytest.File):
    def collect(self):
        # The names come from the source, so that a run of other tests need not build this program.
        # A function that is called directly is a helper, not a case.
        source = self.path.read_text()
        cases = [name for name in _CASE.findall(source) if source.count(f"\t{name}(") == 0]
        assert cases, f"{self.path} has no `static void NAME(void **state)`"
        return [Case.from_parent(self, name=name) for name in cases]

    @functools.cached_property
    def result(self):
        """The program runs once, for all its cases."""
        return build.run(build.sanitized(f"tests/unit/{self.path.stem}"), timeout=_TIMEOUT)


class Case(pytest.Item):
    def runtest(self):
        result = self.parent.result
        statuses = {name: status for status, name in
                    _STATUS.findall(result.stdout + result.stderr)}
        status = statuses.get(self.name)
        if status == "SKIPPED":
            # A case prints what the machine lacks, and then calls skip().
            printed = result.stdout.partition(f"] {self.name}\n")[2].partition("[  SKIPPED ]")[0]
            skips.missing(printed.strip() or f"{self.name} called skip()")
        if status is None:
            pytest.fail(f"the case did not run to its end: {result}", pytrace=False)
        # A leak shows only when the program exits, and any case may have caused it, so all fail.
        unexplained = result.status != 0 and not any(
            statuses.get(case.name) != "OK" for case in self.parent.collect())
        if status == "FAILED" or unexplained:
            pytest.fail(str(result), pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.name
