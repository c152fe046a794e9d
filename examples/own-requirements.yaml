# An env for the old gym API that pins numpy 1.23. Its pins reach the simulators alone.
apiVersion: v1
kind: ConfigMap
metadata:
  name: lander
data:
  lander.py: |
    import gym
    import numpy as np


    class Lander(gym.Env):
        observation_space = gym.spaces.Box(-100, 100, (2,))
        action_space = gym.spaces.Discrete(2)

        def reset(self):
            self.height, self.speed = np.float(10), np.random.uniform(-1, 0)  # numpy 1.24 dropped np.float
            return np.float32([self.height, self.speed])

        def step(self, thrust):
            self.speed += 0.3 * thrust - 0.2
            self.height += self.speed
            landed = self.height <= 0
            return np.float32([self.height, self.speed]), self.speed * landed, landed, {"numpy": np.__version__}
---
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: lander
spec:
  source: {configMap: lander}
  env:
    factory: lander:Lander
    requirements: [numpy==1.23.5, gym==0.23.1]
    maxEpisodeSteps: 50
  collect: {episodes: 20}
