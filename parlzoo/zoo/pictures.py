"""A card's learning curve and its GIF, both small enough to keep in git."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from parlzoo.policy import load
from parlzoo.training.stats import RECENT_EPISODES
from parlzoo.video import recorder
from parlzoo.zoo.cards import CURVE_CSV, CURVE_PNG, GIF

SCORE_TAG = "episode/return_mean"
GIF_STEPS = 300  # twenty seconds
MAX_GIF_BYTES = 300_000
_POINTS = 200


def write_curves(folder: Path, title: str, lines_by_core: dict[str, list[dict[str, float]]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.4, 3.4), dpi=100, layout="constrained")
    axes = figure.subplots()
    rows = ["core,step,minutes,score"]
    for core, lines in lines_by_core.items():
        points = _thin([line for line in lines if SCORE_TAG in line])
        rows += [f"{core},{p['step']},{p['time'] / 60:.2f},{p[SCORE_TAG]:.2f}" for p in points]
        label = "No core" if core == "none" else core.upper()
        axes.plot([p["step"] / 1e6 for p in points], [p[SCORE_TAG] for p in points], label=label)
    axes.set(title=title, xlabel="Steps (millions)", ylabel=f"Mean of the last {RECENT_EPISODES} training games")
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    if len(lines_by_core) > 1:
        axes.legend(frameon=False)
    figure.savefig(drawn := io.BytesIO(), format="png")
    Image.open(drawn).convert("RGB").quantize(64, Image.Quantize.MAXCOVERAGE).save(folder / CURVE_PNG, optimize=True)
    (folder / CURVE_CSV).write_bytes("\n".join([*rows, ""]).encode())


def write_gif(folder: Path) -> None:
    """The opening of the game that `parlzoo play` records, without its panels, which take far more bytes."""
    pictures = recorder.pictures(load(folder), GIF_STEPS)
    frames = [picture.resize((2 * picture.width, 2 * picture.height), Image.Resampling.NEAREST) for picture in pictures]
    while True:
        frames[0].save(folder / GIF, save_all=True, append_images=frames[1:], duration=70, loop=0, optimize=True)
        if (folder / GIF).stat().st_size <= MAX_GIF_BYTES or len(frames) == 1:
            return
        frames = frames[: len(frames) * 3 // 4]  # a busy game gets a shorter clip


def _thin(lines: list[dict[str, float]]) -> list[dict[str, float]]:
    """Evenly spaced, with the first and the last."""
    return [lines[index] for index in np.linspace(0, len(lines) - 1, min(len(lines), _POINTS)).round().astype(int)]
