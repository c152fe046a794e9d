import numpy as np
import pytest

from gymfleet.episodes.video import Video
from gymfleet.leasing.tasks import video_rate
from gymfleet.simulator.rendering.camera import scaled
from gymfleet.simulator.rendering.devices import Device, in_cuda_order
from gymfleet.wire.messages import Built
from tests.support.frames import decoded


def test_scaling_down_averages_and_scaling_up_repeats():
    frame = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    means = frame.reshape(2, 3, 4, 2, 3).mean(axis=(1, 3))
    np.testing.assert_array_equal(scaled(frame, 2, 4), np.floor(means + 0.5))
    np.testing.assert_array_equal(scaled(frame, 12, None), frame.repeat(2, axis=0))
    np.testing.assert_array_equal(scaled(np.full((7, 5), 255, np.uint8), 3, 11), np.full((3, 11), 255))


@pytest.mark.parametrize("shape", [(9, 7), (9, 7, 1), (9, 7, 3), (9, 7, 4)])
@pytest.mark.parametrize(
    ("steps", "fps", "rate"),
    [(20, 30, 20), (0.1, 4, 4), (None, 12.5, 12.5), (None, None, 30), (None, np.nan, 30), (None, 1e6, 30)],
)
def test_any_image_and_any_declared_rate_give_a_video(shape, steps, fps, rate):
    built = Built(
        observation_space=[],
        action_space=[],
        versions={},
        metadata={"render_fps": fps},
        steps_per_second=steps,
    )
    video = Video(video_rate(built))
    for level in (40, 200):
        video.add(np.full(shape, level, np.uint8))
    frames, got = decoded(video.finish())
    assert got == rate
    assert [frame.mean() for frame in frames] == pytest.approx([40, 200], abs=4)


def test_gpus_are_taken_as_cuda_numbers_them_and_software_never():
    def nvidia(index, cuda):
        return Device("NVIDIA Corporation", "NVIDIA L4/PCIe/SSE2", index, cuda)

    mesa = Device("Mesa/X.org", "llvmpipe (LLVM 15.0.6, 256 bits)", 0, None)
    assert [d.index for d in in_cuda_order([mesa, nvidia(1, 1), nvidia(2, None), nvidia(3, 0)])] == [3, 1]
    assert [d.index for d in in_cuda_order([mesa, nvidia(1, None), nvidia(2, None)])] == [1, 2]
    assert in_cuda_order([mesa]) == []
