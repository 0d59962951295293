"""What a release offered keeps working: names, arguments, flags, JSON keys and config keys."""

import json

import pytest
import surface
from paths import FIXTURES
from processes import python

import parlzoo
from parlzoo.config import EnvConfig

PINNED = json.loads(surface.PINNED.read_text())


def split(parameters):
    """Those that may be given by position, and the rest."""
    stop = next((index for index, text in enumerate(parameters) if text.startswith("*")), len(parameters))
    return parameters[:stop], set(parameters[stop:]) - {"*"}


def accepts_every_call(now, released):
    (positional, keywords), (old_positional, old_keywords) = split(now), split(released)
    kept = all(
        new == old or new.startswith(f"{old}=") for new, old in zip(positional, old_positional, strict=False)
    ) and len(positional) >= len(old_positional)
    added = {*positional[len(old_positional) :], *keywords} - old_keywords
    optional = all("=" in text or text.startswith("*") for text in added)
    return kept and old_keywords <= {*positional, *keywords} and optional


@pytest.mark.parametrize(
    ("now", "accepted"),
    [
        (["a", "b=1", "*", "c=2"], True),
        (["a=0", "b=1", "d=3", "*", "c=2", "e=4"], True),
        (["x", "b=1", "*", "c=2"], False),
        (["a", "b=2", "*", "c=2"], False),
        (["a", "*", "b=1", "c=2"], False),
        (["a", "b=1"], False),
        (["a", "b=1", "*", "c=2", "e"], False),
    ],
)
def test_the_comparison_of_signatures(now, accepted):
    assert accepts_every_call(now, ["a", "b=1", "*", "c=2"]) == accepted


def test_every_name_takes_its_released_arguments():
    now = {path: surface.parameters(surface.find(path)) for path in PINNED["names"]}
    broken = [path for path, old in PINNED["names"].items() if old and not accepts_every_call(now[path], old)]
    assert broken == []


def test_every_flag_and_config_key_is_still_there():
    flags = surface.flags()
    for command, released in PINNED["flags"].items():
        assert {flag: flags[command].get(flag) for flag in released} == released
    assert set(PINNED["config"]) <= set(surface.config_keys())


def test_json_keys(cli):
    def printed(*arguments):
        return json.loads(cli(*arguments, "--json").out)

    def has(record, keys):
        return set(keys.split()) <= set(record)

    assert has(printed("eval", FIXTURES / "run-v1", "--episodes=1"), "mean std returns")
    assert has(
        printed("zoo")[0],
        "name algorithm env mean std games sticky_mean wiped_mean human_normalized steps minutes sha256 path",
    )
    report = printed("report", FIXTURES / "run-v1")
    assert has(report, "out flags atari bsuite results protocol curves runs")
    assert has(report["flags"][0], "kind message")
    assert has(report["runs"][0], "env agent seed score human_normalized source games steps status run")
    assert has(report["results"][0], "env agent seeds mean std low high human_normalized")
    assert has(
        report["protocol"][0],
        "env agent score steps episodes frame_skip sticky_actions image_size frame_stack flicker "
        "life_loss_ends_return noop_max use_fire_reset full_action_space max_frames env_settings",
    )


def test_the_modules_run_as_programs():
    for module, flag in (("parlzoo", "--version"), ("parlzoo.zoo", "--hardware-note")):
        assert flag in python("-m", module, "--help").stdout.decode()


def test_a_bare_import_offers_the_documented_modules():
    code = """import parlzoo
assert parlzoo.reporting.report and parlzoo.parl_weights.read_parl_weights and parlzoo.cli.main
assert parlzoo.envs.unity.UnityEnvs and not hasattr(parlzoo, "nothing") and not hasattr(parlzoo.envs, "nothing")
from parlzoo.envs import *
from parlzoo.checking import *
assert Blueprint and Report
"""
    result = python("-c", code)
    assert result.returncode == 0, result.stderr


def test_the_earlier_names_still_work():
    from parlzoo.envs import Blueprint, Envs, open_envs, read_spaces

    blueprint = parlzoo.load(FIXTURES / "run-v1").blueprint()
    envs = open_envs(blueprint=blueprint, seeds=[1, 2])
    assert isinstance(envs, Envs) and envs.slot_count == 2 and envs.spaces == read_spaces(blueprint)
    assert envs.spaces.blank_inputs(3).first.shape == (3,)
    pong = Blueprint.of(EnvConfig(name="Pong"))
    assert (blueprint.is_atari, pong.is_atari, pong.is_bsuite, pong.is_unity) == (False, True, False, False)


def test_importing_leaves_the_process_alone():
    code = """import logging, os, signal, sys, warnings
def state():
    variables = {k: v for k, v in os.environ.items() if k != "MKL_DEBUG_CPU_TYPE"}  # MKL must hear of it early
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return repr((variables, handlers, warnings.filters, sys.path, sys.meta_path, logging.root.handlers))
before = state()
import parlzoo
assert state() == before and not {"paddle", "gymnasium", "ale_py", "numpy"} & set(sys.modules)
assert parlzoo.common.runtime.keep_freed_memory.cache_info().misses == 0
"""
    result = python("-c", code)
    assert result.returncode == 0, result.stderr
