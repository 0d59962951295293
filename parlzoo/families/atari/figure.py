"""Our scores beside the published ones, game by game. It uses no pyplot, whose state belongs to the user."""

import io
import textwrap
from collections import defaultdict

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from parlzoo.common.markup import Row, natural
from parlzoo.errors import listed
from parlzoo.families.atari.comparison import is_unequal, millions, published_normalized
from parlzoo.families.atari.scores import PUBLISHED_AGENTS

_WIDTH, _LINE = 6.5, 0.26  # inches
_SPREAD = 0.7  # the share of a line's height that our markers divide among them
_MAX_NAMED = 40  # agents in the legend
_OUR_MARKERS, _THEIR_MARKERS = "oPX*", "vsD"
_TICKS = (-100, -10, -1, -0.5, 0, 0.25, 0.5, 0.75, 1, 2, 5, 10, 30, 100, 1000)
_CREDIT = """\
DQN, Rainbow and IQN: Google's Dopamine baselines, the mean of 5 seeds. They were tuned for
200M frames, which flatters ours at a smaller budget. Ours: the last tenth in which training games ended."""


def to_png(games: list[Row]) -> bytes:
    png = io.BytesIO()
    draw(games).savefig(png, format="png", dpi=110, bbox_inches="tight")
    return png.getvalue()


def draw(games: list[Row]) -> Figure:
    """`games` are those of `comparison.game_rows` that have a human-normalised score."""
    by_budget: dict[tuple[str, int | None, bool], list[Row]] = defaultdict(list)
    for row in games:
        by_budget[row["env"], row["published_frames"], is_unequal(row)].append(row)
    lines = list(by_budget.values())
    figure = Figure(figsize=(_WIDTH, _LINE * (len(lines) + 1)))
    axes = figure.add_axes((0, 0, 1, 1))
    # Most scores lie between random and human, and a few are tens of times the human's.
    axes.set_xscale("symlog", linthresh=1, linscale=2)
    _draw_scores(axes, lines)
    for level in (0, 1):
        axes.axvline(level, color="grey", linewidth=0.8)
    axes.xaxis.set(major_locator=ticker.FixedLocator(_TICKS), major_formatter="{x:g}")
    axes.minorticks_off()
    axes.set(ylim=(len(lines), -1), xlabel="Human-normalised score: 0 is random, 1 is human; logarithmic beyond 1")
    axes.set_yticks(range(len(lines)), list(map(_name, lines)), fontsize=9)
    axes.grid(alpha=0.25)
    right = axes.secondary_yaxis("right")
    right.set_yticks(range(len(lines)), list(map(_minutes, lines)), fontsize=9)
    axes.annotate(_CREDIT, (0, 0), (0, -42), "axes fraction", "offset points", va="top", fontsize=9, color="dimgrey")
    handles = axes.get_legend_handles_labels()[0][: len(PUBLISHED_AGENTS) + _MAX_NAMED]
    labels = [str(handle.get_label()) for handle in handles]
    columns = 6 if sum(map(len, labels)) < 50 else 1
    key = axes.legend(handles, labels, loc="lower left", bbox_to_anchor=(0, 1), ncol=columns, frameon=False, fontsize=9)
    for text in key.get_texts():
        text.set(parse_math=False, usetex=False)  # a $ is only a $
    return figure


def _draw_scores(axes: Axes, lines: list[list[Row]]) -> None:
    for (agent, title), marker in zip(PUBLISHED_AGENTS.items(), _THEIR_MARKERS, strict=True):
        points = [(x, y) for y, rows in enumerate(lines) if (x := published_normalized(rows[0], agent)) is not None]
        if points:
            axes.plot(*zip(*points, strict=True), marker, color="dimgrey", fillstyle="none", label=title)
    ours = defaultdict(list)
    for y, rows in enumerate(lines):
        # Our agents stand one above another within a line, so that equal scores don't hide each other.
        for place, row in enumerate(sorted(rows, key=lambda row: natural(row["agent"]))):
            ours[row["agent"]].append((row["human_normalized"], y + _SPREAD * ((place + 0.5) / len(rows) - 0.5)))
    for index, agent in enumerate(sorted(ours, key=natural)):
        label = textwrap.fill(ascii(agent)[1:-1], 90, max_lines=4)  # the font may lack any other character
        marker = _OUR_MARKERS[index // 10 % len(_OUR_MARKERS)]
        axes.plot(*zip(*ours[agent], strict=True), marker, color=f"C{index % 10}", label=label)


def _name(rows: list[Row]) -> str:
    ours = listed((millions(row["frames"]) for row in rows), 2)
    theirs = f" against their {millions(rows[0]['published_frames'])}" if is_unequal(rows[0]) else ""
    return f"{rows[0]['env']}, {ours} frames{theirs}"


def _minutes(rows: list[Row]) -> str:
    """From the quickest agent's to the slowest's."""
    minutes = sorted({round(row["minutes"]) for row in rows if row["minutes"] is not None})
    return f"{' to '.join(map(str, minutes[:1] + minutes[1:][-1:]))} min" if minutes else ""
