# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs braid-cluster as a subprocess, as its users do."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "braid")

# In seconds. It is long enough to build the root as well, when the cache is empty.
DEADLINE = 1200

Result = subprocess.CompletedProcess[str]


@dataclass
class Tool:
    """Calling an instance runs braid-cluster in `directory`, under any `wrapper` command."""

    directory: Path
    checkout: Path = CHECKOUT
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    wrapper: Sequence[str] = ()

    def __call__(self, *arguments: str) -> Result:
        return subprocess.run(self._argv(arguments), cwd=self.directory, env=self.environment,
                              text=True, errors="replace", capture_output=True, timeout=DEADLINE)

    def start(self, *arguments: str) -> "subprocess.Popen[str]":
        """Starts braid-cluster in a process group of its own, as a shell does."""
        return subprocess.Popen(self._argv(arguments), cwd=self.directory, env=self.environment,
                                text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                                start_new_session=True)

    def use_empty_cache(self) -> Path:
        cache = self.directory / "cache/braid"
        cache.mkdir(parents=True)
        self.environment["XDG_CACHE_HOME"] = str(cache.parent)
        return cache

    def use_cache_with(self, *areas: str) -> Path:
        """Switches to a cache that has these areas of the real one, and its roots and boot files.
        """
        cache = self.use_empty_cache()
        for area in "bases", "roots", "boots", "kvm", *areas:
            (CACHE / area).mkdir(parents=True, exist_ok=True)
            (cache / area).symlink_to(CACHE / area)
        return cache

    def use_scratch_checkout(self, makefile: str) -> None:
        """Switches to a copy of the tool that builds with this Makefile, in a cache of its own."""
        self.use_cache_with()
        self.checkout = self.directory / "check out"
        shutil.copytree(CHECKOUT / "tools/cluster", self.checkout / "tools/cluster")
        shutil.copy(CHECKOUT / "tools/braid-cluster", self.checkout / "tools")
        (self.checkout / "Makefile").write_text(makefile)

    def _argv(self, arguments: Sequence[str]) -> list[str]:
        return [*self.wrapper, str(self.checkout / "tools/braid-cluster"), *arguments]


def logs_of(stderr: str) -> Path:
    match = re.search(r"logs in (.*)", stderr)
    assert match, stderr
    return Path(match[1])


def summary_of(result: Result) -> Any:
    return json.loads((logs_of(result.stderr) / "summary.json").read_text())
