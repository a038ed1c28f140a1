# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A pytest plugin that makes each case of tests/unit/NAME_test.c a test."""

import functools
import re

import pytest

from . import build

_CASE = re.compile(r"^static void\s+(\w+)\(void \*\*\w+\)", re.MULTILINE)
_VERDICT = re.compile(r"^\[ +(OK|FAILED|SKIPPED) +\] (\w+)$", re.MULTILINE)
_TIMEOUT = 120


def pytest_collect_file(file_path, parent):
    if file_path.match("tests/unit/*_test.c"):
        return Program.from_parent(parent, path=file_path)


class Program(pytest.File):
    def collect(self):
        # Reading the source, not asking the program, lets a narrowed run skip the build.
        source = self.path.read_text()
        cases = [name for name in _CASE.findall(source) if source.count(f"\t{name}(") == 0]
        assert cases, f"{self.path} has no `static void NAME(void **state)`"
        return [Case.from_parent(self, name=name) for name in cases]

    @functools.cached_property
    def result(self):
        return build.run(build.sanitized(f"tests/unit/{self.path.stem}"), timeout=_TIMEOUT)


class Case(pytest.Item):
    def runtest(self):
        result = self.parent.result
        verdicts = {name: verdict for verdict, name in
                    _VERDICT.findall(result.stdout + result.stderr)}
        verdict = verdicts.get(self.name)
        if verdict == "SKIPPED":
            pytest.skip(f"{self.name} called skip()")
        if verdict is None:
            pytest.fail(f"the case did not run to its end: {result}", pytrace=False)
        # A leak shows only as the program ends, and could be any case's.
        unexplained = result.status != 0 and not any(
            verdicts.get(case.name) != "OK" for case in self.parent.collect())
        if verdict == "FAILED" or unexplained:
            pytest.fail(str(result), pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.name
