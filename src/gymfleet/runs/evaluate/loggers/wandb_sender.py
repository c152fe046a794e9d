"""The process that holds W&B's client. It logs the rows that appear in a folder: 0.json, 1.json and so on."""

import json
import os
import sys
import time
from pathlib import Path

SETTINGS, END = "settings.json", "end"
STEP = "checkpoint_step"
_PAUSE_SECONDS = 0.2
# The run is to hold our rows, and nothing about this process or its machine.
_BARE = {
    "console": "off",
    "silent": True,
    "disable_code": True,
    "disable_git": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


def send(queue: Path) -> None:
    import wandb  # here, since the evaluation's own process imports this module too

    given = json.loads((queue / SETTINGS).read_text())
    run = wandb.init(settings=wandb.Settings(resume="allow", run_job_type="evaluate", **given, **_BARE))
    # W&B's own step must rise, so it counts the rows. Charts go by the checkpoint's.
    run.define_metric(STEP)
    run.define_metric("*", step_metric=STEP)
    number = run.step
    while True:
        has_ended, file = (queue / END).exists(), queue / f"{number}.json"
        if file.exists():
            curve, step, scalars, videos = json.loads(file.read_text())
            values = scalars | {tag: wandb.Video(str(queue / it), format="mp4") for tag, it in videos.items()}
            row = {f"{curve}/{tag.removeprefix('eval/')}": value for tag, value in values.items()}
            run.log(row | {STEP: step}, step=number, commit=True)
            number += 1
        elif has_ended:
            break
        else:
            time.sleep(_PAUSE_SECONDS)
    run.finish()


if __name__ == "__main__":
    try:
        send(Path(sys.argv[1]))
    except Exception as error:
        # The last line is what the user is told, and W&B's exit handlers would print after it, or hang.
        print(" ".join(f"{type(error).__name__}: {error}".split()), flush=True)
        os._exit(1)
