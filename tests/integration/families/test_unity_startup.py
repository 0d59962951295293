"""Why a player did not connect. The time-out is an hour here, so a failure that waited for it would hang."""

import plistlib
import socket
import struct
import sys
from pathlib import Path

import psutil
import pytest
from processes import is_alive, linux_only
from unity_player import GRPC_FAILURE, build

from parlzoo.errors import UserError
from parlzoo.families.unity import builds

pytestmark = linux_only
INTEL, APPLE = 0x01000007, 0x0100000C


def elf(machine, order="<"):
    return b"\x7fELF\2" + (b"\1" if order == "<" else b"\2") + bytes(10) + struct.pack(f"{order}HH", 3, machine)


def mach_o(processor):
    return struct.pack("<II", 0xFEEDFACF, processor)


def fat(*processors, magic=0xCAFEBABE, size=20):
    return struct.pack(">II", magic, len(processors)) + b"".join(
        struct.pack(">I", p).ljust(size, b"\0") for p in processors
    )


def pe(machine):
    return (
        (b"MZ".ljust(0x3C, b"\0") + struct.pack("<I", 600)).ljust(600, b"\0") + b"PE\0\0" + struct.pack("<H", machine)
    )


def write(path, data=b"#!/bin/sh\n", mode=0o755):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    path.chmod(mode)
    return path


@pytest.fixture
def start(cli):
    """Trains, and sees that the error is short, that no run is written and that no process is left."""

    def run(env, *settings, timeout=3600):
        before = set(psutil.Process().children(recursive=True))
        result = cli("train", "--env", env, f"--set=env.startup_timeout={timeout}", *(f"--set={s}" for s in settings))
        assert "Traceback" not in result.err and len(result.err.splitlines()) < 12
        assert not [child for child in set(psutil.Process().children(recursive=True)) - before if is_alive(child)]
        return result

    return run


@pytest.fixture
def extra():
    pytest.importorskip("mlagents_envs")


def test_no_such_file(start, tmp_path):
    result = start("unity/builds/Hallway")
    assert result.status == 2 and f"There is no file {tmp_path}/builds/Hallway" in result.err
    assert not (tmp_path / "runs").exists()


def test_not_executable(start, tmp_path):
    write(tmp_path / "My Game.x86_64", mode=0o644)
    result = start("unity/My Game")
    assert result.status == 2 and f"not executable. Run `chmod +x '{tmp_path}/My Game.x86_64'`" in result.err


def test_built_for_another_processor(start, tmp_path):
    write(tmp_path / "Game", elf(243))
    result = start("unity/Game")
    assert result.status == 2 and "built for Linux on processor type 0xf3, but this is Linux on" in result.err


@pytest.mark.parametrize(
    ("machine", "header", "refusal"),
    [
        ("Linux x86-64", elf(62), None),
        ("Linux x86-64", elf(183), "Linux on ARM64"),
        ("Linux x86-64", elf(183, ">"), "Linux on ARM64"),
        ("Linux ARM64", elf(62), "Linux on x86-64"),
        ("Linux x86-64", mach_o(INTEL), "macOS on x86-64"),
        ("Linux x86-64", fat(INTEL, APPLE), "macOS on x86-64 and ARM64"),
        ("Linux x86-64", pe(0x8664), "Windows on x86-64"),
        ("macOS x86-64", mach_o(APPLE), "macOS on ARM64"),
        ("macOS x86-64", fat(APPLE), "macOS on ARM64"),
        ("macOS x86-64", fat(APPLE, INTEL), None),
        ("macOS x86-64", fat(APPLE, INTEL, magic=0xCAFEBABF, size=32), None),
        ("macOS ARM64", mach_o(INTEL), None),
        ("Windows x86-64", pe(0xAA64), "Windows on ARM64"),
        ("Windows x86-64", pe(0x14C), None),
    ],
    ids=lambda value: "header" if isinstance(value, bytes) else value,
)
def test_headers_say_which_processor(machine, header, refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(builds, "this_machine", lambda: tuple(machine.split()))
    program = write(tmp_path / "Game", header)
    if refusal is None:
        assert builds.find_program(program) == program
    else:
        with pytest.raises(UserError, match=f"built for {refusal}, but this is {machine.replace(' ', ' on ')}"):
            builds.find_program(program)


def test_a_real_programs_header_is_read(monkeypatch):
    assert builds.find_program(Path(sys.executable))
    _, processor = builds.this_machine()
    monkeypatch.setattr(builds, "this_machine", lambda: ("macOS", "ARM64"))
    with pytest.raises(UserError, match=f"built for Linux on {processor}"):
        builds.find_program(Path(sys.executable))


def test_an_app_is_opened_to_its_program(tmp_path, monkeypatch):
    program = write(tmp_path / "Game.app/Contents/MacOS/New Unity Project", mach_o(APPLE))
    with pytest.raises(UserError, match="New Unity Project was built for macOS on ARM64"):
        builds.find_program(tmp_path / "Game.app")
    monkeypatch.setattr(builds, "this_machine", lambda: ("macOS", "ARM64"))
    write(program.with_name("Helper"))
    write(tmp_path / "Game.x86_64", elf(62))
    write(tmp_path / "Game.app/Contents/Info.plist", plistlib.dumps({"CFBundleExecutable": program.name}))
    assert builds.find_program(tmp_path / "Game") == builds.find_program(tmp_path / "Game.app") == program


def test_a_folder_stands_for_its_one_player(tmp_path):
    with pytest.raises(UserError, match="holds no Unity player"):
        builds.find_program(tmp_path)
    program, _ = write(tmp_path / "Game.exe"), write(tmp_path / "UnityCrashHandler64.exe")
    assert builds.find_program(tmp_path) == program
    write(tmp_path / "Other.exe")
    with pytest.raises(UserError, match=r"several programs \(Game.exe, Other.exe\)"):
        builds.find_program(tmp_path)


def test_without_the_extra_the_install_command_is_given(start, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlagents_envs.communicator_objects.unity_to_external_pb2_grpc", None)
    result = start("unity/editor")
    assert result.status == 2 and 'pip install "parlzoo[unity]"' in result.err


@pytest.mark.parametrize("data", [b"", b"\x7fELF", b"some text"])
def test_not_a_program(extra, start, tmp_path, data):
    write(tmp_path / "Game", data)
    result = start("unity/Game")
    assert result.status == 2 and "can't be run: Exec format error" in result.err


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("echo 'libX11.so: cannot open' >&2; exit 127", ["exited with status 127 before it connected", "libX11.so"]),
        ('echo "No display" > "$LOG"; kill -ABRT $$', ["was ended by SIGABRT before it connected", "No display"]),
        ("exit 0", ["exited with status 0 before it connected", "Its log is empty"]),
    ],
)
def test_exited_early(extra, start, tmp_path, script, said):
    result = start(build(tmp_path, script=f"ulimit -c 0; {script}"))
    assert result.status == 1 and all(words in result.err for words in said)


