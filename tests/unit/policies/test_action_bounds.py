import numpy as np
import pytest
from gymnasium import spaces

from gymfleet.episodes.recording import Recording
from gymfleet.policies.action_bounds import ActionBounds

ARM = spaces.Box(-0.1, 0.1, (2,), np.float32)


@pytest.mark.parametrize(
    ("space", "inside", "outside", "words"),
    [
        (ARM, np.float64([0.1 + 2e-9, -0.1]), np.float32([0, 3]), "action[1] was 3.0, beyond -0.1 to 0.1"),
        (
            spaces.Dict(parts=spaces.Tuple([spaces.Discrete(2), ARM])),
            {"parts": (1, np.zeros(2))},
            {"parts": (1, np.array([-2, 0]))},
            "action['parts'][1][0] was -2.0",
        ),
    ],
)
def test_an_action_outside_its_space_is_named_also_after_steps_were_dropped(space, inside, outside, words):
    bounds, episode = ActionBounds(), Recording(0, 0, 0, actions=[inside] * 3, rewards=[0] * 3)
    bounds.check([episode], {None: (space, space)})
    assert not bounds.warnings
    episode.drop_steps()
    episode.actions += [outside, inside]
    bounds.check([episode], {None: (space, space)})
    [warning] = bounds.warnings.values()
    assert words in warning
