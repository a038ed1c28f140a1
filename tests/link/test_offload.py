# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs offload_test.c under ThreadSanitizer, which sees what the link shares with its thread."""

from harness import build


def test_thread_sanitizer_finds_no_race():
    build.run("setarch", "--addr-no-randomize", build.thread_sanitized("tests/unit/offload_test"),
              env={"TSAN_OPTIONS": "halt_on_error=1"}).check()
