"""The Markdown that is made from the cards: each agent's page, and the tables in the READMEs and the manual."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

from parlzoo.common import storage
from parlzoo.common.markup import Row
from parlzoo.config import ALGORITHMS, Config, read_file, resolve
from parlzoo.families.atari import comparison, names
from parlzoo.families.atari import scores as published
from parlzoo.families.atari.vec_env import FRAME_SKIP, emulator_options
from parlzoo.runs import catalogue
from parlzoo.zoo import cards, recipes
from parlzoo.zoo.cards import Card, Result, Score

HEADINGS = ("Agent", "Score", "Sticky actions", "Memory wiped", "Human-normalised", "Steps", "Minutes")
_CHINESE = ("智能体", "得分", "粘滞动作下得分", "清空记忆后得分", "人类归一化得分", "步数", "训练时长（分钟）")
_PUBLISHED = tuple(published.PUBLISHED_AGENTS.values())
V5_HEADINGS = ("Agent", "Training score", *_PUBLISHED, "Evaluation", "Memory wiped", "Minutes")
_V5_CHINESE = ("智能体", "训练得分", *_PUBLISHED, "评估得分", "清空记忆后得分", "训练时长（分钟）")
MANUAL, FIGURE = "docs/zoo.md", "docs/images/zoo-v5.png"
_ENGLISH = (HEADINGS, V5_HEADINGS)
_PAGES = {"README.md": _ENGLISH, "README_cn.md": (_CHINESE, _V5_CHINESE), MANUAL: _ENGLISH}


def stale(root: Path) -> dict[Path, str]:
    """The pages under `root` that don't say what the cards do, each with its right text."""
    found = cards.read_cards(root / catalogue.FOLDER)
    texts = {root / catalogue.FOLDER / card.name / cards.PAGE: card_page(card) for card in found}
    medians = _medians(found)
    for page, (headings, v5_headings) in _PAGES.items():
        if (text := _read(root / page)) is not None:
            top = "../" * page.count("/")
            plain = ([_link(card, top), *row(card, card.agent)] for card in found if not card.is_sticky)
            text = _fill(text, "zoo-agents", _table(headings, plain))
            for marker, listed in _v5_tables(found).items():
                text = _fill(text, marker, _table(v5_headings, ([_link(card, top), *v5_row(card)] for card in listed)))
            text = _fill(text, "zoo-medians", medians)
            if "<!-- zoo-examples -->" in text:
                text = _fill(text, "zoo-examples", _examples(root, found, top))
            texts[root / page] = text
    return {path: text for path, text in texts.items() if text != _read(path)}


def refresh(root: Path) -> list[Path]:
    files = {path: text.encode() for path, text in stale(root).items()}
    rows = [row for row in _compared(cards.read_cards(root / catalogue.FOLDER)) if row["human_normalized"] is not None]
    # A picture's bytes vary with Matplotlib, so it is drawn only when the manual's tables change.
    if rows and (root / MANUAL).is_file() and (root / MANUAL in files or not (root / FIGURE).is_file()):
        from parlzoo.families.atari import figure  # matplotlib is slow to import

        (root / FIGURE).parent.mkdir(exist_ok=True)
        files[root / FIGURE] = figure.to_png(rows)
    for path, data in files.items():
        storage.write_file(path, data)
    return list(files)


def row(card: Card, result: Result) -> list[str]:
    """The cells under `HEADINGS`, but for the first."""
    scores = [_number(score.mean) for score in (result.plain, result.sticky, result.wiped)]
    return [*scores, _percent(card.normalized(result.plain)), _millions(result.steps), f"{result.minutes:.0f}"]


def v5_row(card: Card) -> list[str]:
    """The published scores are left out unless they are for the same number of frames."""
    agent, rom, frames = card.agent, names.parse(card.config.env.name).rom, FRAME_SKIP * card.agent.steps
    at = published.published_frames_for(frames)
    theirs = [published.published(rom, name, at) for name in published.PUBLISHED_AGENTS]
    theirs = theirs if published.same_budget(frames, at) else [None] * len(theirs)
    scores = (agent.last_tenth, *theirs, agent.plain.mean, agent.wiped.mean)
    ours, *others = ("" if score is None else _number(score) for score in scores)
    return [ours if agent.tenth == 10 else f"{ours}†", *others, f"{agent.minutes:.0f}"]  # the pages explain the dagger


