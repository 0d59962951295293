"""Learning curves as PNG images. It uses no pyplot, whose state and backend belong to the user."""

import functools
import io
import re
import textwrap
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps, font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from parlzoo.common import sources, statistics
from parlzoo.common.markup import natural
from parlzoo.reports.groups import Cell, Group, bucket
from parlzoo.training.stats import RECENT_EPISODES

_POINTS = 300
_MAX_NAMED = 40  # agents in a legend
_WIDTH, _PLOT, _ABOVE, _BELOW, _LINE = 7.5, 3.2, 0.4, 0.6, 0.19  # inches
_COLOURS = [colormaps["tab10"](index) for index in range(10)]
_DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)))
_CHINESE_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",  # matplotlib may see only the first face in Noto's collection
    "Source Han Sans SC",
    "Microsoft YaHei",
    "SimHei",
    "PingFang SC",
    "Hiragino Sans GB",
    "Arial Unicode MS",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
)


class Band(NamedTuple):
    steps: np.ndarray
    mean: np.ndarray
    margin: np.ndarray | None


def band(curves: list[np.ndarray]) -> Band | None:
    """The mean and its interval, over only those steps that every one of the curves spans."""
    if not curves or not all(curve.size for curve in curves):
        return None
    start, end = max(curve[0, 0] for curve in curves), min(curve[0, -1] for curve in curves)
    if start > end:
        return None
    steps = np.linspace(start, end, _POINTS if start < end else 1)
    values = np.array([np.interp(steps, *curve) for curve in curves])
    return Band(steps, values.mean(axis=0), statistics.margin(values) if len(curves) > 1 else None)


def draw_all(groups: list[Group]) -> list[tuple[str, str, bytes]]:
    """The title, the file name and the PNG of each environment, or of each experiment that has many."""
    placed = [(index, cell) for index, group in enumerate(groups) for cell in group.cells]
    pages = bucket(placed, lambda p: p[1].entries[0].family.experiment(p[1].env))
    images, taken = [], set[str]()
    for page in sorted(pages, key=natural):
        if not any(entry.curve.size for _, cell in pages[page] for entry in cell.entries):
            continue
        envs = {cell.env for _, cell in pages[page]}
        title = min(envs) if len(envs) == 1 else page
        short = re.split(r"[\\/]", title)[-1] if sources.is_file(title) else title
        stem = name = "curve-" + re.sub(r"\W+", "-", short).strip("-")[:50]
        while name.casefold() in taken:  # some file systems ignore case
            name = f"{stem}-{len(taken)}" if name == stem else f"{name}-"
        taken.add(name.casefold())
        png = io.BytesIO()
        draw(short, [group.label for group in groups], pages[page]).savefig(png, format="png", dpi=110)
        images.append((title, f"{name}.png", png.getvalue()))
    return images


def draw(title: str, labels: list[str], cells: list[tuple[int, Cell]]) -> Figure:
    """Each cell comes with its agent's place in `labels`, which keeps an agent's colour the same in every image."""
    envs = len({cell.env for _, cell in cells})
    legend = []
    for index, own in list(bucket(cells, lambda pair: pair[0]).items())[:_MAX_NAMED]:
        count = sum(len(cell.counted) for _, cell in own)
        label = f"{labels[index]} ({count} {'seed' if envs == 1 else 'run'}{'' if count == 1 else 's'})"
        legend.append((Line2D([], [], **_style(index)), textwrap.fill(_drawable(label), 90, max_lines=4)))
    if any(entry.status == "unfinished" and entry.curve.size for _, cell in cells for entry in cell.entries):
        legend.append((Line2D([], [], color="grey", linestyle=":"), "unfinished, and in no mean"))
    below = _BELOW + _LINE * sum(text.count("\n") + 1 for _, text in legend) + 0.15
    height = _ABOVE + _PLOT + below
    figure = Figure(figsize=(_WIDTH, height))
    axes = figure.add_axes((0.11, below / height, 0.86, _PLOT / height))
    bands = [(index, _draw_lines(axes, index, cell, alone=envs == 1)) for index, cell in cells]
    axes.set_ylim(axes.get_ylim())  # set by the scores, as the interval of two seeds can dwarf them
    for index, shown in bands:
        if shown and shown.margin is not None and envs == 1:
            low, high, colour = shown.mean - shown.margin, shown.mean + shown.margin, _style(index)["color"]
            axes.fill_between(shown.steps, low, high, color=colour, alpha=0.16, linewidth=0 if low.size > 1 else 8)
    what = "mean, 95% interval and each seed" if envs == 1 else f"a line for each of {envs} ids"
    name = textwrap.shorten(_drawable(title), 400)
    heading = axes.set_title(f"{name if len(name) <= 44 else name[:43] + '…'}: {what}", loc="left", y=1, fontsize=11)
    axes.set(xlabel="Agent steps", ylabel=f"Score, last {RECENT_EPISODES} training episodes", xlim=(0, None))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    corner = (0.1, (below - _BELOW) / height)
    key = figure.legend(*zip(*legend, strict=True), loc="upper left", bbox_to_anchor=corner, frameon=False, fontsize=9)
    for text in (heading, *key.get_texts()):
        text.set(parse_math=False, usetex=False, fontfamily=_fonts()[0])  # a $ is only a $
    return figure


def _style(index: int) -> dict:
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)]}


def _draw_lines(axes: Axes, index: int, cell: Cell, alone: bool) -> Band | None:
    style = _style(index)
    for entry in cell.entries:
        dot = "." if entry.curve.shape[1] == 1 else ""
        if entry.status == "unfinished":
            axes.plot(*entry.curve, color=style["color"], linestyle=":", linewidth=1, marker=dot)
        elif entry.counted and alone and len(cell.counted) > 1:
            axes.plot(*entry.curve, color=style["color"], linewidth=0.6, alpha=0.4, marker=dot)
    shown = band([entry.curve for entry in cell.counted])
    if shown:
        dot = "o" if shown.steps.size == 1 else ""
        axes.plot(shown.steps, shown.mean, **style, linewidth=2 if alone else 0.8, marker=dot, zorder=3)
    return shown


@functools.cache
def _fonts() -> tuple[list[str], set[int]]:
    """matplotlib's own font, then one for Chinese if the machine has any; and the characters that they cover."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    families = ["DejaVu Sans", *[name for name in _CHINESE_FONTS if name in installed][:1]]
    files = [font_manager.findfont(font_manager.FontProperties(family=[family])) for family in families]
    return families, {code for file in files for code in font_manager.get_font(file).get_charmap()}


def _drawable(text: str) -> str:
    """A character that no font has is written as its code: empty boxes would make two names look alike."""
    return "".join(c if c.isprintable() and ord(c) in _fonts()[1] else ascii(c)[1:-1] for c in text)
