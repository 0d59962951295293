"""A config as the flat settings that can change a run's result, for comparing and naming runs."""

import functools
import json
import re
from collections.abc import Iterable, Sequence

from parlzoo.config import Config, Kind, Layer, layer_from_pairs, resolve
from parlzoo.config.defaults import KINDS
from parlzoo.errors import UserError
from parlzoo.reports.entries import Entry

Settings = dict[str, str]

UNSET = "unset"
INIT_FROM = "init_from"  # no key of a config, but it sets a run apart as one does
_NO_EFFECT = (
    "seed",
    "device",
    "run.",
    "env.name",
    "env.log_info",
    "env.timeout",
    "env.startup_",
    "actors.address",
    "actors.device",
    "actors.files",
)
_to_text = functools.partial(json.dumps, ensure_ascii=False, sort_keys=True)
_SEQUENCE, _ROLLOUT = "algorithm.sequence_length", "algorithm.rollout_length"


def settings_of(config: Config) -> Settings:
    values, algorithm = config.flat(depth=2), config.algorithm
    values |= {"model.source": config.model.source, _SEQUENCE: algorithm.length}
    unread = config.keys_of_other_algorithms()
    return {  # among kwargs, "10" is not 10
        key: value if isinstance(value, str) and "kwargs." not in key else _to_text(value)
        for key, value in values.items()
        if key not in unread and not key.startswith(_NO_EFFECT)
    }


def settings_of_run(entry: Entry) -> Settings:
    # The seeds of one sweep are one source, so that runs which each began from one of them pool.
    source = re.sub(r"\bseed\d+\b", "seedN", entry.init_from or "")
    return settings_of(entry.config) | ({INIT_FROM: source} if source else {})


def defaults_for(entries: Sequence[Entry]) -> Settings:
    """The default settings of some runs, which share an algorithm and a version of an environment."""
    first, algorithm = entries[0], entries[0].config.algorithm.name
    version = Layer("the report", first.family.version_defaults(first.versioned_env, algorithm))

    def defaults(env: str, kind: Kind) -> Settings:
        pairs = {"algorithm.name": algorithm, "env.name": env}
        try:
            return settings_of(resolve([version, layer_from_pairs("the report", pairs)], kind))
        except UserError:  # the user's own environment need not be on this machine
            return {}

    # Only starting the environment would tell its kind, so take the kind whose defaults the runs are nearest to.
    used = [settings_of(entry.config).items() for entry in entries]
    candidates = (defaults(first.env, kind) or defaults("CueRecall", kind) for kind in KINDS)
    return max(candidates, key=lambda d: sum(len(d.items() & u) for u in used))


def differing(all_settings: Iterable[Settings]) -> list[str]:
    """The keys that have several values, apart from those that only follow from another."""
    each = list(all_settings)
    keys = []
    for key in dict.fromkeys(key for settings in each for key in settings):
        # One algorithm or model lacks the keys of another, whereas an argument that is left out is a choice.
        is_optional = "kwargs." in key or key == INIT_FROM
        if len({settings.get(key, UNSET) for settings in each if key in settings or is_optional}) > 1:
            keys.append(key)
    if _SEQUENCE in keys and all(settings[_SEQUENCE] == settings[_ROLLOUT] for settings in each):
        keys.remove(_SEQUENCE)
    return keys