def _v5_tables(found: list[Card]) -> dict[str, list[Card]]:
    """The agents for each marker: all of them, or one algorithm's."""
    sticky = [card for card in found if card.is_sticky]
    own = {f"zoo-v5-{name}": [card for card in sticky if card.config.algorithm.name == name] for name in ALGORITHMS}
    return {"zoo-v5": sticky, **own}


def _compared(found: list[Card]) -> list[Row]:
    """The agents called ALGO-GAME-v5, of which there is one to an algorithm and a game, if they kept the protocol."""
    rows = []
    for card in sorted(found, key=lambda card: card.config.env.name):
        env, algorithm, agent = card.config.env, card.config.algorithm.name, card.agent
        is_standard = card.name == f"{algorithm}-{names.parse(env.name).rom.replace('_', '-')}-v5"
        if is_standard and agent.last_tenth is not None and not card.history and not comparison.departures(env):
            frames = FRAME_SKIP * min(agent.steps, card.config.steps)
            rows.append(comparison.game_row(env.name, algorithm.upper(), frames, agent.last_tenth, agent.minutes))
    return rows


def _medians(found: list[Card]) -> str:
    """Of the subsets that an algorithm has played in full."""
    keys, rows = ("median", *published.PUBLISHED_AGENTS), comparison.subset_rows(_compared(found))
    cells = [
        [row["subset"].title(), row["agent"], *("" if row[key] is None else f"{row[key]:.2f}" for key in keys)]
        for row in rows
        if not comparison.is_unequal(row)
    ]
    headings = ("Games", "Algorithm", "Median human-normalised score", *_PUBLISHED)
    return _table(headings, cells) if cells else "No algorithm has played all of Atari-5 yet, so there is no median."


def _training_score(result: Result) -> str:
    if result.last_tenth is None:
        return "unknown"
    score = _number(result.last_tenth)
    return score if result.tenth == 10 else f"{score} (from the {result.tenth}th tenth, as no game ended later)"


def card_page(card: Card) -> str:
    config, agent = card.config, card.agent
    env, model = config.env, config.model
    results = {card.name: agent, **({"The same recipe with no core": card.baseline} if card.baseline else {})}
    core = "no core" if model.core == "none" else f"{'an' if model.core == 'lstm' else 'a'} {model.core.upper()}"
    size = "" if model.core == "none" else f" of {model.hidden_size} units"
    frames = "single frames" if env.frame_stack == 1 else f"stacks of {env.frame_stack} frames"
    blank = f", of which {env.flicker:.0%} are blank" if env.flicker else ""
    scores = [
        ["Score", *(_spread(each.plain) for each in results.values())],
        [f"With sticky actions ({card.sticky_actions})", *(_spread(each.sticky) for each in results.values())],
        ["With memory wiped before every step", *(_spread(each.wiped) for each in results.values())],
        ["Human-normalised score", *(_percent(card.normalized(each.plain)) for each in results.values())],
        ["Steps of training", *(f"{each.steps:,}" for each in results.values())],
        ["Minutes of training", *(f"{each.minutes:.1f}" for each in results.values())],
    ]
    if card.is_sticky:
        ranges = (" to ".join(map(_number, each.plain.interval())) for each in results.values())
        scores[1:2] = [
            ["95% interval for the mean of as many fresh games", *ranges],
            ["Training games in the last tenth of the run", *map(_training_score, results.values())],
        ]
    facts = [
        ["Seed", str(config.seed)],
        *([label, _escape(text)] for label, text in (("History", card.history), ("Note", card.note)) if text),
        *([["Weights", "The large matrices are in half precision, as they were for the scores"]] if card.half else []),
        ["Hardware", _escape(card.hardware)],
        ["Versions", _escape(", ".join(f"{package} {version}" for package, version in card.versions.items()))],
        [f"SHA-256 of `{cards.WEIGHTS}`", f"`{card.sha256}`"],
    ]
    blocks = [
        f"<!-- Made from {catalogue.CARD} by `python -m parlzoo.zoo`. -->\n# {card.name}",
        _wrap(
            f"{config.algorithm.name.upper()} on {env.name}, with the `{model.encoder}` encoder and {core}{size}. "
            f"It sees {frames}, grey, at {env.image_size}x{env.image_size}{blank}."
        ),
        f"![The opening of a game]({cards.GIF}) ![The learning curve]({cards.CURVE_PNG})",
        f"```bash\nparlzoo play {card.name}\n```",
        _table(["", *results], scores),
        "## Protocol",
        *_protocol(card),
        "## Training",
        _table(["Fact", "Value"], facts),
        *_reproduction(card),
    ]
    return "\n\n".join(blocks) + "\n"


