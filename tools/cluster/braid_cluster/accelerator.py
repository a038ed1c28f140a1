# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Choosing between KVM and QEMU's software emulation, TCG."""

import os
import subprocess
from pathlib import Path

from . import cache, layout, qemu, sandbox
from .messages import Failure, say

NAMES = ("kvm", "tcg")

_DEVICE = Path("/dev/kvm")
_TRIAL_SECONDS = 15


def choose(wanted: str | None, root: Path, boot_files: Path) -> str:
    """Returns the accelerator that the user asked for, or else KVM if it works."""
    if wanted == "tcg" or (wanted is None and not _DEVICE.exists()):
        return "tcg"
    problem = _why_kvm_is_unusable()
    if wanted == "kvm":
        if problem:
            raise Failure(f"cannot use KVM: {problem}")
        return "kvm"
    if problem:
        say(f"using slow software emulation, because {problem}")
        return "tcg"
    return "kvm" if _kvm_can_boot(root, boot_files) else "tcg"


def mounts(name: str) -> list[sandbox.Mount]:
    return [sandbox.Mount(_DEVICE, _DEVICE, "--dev-bind")] if name == "kvm" else []


def _why_kvm_is_unusable() -> str | None:
    try:
        os.close(os.open(_DEVICE, os.O_RDWR))
    except PermissionError:
        return (f"you may not open {_DEVICE} (run `sudo usermod -aG kvm $USER` and log in again, "
                f"or in CI `sudo chmod 666 {_DEVICE}`)")
    except OSError as error:
        return (f"{_DEVICE} cannot be opened: {error.strerror} (enable virtualization in the "
                "firmware or the outer hypervisor, and load kvm_intel or kvm_amd)")
    return None


def _kvm_can_boot(root: Path, boot_files: Path) -> bool:
    """Returns whether KVM can boot a guest, which under some nested hypervisors it cannot.

    The result is cached until the host restarts.
    """
    def trial(result: Path) -> None:
        say("trying whether KVM can boot a guest")
        needed = [sandbox.Mount(boot_files, layout.BOOT), *mounts("kvm")]
        argv = ["timeout", "--signal=KILL", str(_TRIAL_SECONDS), *qemu.trial_command("kvm")]
        with (result / "log").open("w") as log:
            subprocess.run(sandbox.command(root, needed, argv), stdin=subprocess.DEVNULL,
                           stdout=log, stderr=log)
        if qemu.TRIAL_PASSED in (result / "log").read_text(errors="replace"):
            (result / "boots").touch()
        else:
            say(f"KVM booted no guest within {_TRIAL_SECONDS} s, so guests will use slow software "
                "emulation until this machine restarts (--accel kvm insists)")

    host_boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    result = cache.obtain(cache.area("kvm") / host_boot, "trying KVM", trial, keep=1)
    return (result / "boots").exists()
