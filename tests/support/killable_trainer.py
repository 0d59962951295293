"""Resumes the run in ./runs, and notes each step that it reaches. `PLACE N` kills it the Nth time that it is there."""

import os
import shutil
import signal
import sys
from pathlib import Path

import parlzoo
from parlzoo.runs import metrics


class Witness(parlzoo.Callback):
    def on_start(self, trainer):
        Path("started").write_text(str(trainer.step))

    def on_update(self, trainer, _):
        with Path("reached").open("a") as file:
            file.write(f"{trainer.step}\n")


def arm(place, count):
    def visit(here, cut_short=None):
        nonlocal count
        count -= here == place
        if here == place and not count:
            if cut_short:
                os.truncate(cut_short, cut_short.stat().st_size - 9)
            os.kill(os.getpid(), signal.SIGKILL)

    def fsync(descriptor, real=os.fsync):
        path = Path(f"/proc/self/fd/{descriptor}").resolve()
        if path.is_file():
            visit("checkpoint" if "checkpoints" in path.parts else "rewrite", path)
        real(descriptor)

    def append(path, data, real=metrics._append):
        real(path, data)
        visit("append", path)

    def rmtree(path, real=shutil.rmtree, **options):
        if "dropped" in path.name:
            visit("prune")
        real(path, **options)

    os.fsync, metrics._append, shutil.rmtree = fsync, append, rmtree


if __name__ == "__main__":
    arm(sys.argv[1], int(sys.argv[2]))
    parlzoo.train(resume=True, run_id="run", steps=1e9, set={"actors.count": 1}, callbacks=[Witness()], progress=False)
