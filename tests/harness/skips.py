# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Skips for what the machine lacks, which are failures in CI.

A test that waives a check because of another project's fault calls pytest.skip() instead, and is
skipped in CI too.
"""

import os

import pytest


def missing(reason):
    """Ends a test that needs a tool or facility which this machine does not have."""
    __tracebackhide__ = True
    if os.environ.get("BRAID_TEST_STRICT") == "1":
        pytest.fail(f"BRAID_TEST_STRICT=1 forbids this skip: {reason}", pytrace=False)
    pytest.skip(reason)
