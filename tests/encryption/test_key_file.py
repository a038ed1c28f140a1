# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braidctl keygen makes key files, and Braid finds them, reads them and refuses bad ones."""

import json
import stat

import pytest

from harness import build
from harness.keys import keygen
from harness.pingpong import pingpong

KEY = "00112233445566778899aabbccddeeff" * 2


@pytest.fixture
def braidctl(hosts, tmp_path):
    def run(*arguments, **env):
        return hosts[0].run(build.sanitized("bin/braidctl"), *arguments,
                            env={"XDG_CONFIG_HOME": str(tmp_path / "config"), **env})
    return run


def write_key_file(path, text, mode=0o600):
    path.write_bytes(text.encode())
    path.chmod(mode)
    return str(path)


def test_keygen_alone_turns_encryption_on(braidctl, tmp_path):
    path = tmp_path / "config/braid/key"
    assert "Traffic is not encrypted" in braidctl("doctor").check().stdout
    printed = braidctl("keygen").check().stdout
    assert str(path) in printed and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert path.read_text().split()[-1] not in printed
    assert f"Traffic is encrypted, with the key of {path}" in braidctl("doctor").check().stdout
    assert "is not encrypted" in braidctl("doctor", FI_BRAID_KEY_FILE=" None").check().stdout


def test_default_is_under_home_without_xdg_config_home(braidctl, tmp_path):
    home = {"XDG_CONFIG_HOME": None, "HOME": str(tmp_path)}
    braidctl("keygen", **home).check()
    report = json.loads(braidctl("--json", "doctor", **home).check().stdout)
    assert report["key_file"] == str(tmp_path / ".config/braid/key")


def test_keygen_adds_keys_and_never_drops_one(braidctl, tmp_path):
    (tmp_path / "link").symlink_to("key")
    keys = keygen(tmp_path / "key")
    for _ in range(3):
        newer = keygen(tmp_path / "link")
        assert newer[1:] == keys and newer[0] not in keys
        keys = newer
    full = braidctl("keygen", tmp_path / "link")
    assert full.status == 1 and "already has 4 keys" in full.stderr
    assert (tmp_path / "key").read_text().split()[-4:] == [key.hex() for key in keys]
    assert not list(tmp_path.glob("key.*")) and (tmp_path / "link").is_symlink()


def test_keygen_does_not_overwrite_another_file(braidctl, tmp_path):
    result = braidctl("keygen", write_key_file(tmp_path / "notes", "mine\n"))
    assert result.status == 1 and "not 64 hexadecimal digits" in result.stderr
    assert (tmp_path / "notes").read_text() == "mine\n"


@pytest.mark.parametrize("text", [
    KEY, f"\ufeff# ours\r\n\r\n  {KEY.upper()}  # new\r\n", f"#\r{KEY[:32]} {KEY[32:]}\r{KEY}\r"],
    ids=["bare", "windows", "spaced"])
def test_key_is_the_same_however_the_file_is_saved(hosts, tmp_path, text):
    pingpong(*hosts, "-S", 8, "-I", 2, envs=[
        {"FI_BRAID_KEY_FILE": write_key_file(tmp_path / "ours", f"{KEY}\n")},
        {"FI_BRAID_KEY_FILE": write_key_file(tmp_path / "theirs", text)}])
    assert hosts[0].traffic()["retries_sent"] > 0


@pytest.mark.parametrize("text, mode, error", [
    (KEY, 0o644, "is open to other users"), (KEY, 0o640, "is open to other users"),
    (KEY, 0o602, "is open to other users"), ("# nothing\n", 0o600, "has no key"),
    (f"#\r\n{KEY[:-1]}", 0o600, "line 2 of the key file"), (KEY + "00", 0o600, "line 1"),
    ("".join(f"{KEY[1:]}{digit}\n" for digit in range(5)), 0o600, "more than 4 keys"),
    (None, 0, "No such file")],
    ids=["others", "group", "writable", "empty", "short", "long", "many", "missing"])
def test_bad_key_file_stops_every_program_and_is_not_quoted(hosts, tmp_path, text, mode, error):
    path = tmp_path / "key"
    if text is not None:
        write_key_file(path, text, mode)
    for result in (
            hosts[0].run(build.sanitized("bin/braidctl"), "doctor",
                         env={"FI_BRAID_KEY_FILE": str(path)}),
            hosts[0].run(build.sanitized("bin/braid-nic"), "--socket=nic", "--key-file", path),
            hosts[0].run(build.sanitized("bin/braid-switch"), "--listen=127.0.0.1:0",
                         "--key-file", path)):
        output = result.stdout + result.stderr
        assert result.status == 1 and error in output and KEY[1:20] not in output, result


@pytest.mark.parametrize("link", ["config/braid/key", "config/braid"])
def test_broken_link_at_the_default_path_does_not_turn_encryption_off(braidctl, tmp_path, link):
    (tmp_path / link).parent.mkdir(parents=True)
    (tmp_path / link).symlink_to("unmounted")
    result = braidctl("doctor")
    assert result.status == 1 and "cannot read the key file" in result.stdout


def test_braid_cluster_refuses_a_key_file_that_its_guests_would_share(guest_root, tmp_path):
    keygen(tmp_path / "key")
    result = build.run("env", "FI_BRAID_KEY_FILE=key", build.BRAID_CLUSTER, "run", "--", "true",
                       directory=tmp_path)
    assert result.status and "the guests could read the key file" in result.stderr
