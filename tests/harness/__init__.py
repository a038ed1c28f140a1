# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The test harness. The docstring of tests/conftest.py shows how to use it."""
