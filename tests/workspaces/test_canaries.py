"""A sandbox is relied on only when it has been shown to work, and doctor says what to do otherwise."""

import platform
import shutil
import sys

import pytest

from remit import Agent, Remit
from remit.domain.errors import Invalid
from remit.settings import Settings
from remit.workspaces import host
from remit.workspaces.jails import bubblewrap, canaries, remedies, srt
from tests.support.sandboxes import LINUX, forget
from tests.support.shell import running, sqlite_only

linux_only = pytest.mark.skipif(not LINUX, reason="bubblewrap needs Linux")


@pytest.fixture(autouse=True)
def fresh_findings():
    forget()
    yield
    forget()


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def replacing(kind, old, new):
    return lambda mounts: [
        type(each)(each.path, new) if each.kind == kind and each.path.name == old else each for each in mounts
    ]


def showing_outside(kind):
    return lambda mounts: [*mounts, type(mounts[-1])(mounts[-1].path.parent.with_name("outside"), kind)]


@pytest.mark.parametrize(
    ("change", "network", "escape"),
    [
        (showing_outside("read"), False, "read outside its folder"),
        (showing_outside("write"), False, "read outside its folder and write outside its folder"),
        (replacing("replace", "hidden", "read"), False, "read a hidden file"),
        (replacing("read", "shown", "write"), False, "write to a read-only folder"),
        (replacing("pin", "guarded", "write"), False, "write to a protected folder"),
        (list, True, "connect to this machine's services"),
    ],
)
def test_each_hole_in_a_sandbox_is_found(each_sandbox, change, network, escape):
    class Broken(host.candidates(Settings.load())[0]):
        def argv(self, command, mounts, cwd, env, **_):
            return super().argv(command, change(mounts), cwd, env, network=network)

    assert canaries.failure(Broken) == f"{each_sandbox} isn't safe here, since it let a test command {escape}"


@sqlite_only
async def test_an_srt_that_confines_nothing_is_no_sandbox(with_srt, database_url, provider, cli, tmp_path, monkeypatch):
    package = tmp_path / "broken"
    package.mkdir()
    script(package / "srt", "")
    (package / "package.json").write_text('{"type": "module"}')
    (package / "index.js").write_text(
        "export const SandboxRuntimeConfigSchema = { parse: (config) => config };"
        "export const SandboxManager = { initialize() {}, wrapWithSandbox: (command) => command };"
    )
    monkeypatch.setenv("PATH", str(package), prepend=":")
    provider.script = running("touch made")

    async with Remit() as remit:
        run = await remit.run(Agent("runner", tools=["shell"]), "Run it.", auto_approve=True)

    assert (run.status, (cli.folder / "made").exists()) == ("waiting", False)
    assert "srt isn't safe here, since it let a test command read outside its folder" in cli("doctor").stdout


@linux_only
@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("echo 'bwrap: No permissions to create a namespace' >&2; exit 1", "(bwrap: No permissions to create a"),
        ("exit 0", "a test command couldn't read and write its own folder"),
    ],
)
def test_a_bubblewrap_that_runs_nothing_is_no_sandbox(tmp_path, monkeypatch, text, why):
    monkeypatch.setattr(bubblewrap, "program", lambda _: script(tmp_path / "bwrap", text))
    monkeypatch.setenv("REMIT_SANDBOX", "bubblewrap")

    assert why in host.sandbox_problem(Settings.load())


@linux_only
def test_srt_stands_in_where_bubblewrap_is_too_old(with_srt, tmp_path, monkeypatch):
    monkeypatch.setenv("REMIT_SANDBOX", "true")
    settings = Settings.load()
    assert (host.jail(settings), host.copy_problem(settings)) == (host.Bubblewrap, None)

    forget()
    monkeypatch.setattr(bubblewrap, "program", lambda _: script(tmp_path / "bwrap", "echo Unknown option >&2; exit 1"))

    assert (host.jail(settings), host.sandbox_problem(settings)) == (host.Srt, None)
    assert host.copy_problem(settings) == "the srt sandbox can't mount one"
    assert host.jail(settings.model_copy(update={"sandbox": False})) is None


def test_srt_and_node_are_found_behind_a_version_managers_shims(with_srt, srt_folder, tmp_path, monkeypatch):
    (shims := tmp_path / "shims").mkdir()
    script(shims / "srt", f'exec node {(srt_folder / "srt").resolve()} "$@"')
    script(shims / "node", 'exec "$MANAGED_NODE" "$@"')
    monkeypatch.setenv("MANAGED_NODE", shutil.which("node"))
    monkeypatch.setenv("PATH", str(shims), prepend=":")

    assert host.failure(host.Srt) is None


def test_an_unknown_sandbox_is_refused_with_the_choices(monkeypatch):
    monkeypatch.setenv("REMIT_SANDBOX", "docker")

    with pytest.raises(Invalid, match='sandbox: Use true, false, "bubblewrap" or "srt"'):
        Settings.load()


def test_a_mac_is_told_to_install_srt(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(srt, "MACOS", True)
    monkeypatch.setenv("PATH", "/nowhere")

    assert host.sandbox_problem(Settings.load()).startswith("srt is not installed")
    assert remedies.remedy(host.Srt, "").splitlines()[1::2] == [
        "brew install node",
        f"npm install --global {srt.PACKAGE}@{srt.VERSION}",
    ]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Describes a Linux host to the remedies."""

    def describe(release, files=(), *, installed=True):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(sys, "platform", "linux")
        monkeypatch.setattr(remedies, "_ROOT", tmp_path)
        monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
        monkeypatch.setattr(bubblewrap, "program", lambda _: "/usr/bin/bwrap" if installed else None)

    return describe


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        ({"ID": "debian"}, "sudo apt-get install bubblewrap"),
        ({"ID": "rocky", "ID_LIKE": "rhel centos fedora"}, "sudo dnf install bubblewrap"),
        ({"ID": "opensuse-leap", "ID_LIKE": "suse opensuse"}, "sudo zypper install bubblewrap"),
        ({"ID": "nixos"}, "Install bubblewrap with your system's package manager."),
    ],
)
def test_the_package_is_named_for_the_distribution(machine, release, expected):
    machine(release, installed=False)

    assert remedies.remedy(host.Bubblewrap, host.failure(host.Bubblewrap)).splitlines()[-1] == expected


RESTRICTED = {"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"}


@pytest.mark.parametrize(
    ("files", "expected", "unwanted"),
    [
        (RESTRICTED, remedies.apparmor_commands(), "--security-opt"),
        ({"proc/sys/user/max_user_namespaces": "0\n"}, "user.max_user_namespaces=15000", "AppArmor"),
        ({".dockerenv": ""}, "seccomp=unconfined --security-opt apparmor=unconfined", "AppArmor"),
        (RESTRICTED | {".dockerenv": ""}, "apparmor=remit-bwrap", "apparmor=unconfined"),
    ],
)
def test_what_forbids_namespaces_gets_its_own_remedy(machine, files, expected, unwanted):
    machine({"ID": "ubuntu"}, files)

    remedy = remedies.remedy(host.Bubblewrap, "bubblewrap fails (bwrap: No permissions to create a new namespace)")

    assert expected in remedy
    assert unwanted not in remedy


def test_the_docs_give_the_profile_that_doctor_gives(request):
    for page in ("ci.md", "sandboxes.md"):
        lines = [line.strip() for line in (request.config.rootpath / "docs" / page).read_text().splitlines()]
        assert remedies.apparmor_commands() in "\n".join(lines)
