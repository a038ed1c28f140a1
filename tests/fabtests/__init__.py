# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Fetches, builds and runs fabtests, which is libfabric's own test suite."""
