# Three chasers and a runner of mpe2, each side with its own policy. It needs `pip install mpe2`.
# The two sides differ in their observations, so each gets a Minari dataset of its own.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tag-policies
data:
  tag.py: |
    import numpy as np

    # Where the actions 1 to 4 push an agent.
    PUSHES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])


    def chase(observations):
        to_runner = observations[:, 12:14]
        return 1 + (to_runner @ PUSHES.T).argmax(axis=1)


    def flee(observations):
        position, to_chasers = observations[:, 2:4], observations[:, 8:14].reshape(-1, 3, 2)
        away = -(to_chasers / (0.01 + (to_chasers**2).sum(axis=2, keepdims=True))).sum(axis=1)
        return 1 + ((away - 8 * position**3) @ PUSHES.T).argmax(axis=1)
---
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: tag
spec:
  source: {configMap: tag-policies}
  env: {type: pettingzoo, factory: "mpe2.simple_tag_v4:parallel_env"}
  collect:
    episodes: 100
    agents:
      "adversary_*": {policy: "tag:chase"}
      "agent_*": {policy: "tag:flee"}
