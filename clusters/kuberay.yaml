# A training run on Kubernetes, for KubeRay 1.6 or later. Sandbox and GPU pods exist only while the run needs them.
# Fill in the image and the entry point, and make the claim `clawtree`, which holds the tasks. See docs/cluster.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: clawtree
spec:
  entrypoint: clawtree train qwen3-8b-claude-code tasks=/data/tasks run.dir=/data/runs/first ray.address=auto
  # In this mode, a head pod that is lost counts as a failure at once.
  submissionMode: SidecarMode
  # After a failure or an eviction, a new cluster runs the same command, which resumes from the claim.
  backoffLimit: 10
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 3600  # The head stays so long, with the log.

  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}

    # Sandboxes run on the pods that offer CPUs.
    headGroupSpec:
      rayStartParams: {num-cpus: "0", num-gpus: "0", object-store-memory: "16000000000", disable-usage-stats: "true"}
      template:
        spec:
          # The time that a run has to finish its step and save it.
          terminationGracePeriodSeconds: &grace 1800
          containers:
            - name: ray
              image: &image registry.example.com/clawtree:0.1.0
              # KubeRay runs this before `ray start`. Without the file, Ray asks the cloud's metadata addresses.
              args: ["echo 'provider: {type: local}' > ~/ray_bootstrap_config.yaml"]
              env:
                - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "1800"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: ""}  # Or Ray reports that its reports are off.
              # The head installs the harness too, and bubblewrap confines npm's install scripts.
              securityContext: {privileged: true}
              resources:
                limits: {cpu: "8", memory: 64Gi}
              lifecycle:
                preStop:
                  exec: {command: [python, -P, -m, clawtree.cli.pre_stop, head]}
              volumeMounts:
                - {name: data, mountPath: /data}
                - &shm {name: shm, mountPath: /dev/shm}
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: clawtree}}
            - {name: shm, emptyDir: {medium: Memory, sizeLimit: 20Gi}}

    workerGroupSpecs:
      - groupName: sandboxes
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        # Ray's `memory` is what rollouts may take. A privileged pod sees its node's GPUs, which are not its own.
        rayStartParams: {num-gpus: "0", memory: "112000000000", object-store-memory: "4000000000"}
        template:
          spec:
            automountServiceAccountToken: false
            containers:
              - name: ray
                image: *image
                # Bubblewrap makes namespaces and mounts /proc, and each sandbox gets a cgroup. The agent itself
                # has no privileges.
                securityContext: {privileged: true}
                resources:
                  limits: {cpu: "30", memory: 112Gi, ephemeral-storage: 200Gi}
                # A pod's own root is an overlay, on which each sandbox would have to copy its image.
                volumeMounts:
                  - *shm
                  - {name: scratch, mountPath: /tmp, subPath: sandboxes}
                  - {name: scratch, mountPath: /root/.cache/clawtree/images, subPath: images}
            volumes:
              - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
              - {name: scratch, emptyDir: {}}

      - groupName: gpus
        replicas: 0
        minReplicas: 0
        maxReplicas: 3
        rayStartParams: {num-cpus: "0", object-store-memory: "32000000000"}
        template:
          spec:
            automountServiceAccountToken: false
            terminationGracePeriodSeconds: *grace
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray
                image: *image
                securityContext:
                  capabilities: {add: [IPC_LOCK]}  # NCCL pins memory for RDMA.
                resources:
                  # The disk holds the model, and a checkpoint on its way to the head.
                  limits: {nvidia.com/gpu: 8, cpu: "64", memory: 768Gi, ephemeral-storage: 600Gi}
                lifecycle:
                  preStop:
                    exec: {command: [python, -P, -m, clawtree.cli.pre_stop, worker]}
                volumeMounts: [*shm]
            volumes:
              # Ray's object store, NCCL and vLLM all use it.
              - {name: shm, emptyDir: {medium: Memory, sizeLimit: 96Gi}}
