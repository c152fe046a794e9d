# Your own env, with no image to build: this one file runs locally and on a cluster.
# The env has a bug that strikes a few episodes. They are flagged, and `gymfleet replay` repeats one.
apiVersion: v1
kind: ConfigMap
metadata:
  name: slide-code
data:
  slide.py: |
    import gymnasium
    import numpy as np


    class Slide(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
        action_space = gymnasium.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.position = self.np_random.normal(size=1).astype(np.float32)
            return self.position.copy(), {}

        def step(self, action):
            self.position += 0.1 * action
            reward = np.sqrt(2.2 - abs(self.position[0]))  # NaN far from the middle
            return self.position.copy(), reward, False, False, {}
---
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: slide
spec:
  source:
    configMap: slide-code
  env:
    factory: slide:Slide
    maxEpisodeSteps: 20
  health:
    maxFailedEpisodes: 10%
  collect:
    episodes: 50
