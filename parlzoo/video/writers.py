"""GIF and MP4 files. Frames go to the file as they come, so memory stays flat."""

import importlib.util
import io
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops

from parlzoo.errors import UserError

_UNCHANGED = 255  # the transparent entry of a GIF's palette
_HEADER_BYTES = 13 + 3 * 256  # of a GIF with a full palette


def choose_writer(out: Path) -> Callable[[Path, Iterator[Image.Image], float], None]:
    suffix = out.suffix.lower()
    if suffix not in (".gif", ".mp4") or out.is_dir():
        raise UserError(f"Can't record to {out}. Name a file that ends in .gif or .mp4.")
    if blocker := next((parent for parent in out.parents if parent.is_file()), None):
        raise UserError(f"{blocker} is a file, so {out} can't be made. Record under another name.")
    if suffix == ".mp4" and not all(importlib.util.find_spec(name) for name in ("imageio", "imageio_ffmpeg")):
        raise UserError('An MP4 needs imageio and its ffmpeg. Run `pip install "parlzoo[video]"`, or record a .gif.')
    return write_gif if suffix == ".gif" else _write_mp4


def write_gif(path: Path, frames: Iterator[Image.Image], rate: float) -> None:
    """Pillow would hold all the frames, so it saves one at a time. Each stores only the pixels that changed."""
    with path.open("wb") as file:
        before = None
        for frame, following in itertools.pairwise(itertools.chain(frames, [None])):
            assert frame is not None
            indexed = frame.quantize(_UNCHANGED, Image.Quantize.FASTOCTREE)
            indexed.putpalette(bytes(indexed.getpalette() or []).ljust(768, b"\0"))
            if before is not None:
                red, green, blue = ImageChops.difference(frame, before).split()
                changed = ImageChops.lighter(ImageChops.lighter(red, green), blue)
                indexed.paste(_UNCHANGED, mask=changed.point([255] + [0] * 255))
            milliseconds = 1500 if following is None else round(100 / rate) * 10  # time to read the score
            layout = {"include_color_table": True, "optimize": False, "interlace": False, "loop": None if before else 0}
            indexed.save(
                gif := io.BytesIO(), "GIF", duration=milliseconds, disposal=1, transparency=_UNCHANGED, **layout
            )
            file.write(gif.getvalue()[_HEADER_BYTES if before else 0 : -1])  # the last byte ends a GIF
            before = frame
        file.write(b";")


def _write_mp4(path: Path, frames: Iterator[Image.Image], rate: float) -> None:
    import imageio.v2

    with imageio.v2.get_writer(path, fps=rate, ffmpeg_log_level="error") as writer:
        for frame in frames:
            writer.append_data(np.asarray(frame))  # type: ignore[attr-defined]
