# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Counts each check that the MPI suite waives as a skipped test of its own."""

import re

import pytest

from harness.mpi import assert_passed


class WaivedCheck(pytest.Item):
    """A check that the suite left out, because of a bug in the MPI library that it ran on."""

    def __init__(self, *, reason, **arguments):
        super().__init__(**arguments)
        self._reason = reason

    def runtest(self):
        pytest.skip(self._reason)

    def reportinfo(self):
        return self.path, 0, self.name


@pytest.fixture
def check_suite(request):
    """Gives assert_passed(), extended to report the suite's `waived: CHECK: REASON` lines.

    Only the job knows what it must waive, so the skipped tests cannot be collected beforehand.
    They are added to the end of the session, and need no job of their own.
    """
    def check(result, *arguments):
        printed = assert_passed(result, *arguments)
        waivers = dict(re.findall(r"^waived: (\w+): (.*)$", result.stdout, re.MULTILINE))
        for name, reason in waivers.items():
            request.session.items.append(WaivedCheck.from_parent(
                request.node.parent, name=f"{request.node.name}::{name}",
                reason=f"{name} is waived: {reason}"))
            request.session.testscollected += 1
        return printed

    return check
