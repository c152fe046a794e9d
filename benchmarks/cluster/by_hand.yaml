# What a RolloutJob replaces: a Ray head, and a Deployment of workers with a display. $IMAGE and $TOKEN are filled in.
apiVersion: v1
kind: Service
metadata: {name: head}
spec:
  selector: {app: head}
  ports: [{name: gcs, port: 6379}, {name: client, port: 10001}]
---
apiVersion: v1
kind: Pod
metadata: {name: head, labels: {app: head}}
spec:
  terminationGracePeriodSeconds: 0
  enableServiceLinks: false
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: head
      image: $IMAGE
      args:
        - sh
        - -c
        # The empty file keeps a head from asking cloud metadata addresses.
        - >-
          echo {} > /tmp/ray_bootstrap_config.yaml &&
          exec ray start --head --block --num-cpus=0 --resources='{"TPU": 0}' --include-dashboard=false --object-store-memory=100000000
      env:
        - {name: HOME, value: /tmp}
        - {name: RAY_AUTH_MODE, value: token}
        - {name: RAY_AUTH_TOKEN, value: "$TOKEN"}
        - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
        - {name: RAY_USAGE_STATS_REPORT_URL, value: "disabled:"}
        - {name: GRPC_ENABLE_FORK_SUPPORT, value: "0"}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: shm, mountPath: /dev/shm}]
  volumes: [{name: shm, emptyDir: {medium: Memory}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: workers}
spec:
  selector: {matchLabels: {app: worker}}
  template:
    metadata: {labels: {app: worker}}
    spec:
      terminationGracePeriodSeconds: 0
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: $IMAGE
          args: [ray, start, --block, "--address=head:6379", --num-cpus=1, '--resources={"TPU": 0}', --object-store-memory=100000000]
          env:
            - {name: HOME, value: /tmp}
            - {name: DISPLAY, value: ":99"}
            - {name: RAY_AUTH_MODE, value: token}
            - {name: RAY_AUTH_TOKEN, value: "$TOKEN"}
            - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: shm, mountPath: /dev/shm}, {name: x11, mountPath: /tmp/.X11-unix}]
        - name: display
          image: $IMAGE
          args: [Xvfb, ":99", -screen, "0", 1280x1024x24, -noreset]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: x11, mountPath: /tmp/.X11-unix}]
      volumes: [{name: shm, emptyDir: {medium: Memory}}, {name: x11, emptyDir: {}}]
