"""Draws a frame of `parlzoo play`: the episode, and beside it the policy, the value and the memory."""

from collections import deque

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete
from PIL import Image, ImageDraw, ImageFont

from parlzoo.common import Decision, Tree, actions, nesting, observations, tree

Area = tuple[int, int, int, int]  # left, top, width, height

SIZE = (768, 448)  # video codecs want multiples of 16
PICTURE: Area = (14, 14, 420, 420)
POLICY: Area = (452, 60, 300, 162)
VALUE: Area = (452, 250, 300, 56)
MEMORY: Area = (452, 334, 300, 100)
_PAPER, _WELL, _INK, _DIM = (20, 22, 28), (36, 40, 50), (232, 234, 238), (140, 146, 160)
_WARM, _COOL = (255, 170, 60), (80, 160, 255)
_MAX_BARS = 18  # all of Atari's actions
_MAX_UNITS = 50  # rows of the memory, at two pixels each
_HISTORY = 100  # steps, at three pixels each


class Dashboard:
    """Draws the steps of one episode in turn, and remembers the last few for its charts."""

    def __init__(self, action_space: Space, meanings: list[str] | None) -> None:
        self._action_space, self._labels = (
            action_space,
            [*(meanings or ()), *_numbered(action_space)[len(meanings or ()) :]],
        )
        self._values: deque[float] = deque(maxlen=_HISTORY)
        self._memories: deque[np.ndarray] = deque(maxlen=_HISTORY)
        self._font, self._small = ImageFont.load_default(14), ImageFont.load_default(10)

    def draw(self, picture: Image.Image, decision: Decision, state: Tree) -> Image.Image:
        """`decision` and `state` are those of one slot, without the batch axis."""
        frame = Image.new("RGB", SIZE, _PAPER)
        _paste_fitted(frame, picture, PICTURE)
        pen = ImageDraw.Draw(frame)
        self._draw_policy(pen, decision)
        self._draw_value(pen, float(decision.value))
        self._draw_memory(frame, pen, state)
        return frame

    def caption(self, frame: Image.Image, text: str) -> Image.Image:
        captioned = frame.copy()
        ImageDraw.Draw(captioned).text((POLICY[0], 14), text, _INK, self._font)
        return captioned

    def _title(self, pen: ImageDraw.ImageDraw, area: Area, text: str) -> None:
        pen.text((area[0], area[1] - 20), text, _DIM, self._font)

    def _draw_policy(self, pen: ImageDraw.ImageDraw, decision: Decision) -> None:
        choices = _choice_bars(self._action_space, decision)
        bars = choices + _gaussian_bars(self._action_space, decision)
        # Of too many choices, those taken and then the likeliest; of too many dimensions, the first.
        order = sorted(range(len(bars)), key=lambda i: (not bars[i][2], -bars[i][1] if i < len(choices) else i))
        shown = sorted(order[:_MAX_BARS])
        self._title(pen, POLICY, "Policy" + (f", {len(shown)} of {len(bars)}" if len(shown) < len(bars) else ""))
        left, top, width, height = POLICY
        pitch = min(height // len(shown), 24)
        font, start, span = self._font if pitch >= 16 else self._small, left + 112, width - 196
        for row, index in enumerate(shown):
            (low, high, taken, number), y = bars[index], top + row * pitch
            pen.text((left, y + pitch // 2), self._labels[index][:13], _INK if taken else _DIM, font, anchor="lm")
            pen.rectangle((start, y + 1, start + span, y + pitch - 2), _WELL)
            if high > 0 or index >= len(choices):
                pen.rectangle(
                    (start + low * span, y + 1, start + high * span, y + pitch - 2), _WARM if taken else _COOL
                )
            pen.text((left + width, y + pitch // 2), number, _INK if taken else _DIM, font, anchor="rm")

    def _draw_value(self, pen: ImageDraw.ImageDraw, value: float) -> None:
        self._title(pen, VALUE, f"Value {value:.3g}")
        self._values.append(value if np.isfinite(value) else 0.0)
        left, top, width, height = VALUE
        pen.rectangle((left, top, left + width - 1, top + height - 1), _WELL)
        low, high = min(*self._values, 0), max(*self._values, 0)
        zero, *ys = (top + height - 4 - (height - 8) * (v - low) / (high - low or 1) for v in (0, *self._values))
        pen.line((left, zero, left + width - 1, zero), _DIM)
        points = [(left + index * width // _HISTORY + 1, y) for index, y in enumerate(ys)]
        pen.line([points[0], *points], _WARM, 2)

    def _draw_memory(self, frame: Image.Image, pen: ImageDraw.ImageDraw, state: Tree) -> None:
        units = np.concatenate([np.zeros(0), *map(np.ravel, tree.leaves(state))])
        if not units.size:
            self._title(pen, MEMORY, "No memory")
            return
        count = min(units.size, _MAX_UNITS)
        self._title(pen, MEMORY, f"Memory over time, {count} of {units.size} units")
        self._memories.append(np.tanh(np.nan_to_num(units[np.linspace(0, units.size - 1, count).astype(int)])))
        history = np.zeros((count, _HISTORY))
        history[:, : len(self._memories)] = np.transpose(self._memories)
        frame.paste(_heat(history).resize(MEMORY[2:], Image.Resampling.NEAREST), MEMORY[:2])


def draw_observation(observation: Tree, space: Space) -> Image.Image:
    """A picture of what the agent sees, for an environment that has none of its own."""
    entries = [(nesting.dotted(p) or "observation", s, nesting.at(observation, p)) for p, s in nesting.leaves(space)]
    picture, band = Image.new("RGB", PICTURE[2:], _PAPER), PICTURE[3] // min(len(entries), 8)
    for row, (name, entry_space, array) in enumerate(entries[:8]):
        ImageDraw.Draw(picture).text((0, row * band), str(name), _DIM, ImageFont.load_default(14))
        _paste_fitted(picture, _draw_entry(array, entry_space), (0, row * band + 20, PICTURE[2], band - 24))
    return picture


def _draw_entry(array: np.ndarray, space: Space) -> Image.Image:
    if (layout := observations.layout(space)) and observations.picture_kind(space) == "image":
        array = array[-1] if array.ndim == 4 else array  # the newest of a stack
        array = observations.channels_first(array) if layout.channels_last or array.ndim == 2 else array
        pixels = array if array.dtype == np.uint8 else (array - array.min()) / (np.ptp(array) or 1) * 255
        # Three channels are taken for colours, and any other number for a stack whose last frame is the newest.
        return Image.fromarray((pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels[-1]).astype(np.uint8))
    if isinstance(space, Discrete):
        array = np.arange(space.n) == array - space.start
    values = array / 255 if array.dtype == np.uint8 else np.tanh(array.astype(float))
    if values.size > 16:
        columns = values.shape[-1] if values.ndim > 1 else int(np.ceil(values.size**0.5))
        return _heat(np.pad(values.ravel(), (0, -values.size % columns)).reshape(-1, columns))
    # A few numbers are written out, four to a row.
    columns, rows = min(values.size, 4), -(-values.size // 4)
    cells = _heat(np.pad(values.ravel(), (0, rows * columns - values.size)).reshape(rows, columns) * 0.7)
    cells = cells.resize((100 * columns, 100 * rows), Image.Resampling.NEAREST)
    pen, font = ImageDraw.Draw(cells), ImageFont.load_default(20)
    for index, number in enumerate(array.ravel()):
        x, y = index % 4 * 100, index // 4 * 100
        pen.rectangle((x, y, x + 99, y + 99), outline=_PAPER, width=2)
        pen.text((x + 50, y + 50), f"{float(number):.3g}", _INK, font, anchor="mm")
    return cells


def _choice_bars(space: Space, decision: Decision) -> list[tuple[float, float, bool, str]]:
    """For each logit: where its bar starts and ends, from 0 to 1; whether it was taken; and its number."""
    bars = []
    parts = np.split(decision.policy, np.cumsum(actions.branches(space), dtype=int))[:-1]
    for logits, taken in zip(parts, np.ravel(decision.action), strict=False):
        weights = np.exp(logits - logits.max())
        bars += [(0.0, p, index == taken, f"{p:.0%}") for index, p in enumerate(weights / weights.sum())]
    return bars


def _gaussian_bars(space: Space, decision: Decision) -> list[tuple[float, float, bool, str]]:
    """For each dimension, its mean give or take one deviation, between the space's bounds."""
    mean, log_std = np.split(decision.policy[sum(actions.branches(space)) :].astype(float), 2)
    std = np.exp(log_std)
    low, high = actions.bounds(space)
    bounded = (high - low > 0) & (high - low < 1e6)
    low, high = np.where(bounded, low, -3), np.where(bounded, high, 3)
    starts, ends = (np.clip((mean + side * std - low) / (high - low), 0, 1) for side in (-1, 1))
    return [(a, b, True, f"{m:.2f} ±{s:.2f}") for a, b, m, s in zip(starts, ends, mean, std, strict=True)]


def _numbered(space: Space) -> list[str]:
    """A label for each logit, and then for each amount."""
    logits, amounts = [], []
    for path, part in nesting.leaves(space):
        name, sizes = nesting.dotted(path), actions.branches(part)
        amounts += [f"{name or 'action'}[{index}]" for index in range(actions.amounts(part))]
        for number, (size, start) in enumerate(np.broadcast(sizes, np.ravel(getattr(part, "start", 0)))):
            label = name or "action" if isinstance(part, Discrete) else f"{name or 'part'} {number}:"
            logits += [f"{label} {start + index}" for index in range(size)]
    return logits + amounts


def _heat(values: np.ndarray) -> Image.Image:
    """One pixel for each value from -1 (cool) to 1 (warm), in few enough shades to leave a GIF's palette room."""
    strength = np.round(np.abs(values) * 12)[..., None] / 12
    colours = np.where(values[..., None] > 0, _WARM, _COOL)
    return Image.fromarray((colours * strength + np.array(_WELL) * (1 - strength)).astype(np.uint8))


def _paste_fitted(frame: Image.Image, picture: Image.Image, area: Area) -> None:
    """Centred and in proportion. Enlarging is by a whole factor, which keeps pixels crisp."""
    left, top, width, height = area
    scale = min(width / picture.width, height / picture.height)
    scale, method = (int(scale), Image.Resampling.NEAREST) if scale >= 1 else (scale, Image.Resampling.BOX)
    picture = picture.resize((max(int(picture.width * scale), 1), max(int(picture.height * scale), 1)), method)
    frame.paste(picture, (left + (width - picture.width) // 2, top + (height - picture.height) // 2))
