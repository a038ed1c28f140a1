# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""If the host lacks a prerequisite, braid-cluster names it and gives a hint.

Each test removes a prerequisite in namespaces of its own, as an ordinary user.
"""

import shlex

from .tool import Tool

ORDINARY_USER = ["bwrap", "--unshare-user", "--uid", "1000", "--gid", "1000",
                 "--dev-bind", "/", "/"]
BLOCK_NAMESPACES = "echo 0 > /proc/sys/user/max_user_namespaces"


def after_preparing(script: str) -> list[str]:
    """Returns a wrapper that runs script with capabilities in new namespaces, and then drops them.
    """
    return ["unshare", "--mount", "--map-user=1000", "--map-group=1000", "--keep-caps", "sh", "-ec",
            f'{script}; exec setpriv --inh-caps=-all --ambient-caps=-all "$@"', "sh"]


def error_of(tool: Tool, *arguments: str) -> str:
    result = tool(*arguments, "--", "true")
    assert result.returncode == 125, result.stderr
    return result.stderr


def make_kvm_unreadable(tool: Tool) -> None:
    assert tool("exec", "--", "true").returncode == 0  # the ordinary user cannot make the root
    device = tool.directory / "kvm"
    device.touch(mode=0)
    tool.wrapper = [*ORDINARY_USER, "--dev", "/dev", "--bind", str(device), "/dev/kvm"]


def test_exhausted_user_namespaces_are_named(tool: Tool) -> None:
    tool.wrapper = after_preparing(BLOCK_NAMESPACES)
    assert "sysctl -w user.max_user_namespaces=" in error_of(tool, "exec")


def test_ubuntus_block_on_user_namespaces_is_named(tool: Tool) -> None:
    # The block is real, but AppArmor's setting is a stand-in, since few kernels have it.
    setting = "apparmor_restrict_unprivileged_userns"
    kernel = tool.directory / "kernel"
    kernel.mkdir()
    for name, value in (setting, 1), ("overflowuid", 65534), ("overflowgid", 65534):
        (kernel / name).write_text(f"{value}\n")
    tool.wrapper = after_preparing(
        f"{BLOCK_NAMESPACES}; mount --bind {shlex.quote(str(kernel))} /proc/sys/kernel")
    assert f"sysctl -w kernel.{setting}=0" in error_of(tool, "exec")


def test_missing_keyring_is_named(tool: Tool) -> None:
    tool.use_empty_cache()
    tool.wrapper = [*ORDINARY_USER, "--tmpfs", "/usr/share/keyrings"]
    message = error_of(tool, "exec")
    assert "lacks" in message and "Debian's keyring" in message
    assert "sudo apt-get install" in message and message.endswith(" debian-archive-keyring\n")


def test_outdated_keyring_is_named(tool: Tool) -> None:
    tool.use_empty_cache()
    (tool.directory / "debian-archive-keyring.gpg").touch()
    tool.wrapper = [*ORDINARY_USER, "--bind", str(tool.directory), "/usr/share/keyrings"]
    assert "too old (install debian-archive-keyring" in error_of(tool, "exec")


def test_missing_subordinate_ids_are_named(tool: Tool) -> None:
    tool.use_empty_cache()
    (tool.directory / "empty").touch()
    tool.wrapper = [*ORDINARY_USER, "--bind", str(tool.directory / "empty"), "/etc/subuid"]
    assert "usermod --add-subuids" in error_of(tool, "exec")


def test_unreadable_kvm_is_named_when_required(tool: Tool) -> None:
    make_kvm_unreadable(tool)
    message = error_of(tool, "run", "--accel", "kvm")
    assert "may not open /dev/kvm" in message and "usermod -aG kvm" in message


def test_unreadable_kvm_is_named_on_falling_back(tool: Tool) -> None:
    make_kvm_unreadable(tool)
    message = tool("run", "--faults", "dorp=1%", "--", "true").stderr  # ends before booting
    assert "may not open /dev/kvm" in message and " on tcg;" in message
