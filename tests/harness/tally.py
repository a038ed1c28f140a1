# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A pytest plugin that ends the output with `N passed, N failed`, counting each test once."""

import pytest


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if not reporter or not reporter.stats:
        return

    def tests(*outcomes):
        return {report.nodeid for outcome in outcomes for report in reporter.stats.get(outcome, [])}

    failed, skipped = tests("failed", "error"), tests("skipped", "xfailed")
    line = f"{len(tests('passed') - failed)} passed, {len(failed)} failed"
    print(f"{line}, {len(skipped)} skipped" if skipped else line)
