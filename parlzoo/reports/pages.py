"""A report as Markdown."""

from collections.abc import Iterable, Iterator

from parlzoo.common.markup import Row, escape, image, table, with_interval
from parlzoo.families import Section
from parlzoo.reports.groups import bucket
from parlzoo.training.stats import RECENT_EPISODES

_PROTOCOL = f"""\
A run's score is the mean of its final evaluation: full episodes with true rewards, played by the last weights with
sampled actions. A run that has none is scored by its last {RECENT_EPISODES} training episodes. The best checkpoint is
never used. Only finished runs count, and each seed once. Steps are agent steps."""
_RESULTS = "The mean over seeds, with Student's t interval."
_CURVES = """\
Scores in training, which may differ from the final evaluation. A mean and its t interval span only the steps that
all of an agent's finished seeds reached."""


def to_markdown(report: Row, sections: Iterable[Section]) -> bytes:
    return ("\n\n".join(_blocks(report, sections)) + "\n").encode()


def _blocks(report: Row, sections: Iterable[Section]) -> Iterator[str]:
    runs = report["runs"]
    yield "# Report"
    yield f"Runs: {len(runs)}, of which {sum(run['status'] == 'finished' for run in runs)} count."
    yield "## Flags"
    yield "\n".join(f"- **{f['kind'].capitalize()}.** {escape(f['message'])}" for f in report["flags"]) or "None."
    for section in sections:
        yield from section.markdown
    yield from ("## Results", _RESULTS, table(map(with_interval, report["results"])))
    yield from ("## Protocol", _PROTOCOL, table(_merged(report["protocol"])))
    if report["curves"]:
        yield from ("## Learning curves", _CURVES)
        yield from (image(title, file) for title, file in report["curves"].items())
    yield from ("## Every seed", table({**run, "seed": str(run["seed"])} for run in runs))


def _merged(protocol: list[Row]) -> Iterator[Row]:
    """One row for all the environments on which an agent has the same protocol."""
    for same in bucket(protocol, lambda row: tuple(value for key, value in row.items() if key != "env")).values():
        envs = [row["env"] for row in same]
        if len(envs) > 8:
            envs = [*envs[:3], f"and {len(envs) - 3} more"]
        yield {**same[0], "env": ", ".join(envs)}