def _protocol(card: Card) -> list[str]:
    env, games = card.config.env, len(card.agent.plain.returns)
    options = emulator_options(env)
    fire = ", and FIRE if the game has it" if options["use_fire_reset"] else ""
    sticky = (
        f"sticky with a chance of {env.sticky_actions}" if env.sticky_actions else "not sticky unless the row says so"
    )
    frames = options["max_num_frames_per_episode"]
    text = (
        f"Each score is the mean ± the standard deviation of {games} whole games with unclipped rewards, on seeds "
        "that were used neither in training nor in choosing the checkpoint. Actions are drawn from the policy, held "
        f"for {FRAME_SKIP} frames, and {sticky}. A game starts with up to "
        f"{options['noop_max']} no-ops{fire}, and is cut at {frames:,} frames. The human-normalised score puts random "
        "play at 0% and a human tester at 100%, by the scores for the ordinary game in DeepMind's DQN Zoo. "
        f"[{catalogue.CARD}]({catalogue.CARD}) has every game's score. This plays the first again, which scored "
        f"{card.agent.plain.returns[0]:g}, and the seeds after it play the others:"
    )
    return [_wrap(text), f"```bash\nparlzoo eval {card.name} --episodes 1 --seed {card.first_seed}\n```"]


def _reproduction(card: Card) -> list[str]:
    config, steps = card.config, card.agent.steps
    command = f"parlzoo train {catalogue.FOLDER}/{card.name}/{cards.CONFIG}"
    commands = [command]
    if card.baseline:
        longer = f" --steps {card.baseline.steps}" if card.baseline.steps != steps else ""
        commands.append(f"{command} --set model.core=none{longer}")
    text = f"[{cards.CURVE_CSV}]({cards.CURVE_CSV}) holds the curve. "
    if recipes.ended_early(config, steps):
        text += (
            f"The weights are from step {steps:,} of a run planned for {config.steps:,}, so the config ends there "
            "and keeps the longer run's schedules. "
        )
    text += "Another processor rounds differently, and so ends with another agent. "
    text += "In a clone, this trains " + (
        "the run's last settings, without its history:" if card.history else "it again:"
    )
    return [_wrap(text), "\n".join(["```bash", *commands, "```"])]


def _examples(root: Path, found: list[Card], top: str) -> str:
    """A row for each name of a config file, and a column for each algorithm."""
    paths = {(path.stem, path.parts[-3]): path for path in root.glob("examples/*/configs/*.yaml")}

    def cell(path: Path | None) -> str:
        if path is None:
            return ""
        link = f"({top}{path.relative_to(root).as_posix()})"
        card = _trained_from(resolve([read_file(path)]), found)
        if card is None:
            return f"[no agent]{link}"
        steps = card.agent.steps
        how_far = f"to {_millions(steps)}" if recipes.ended_early(card.config, steps) else "to the end"
        return f"[trained {how_far}]{link}: {_link(card, top)}"

    stems = sorted({stem for stem, _ in paths})
    rows = ([f"`{stem}.yaml`", *(cell(paths.get((stem, algorithm))) for algorithm in ALGORITHMS)] for stem in stems)
    return _table(["File", *(f"`examples/{algorithm}/configs/`" for algorithm in ALGORITHMS)], rows)


def _trained_from(config: Config, found: list[Card]) -> Card | None:
    unchanged = (card for card in found if not card.history)
    return next((card for card in unchanged if not recipes.differences(config, card.config, ("seed", "actors."))), None)


def _read(path: Path) -> str | None:
    return path.read_text(encoding="utf-8") if path.is_file() else None


def _fill(text: str, marker: str, content: str) -> str:
    start, end = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    return re.sub(f"{start}.*?{end}", lambda _: f"{start}\n\n{content}\n\n{end}", text, flags=re.DOTALL)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows))


def _link(card: Card, top: str) -> str:
    return f"[`{card.name}`]({top}{catalogue.FOLDER}/{card.name}/{cards.PAGE})"


def _wrap(text: str) -> str:
    return textwrap.fill(text, 118, break_long_words=False, break_on_hyphens=False)


def _escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}"


def _spread(score: Score) -> str:
    return f"{_number(score.mean)} ± {_number(score.std)}"


def _percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:,.0%}"


def _millions(steps: int) -> str:
    return f"{steps / 1e6:.1f}M"
