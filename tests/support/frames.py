import io
import os
from pathlib import Path

import av
import numpy as np
from PIL import Image


def colours(frame):
    return len(np.unique(frame.reshape(-1, frame.shape[-1]), axis=0))


def keep_for_a_look(name, frames):
    if folder := os.environ.get("GYMFLEET_TEST_FRAMES"):
        Image.fromarray(np.hstack(frames)).save(Path(folder, f"{name}.png"))


def decoded(video):
    """Its frames, and their rate."""
    with av.open(io.BytesIO(video)) as container:
        [stream] = container.streams
        assert (stream.codec_context.name, stream.pix_fmt) == ("h264", "yuv420p")
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(stream)], stream.average_rate
