"""Run folders that are written and not trained, so that a report's answers are known."""

import json
import shutil

from parlzoo.common import storage
from parlzoo.config import layer_from_pairs, resolve
from parlzoo.runs import Run, checkpoints


def write_run(
    path, env="CueRecall", seed=1, score=1.0, more=None, *, share=1.0, finished=True, curve=None, kind="vector"
):
    """`score` is the final evaluation's, or None for none. `curve` is spread over the `share` of the steps it ran."""
    pairs = {"algorithm.name": "ppo", "env.name": env, "seed": seed, **(more or {})}
    config = resolve([layer_from_pairs("test", pairs)], kind).to_json()
    curve, last = [0.0, 0.5] if curve is None else curve, int(config["steps"] * share)
    lines = [
        {"step": last * count // len(curve), "episode/count": 10.0 * count, "episode/return_mean": value}
        for count, value in enumerate(curve, 1)
    ] or [{"step": last}]
    if env.startswith("bsuite/") and share >= 0.5:
        lines[-1]["episode/count"] = 10_000
    if score is not None:
        lines[-1]["eval/return"] = score
    path.mkdir(parents=True)
    text = json.dumps({**config, "versions": {"parlzoo": "0.1.0"}}, ensure_ascii=False)  # JSON is YAML too
    (path / "config.yaml").write_text(text, encoding="utf-8")
    write_metrics(path, lines)
    storage.write_checkpoint(checkpoints.path_for(path, last), {}, {"config": config, "finished": finished})
    return Run(path)


def began_from(run, weights):
    """Records what `--init-from` does."""
    (path,) = checkpoints.all_in(run.path)
    record = {"config": storage.read_record(path)["config"], "finished": True, "init_from": weights}
    shutil.rmtree(path)
    storage.write_checkpoint(path, {}, record)


def write_metrics(path, lines):
    (path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def flags(result, kind):
    return [flag["message"] for flag in result["flags"] if flag["kind"] == kind]
