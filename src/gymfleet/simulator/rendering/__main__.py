"""`python -m gymfleet.simulator.rendering`: draws frames as a simulator would, and says with what.

It needs only numpy, gymnasium, msgpack and the engine. Exit status: 0 real frames, 1 not.
"""

import argparse
import ctypes
import json
import sys
import time
from pathlib import Path

from gymfleet.simulator.backends.backend import ENGINE_OF_TYPE
from gymfleet.simulator.envs import Envs
from gymfleet.simulator.lookup import import_module
from gymfleet.simulator.problems import as_failure
from gymfleet.wire.lease_messages import Render
from gymfleet.wire.messages import Recipe, Tried
from gymfleet.wire.progress import PHASE, Progress

_TIMED_SECONDS = 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m gymfleet.simulator.rendering", description=__doc__)
    parser.add_argument("--mode", choices=("none", "xvfb", "egl", "gpu"), default="gpu", help="default: gpu")
    parser.add_argument(
        "--type", choices=("gymnasium", *ENGINE_OF_TYPE), default="mujoco", help="default: mujoco"
    )
    parser.add_argument("--id", default="HalfCheetah-v5", help="such as panda_gym:PandaReach-v3")
    parser.add_argument("--size", type=int, default=256, metavar="PIXELS", help="width and height")
    parser.add_argument("--fast", action="store_true", help="as quality: fast")
    parser.add_argument("--save", type=Path, metavar="PNG", help="write a frame there, with imageio")
    return parser


def main() -> int:
    """Prints the result as JSON, and returns the exit status."""
    parser = _parser()
    given = parser.parse_args()
    if given.size < 2:
        parser.error("--size must be at least 2")
    recipe = Recipe(
        given.type,
        given.id,
        rendering_mode=given.mode,
        observe="pixels",
        width=given.size,
        height=given.size,
        fast=given.fast,
    )
    progress = Progress.unwatched()
    envs = Envs(progress)
    try:
        tried = envs.build(recipe)
        assert isinstance(tried, Tried)
        started = time.monotonic()
        frames = 0
        while (seconds := time.monotonic() - started) < _TIMED_SECONDS:
            [[frame]] = envs.render(Render([0]))
            frames += 1
        if given.save:
            import_module("imageio.v3").imwrite(given.save, frame)
        rate = round(frames / seconds, 1)
        warnings = list((tried.warnings | envs.warnings()).values())
        result = {
            "ok": True,
            "renderer": tried.built.renderer,
            "frames_per_second": rate,
            "warnings": warnings,
        }
    except Exception as error:
        failure = as_failure(error, progress.header[PHASE])
        print(failure.details, end="", file=sys.stderr)
        result = {"ok": False, "error": ": ".join(filter(None, (failure.field, failure.message)))}
    finally:
        envs.close()
    ctypes.CDLL(None).fflush(None)  # so that the result is the last line
    print(json.dumps(result))
    return 0 if result["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
