# Scores the checkpoints of train.py. Start the two in either order, or at once.
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: ppo-checkpoints
spec:
  env: {id: CartPole-v1}
  envsPerSimulator: 8
  evaluate:
    episodes: 50
    watchSeconds: 60   # leave it out to score only what is there
    policies:
      - {name: ppo, checkpoints: "runs/ppo/model_*_steps.zip"}
