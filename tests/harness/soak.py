# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs tests/messages/soak.c, while killing and replacing its ranks."""

import random
import re
import struct
import time
from collections import Counter

from .programs import DrivenCase

SLOTS = 4
FIRST_RANK = 16
DRAIN_SECONDS = 120


def soak(machines, seconds, interval, timeout, disturb=None, slot_env=({},) * SLOTS):
    """Runs one rank on each machine. After each interval it replaces a rank, or calls disturb().

    Returns the result of each slot's last rank. The totals that it prints come only from those.
    """
    rng = random.Random(1)
    driven = DrivenCase(("soak", "random_operations_match_the_model"), machines[0].directory,
                        timeout=seconds + DRAIN_SECONDS)
    envs = [{"FI_BRAID_TIMEOUT": timeout, **env} for env in slot_env]
    ranks = list(range(FIRST_RANK, FIRST_RANK + SLOTS))
    processes = [driven.start(ranks[slot], machines[slot], env=envs[slot]) for slot in range(SLOTS)]
    for rank in ranks:
        driven.expect(rank, "target")

    counts = Counter()
    for _ in range(seconds // interval):
        time.sleep(interval)
        driven.check()
        if disturb and rng.random() < 0.5:
            disturb(rng)
            continue
        slot = rng.randrange(SLOTS)
        driven.announce(f"killing-{ranks[slot]}")
        processes[slot].kill()
        processes[slot].wait()
        ranks[slot] += SLOTS
        processes[slot] = driven.start(ranks[slot], machines[slot], env=envs[slot])
        driven.expect(ranks[slot], "target")
        counts["kills"] += 1

    driven.announce("stop", struct.pack(f"{SLOTS}i", *ranks))
    for rank in ranks:
        driven.expect(rank, "done")
    results = [process.wait().check() for process in processes]
    for result in results:
        printed = re.findall(r"^(\w+)=(\d+)$", result.stdout, re.MULTILINE)
        counts.update({name: int(value) for name, value in printed})
    print(dict(counts))
    assert min(counts[name] for name in ("kills", "operations", "failures", "remappings")) > 0
    return results
