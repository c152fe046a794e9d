# Breakout with the standard preprocessing: observations are four grey frames of 84 x 84.
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: breakout
spec:
  env:
    type: atari
    id: ALE/Breakout-v5
    kwargs: {frameskip: 1}
    wrappers:
      - factory: gymnasium.wrappers:AtariPreprocessing
      - factory: gymnasium.wrappers:FrameStackObservation
        kwargs: {stack_size: 4}
  simulatorsPerReplica: 2
  envsPerSimulator: 2
