# The same arm, with frames that pybullet's OpenGL window draws on a virtual X display.
# A local run needs Xvfb and Mesa: apt-get install xvfb libgl1 libgl1-mesa-dri
apiVersion: gymfleet.dev/v1alpha1
kind: RolloutJob
metadata:
  name: reach-xvfb
spec:
  env:
    type: pybullet
    id: PandaReach-v3
    imports: [panda_gym]
    kwargs: {renderer: OpenGL}
    maxEpisodeSteps: 10
  replicas: 1
  rendering:
    mode: xvfb
    observe: both
    width: 84
    height: 84
  collect:
    episodes: 4
