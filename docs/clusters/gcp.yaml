# cluster.yaml for Google Cloud. Fill in the project, and run `ray up` from the checkout's top folder.
cluster_name: clawtree
auth_mode: token
max_workers: 13
idle_timeout_minutes: 10

provider:
  type: gcp
  project_id: YOUR-PROJECT
  region: us-central1
  availability_zone: us-central1-a
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      machineType: n2-standard-16
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams: {diskSizeGb: 2000, sourceImage: &plain projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64}
  sandboxes:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 32}
    node_config:
      machineType: n2-standard-32
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams: {diskSizeGb: 300, sourceImage: *plain}
  gpus:
    min_workers: 0
    max_workers: 3
    resources: {CPU: 0, GPU: 8}
    node_config:
      machineType: a2-ultragpu-8g
      scheduling: {onHostMaintenance: TERMINATE}
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams: {diskSizeGb: 1000, sourceImage: projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580}
  emulators:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 0, kvm: 1}
    node_config:
      machineType: n2-standard-96
      advancedMachineFeatures: {enableNestedVirtualization: true}
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams: {diskSizeGb: 1000, sourceImage: *plain}

file_mounts:
  ~/clawtree: .
rsync_exclude: [.git, .venv, runs]

setup_commands:
  - bash ~/clawtree/docs/clusters/setup.sh
head_setup_commands:
  - pip install --quiet google-api-python-client cryptography gcsfs

head_start_ray_commands:
  - ray stop
  # `ray job stop` then leaves a run the time to save.
  - >-
    ulimit -n 65536; RAY_JOB_STOP_WAIT_TIME_S=3600 ray start --head --port=6379 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
  - curl -sf 127.0.0.1:9090/-/ready || ray metrics launch-prometheus
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