def test_the_exception_in_the_log_of_a_player_that_still_runs(extra, start, tmp_path):
    log = f"Using device Apple M1\n{GRPC_FAILURE}\n  at Grpc.Core.Internal.UnmanagedLibrary..ctor\nLoading the scene"
    result = start(build(tmp_path, script=f"echo '{log}' > \"$LOG\"; sleep 3600 & echo $! > child; wait"))
    assert result.status == 1 and "is running, but failed to connect" in result.err
    assert GRPC_FAILURE in result.err and "build the player for Intel 64-bit" in result.err
    pid = int(child.read_text() or 0) if (child := tmp_path / "child").exists() else 0
    assert not (pid and psutil.pid_exists(pid) and is_alive(psutil.Process(pid)))


def test_another_exception_waits_a_tenth_of_the_time_out(extra, start, tmp_path):
    script = 'printf "NullReferenceException: Object \\033[2J not set\\n" > "$LOG"; sleep 3600'
    result = start(build(tmp_path, script=script), timeout=3)
    assert result.status == 1 and "had not started 0.3 s later" in result.err
    assert "NullReferenceException: Object  [2J not set" in result.err


def test_a_player_that_says_nothing_meets_the_time_out(extra, start, tmp_path):
    result = start(build(tmp_path, script="sleep 3600"), timeout=0.2)
    assert result.status == 1 and "did not connect within 0.2 s" in result.err and "env.startup_timeout" in result.err


def test_the_editors_port_may_be_taken_or_play_never_pressed(extra, start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = start("unity/editor", f"env.kwargs.port={port}")
        assert result.status == 2 and f"Can't listen for Unity on port {port}" in result.err
        assert "Press Play" not in result.err
    result = start("unity/editor", f"env.kwargs.port={port}", timeout=0.2)
    assert result.status == 1 and "Press Play in the Unity Editor now" in result.err and "did not connect" in result.err


@pytest.mark.parametrize(
    ("env", "setting", "said"),
    [
        (
            "Game",
            "env.kwargs.behaviour=A",
            "env.kwargs.behaviour is not one of Unity's options. Did you mean 'behavior'?",
        ),
        ("Game", "env.kwargs.time_scale=0", "env.kwargs.time_scale is 0, but should be greater than 0"),
        ("Game", "env.kwargs.arguments=-x", "env.kwargs.arguments is '-x', but should be a valid list"),
        ("Game", "env.kwargs.arguments=[-logfile, a]", "To keep the logs, set log_dir"),
        ("Game", "env.kwargs.parameters={size: big}", "env.kwargs.parameters.size is 'big'"),
        ("Game", "env.kwargs.port=5005", "Each built player gets a free port"),
        ("Game", "env.wrappers=gymnasium.wrappers:ClipReward", "can't wrap a Unity scene"),
        ("editor", "env.kwargs.port=70000", "less than or equal to 65535"),
        ("editor", "env.kwargs.no_graphics=true", "is for a built player"),
        ("editor", "actors.count=2", "there is one Editor"),
        ("", "seed=1", "Name a built player"),
    ],
)
def test_wrong_options_are_rejected_before_anything_starts(start, env, setting, said):
    result = start(f"unity/{env}", setting)
    assert result.status == 2 and said in result.err
