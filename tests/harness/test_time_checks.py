# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The harness's timing assertions fail a slow or spinning process, but not a paused one."""

import pytest


@pytest.mark.parametrize("case, error", [
    ("stopped_process_is_not_late", None), ("endless_wait_is_late", "it took"),
    ("steal_time_is_not_spinning", None), ("spinning_is_not_sleep", "it spun"),
    ("waking_often_is_not_sleep", "it woke")])
def test_only_a_slow_or_spinning_process_fails(hosts, case, error):
    result = hosts[0].run(hosts[0].program("time_checks"), case, env={"FI_BRAID_TIMEOUT": "1ms"})
    if error:
        assert result.status != 0 and error in result.stderr, result
    else:
        result.check()
