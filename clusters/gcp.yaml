# cluster.yaml for Google Cloud. Replace YOUR-PROJECT throughout. Then, from the checkout's top folder:
# bash clusters/prepare_gcp.sh && ray up clusters/gcp.yaml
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
      networkInterfaces: &network
        - network: global/networks/default
          nicType: GVNIC  # A GPU node's 100 Gbit/s need it.
          accessConfigs: [{type: ONE_TO_ONE_NAT}]
      disks:
        - boot: true
          autoDelete: true
          initializeParams: &disk
            diskSizeGb: 2000
            diskType: zones/us-central1-a/diskTypes/pd-balanced
            # A copy that prepare_gcp.sh makes. An image family would change the driver under a running cluster.
            sourceImage: projects/YOUR-PROJECT/global/images/clawtree-made-by-prepare-gcp-sh
  sandboxes:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 32}
    node_config:
      machineType: n2-standard-32
      networkInterfaces: *network
      disks: [{boot: true, autoDelete: true, initializeParams: {<<: *disk, diskSizeGb: 300}}]
  gpus:
    min_workers: 0
    max_workers: 3
    resources: {CPU: 0, GPU: 8}
    node_config:
      machineType: a2-ultragpu-8g  # Its GPUs and local SSDs come with it.
      scheduling: {onHostMaintenance: TERMINATE, automaticRestart: false}
      resourcePolicies: [projects/YOUR-PROJECT/regions/us-central1/resourcePolicies/clawtree]  # Compact placement.
      networkInterfaces: *network
      disks: [{boot: true, autoDelete: true, initializeParams: {<<: *disk, diskSizeGb: 1000}}]
  emulators:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 0, kvm: 1}
    node_config:
      machineType: n2-standard-96
      advancedMachineFeatures: {enableNestedVirtualization: true}
      networkInterfaces: *network
      disks: [{boot: true, autoDelete: true, initializeParams: {<<: *disk, diskSizeGb: 1000}}]

# Only what the package is built from: `ray up` reads each mounted file, also those that rsync would leave out.
file_mounts:
  ~/clawtree/actors: actors
  ~/clawtree/api: api
  ~/clawtree/assistant: assistant
  ~/clawtree/bench: bench
  ~/clawtree/cli: cli
  ~/clawtree/core: core
  ~/clawtree/grounding: grounding
  ~/clawtree/gui_agent: gui_agent
  ~/clawtree/jobs: jobs
  ~/clawtree/proxy: proxy
  ~/clawtree/synth: synth
  ~/clawtree/trainer: trainer
  ~/clawtree/clusters: clusters
  ~/clawtree/pyproject.toml: pyproject.toml
  ~/clawtree/constraints.txt: constraints.txt
  ~/clawtree/README.md: README.md
rsync_exclude: [__pycache__]

setup_commands:
  - bash ~/clawtree/clusters/setup.sh
head_setup_commands:
  - pip install --quiet --constraint ~/clawtree/constraints.txt "$HOME/clawtree[gcs]"

# Ray runs in a cgroup that it may divide among sandboxes, and that outlasts the login.
head_start_ray_commands:
  - ray stop
  # `ray job stop` then leaves a run the time to save.
  # Without the empty URL, Ray would report that its reports are off.
  - >-
    ulimit -n 65536; RAY_JOB_STOP_WAIT_TIME_S=3600 RAY_USAGE_STATS_REPORT_URL=
    systemd-run --user --scope -p Delegate=yes -p TasksMax=infinity
    ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
  - curl -sf 127.0.0.1:9090/-/ready || ray metrics launch-prometheus
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    systemd-run --user --scope -p Delegate=yes -p TasksMax=infinity
    ray start --address=$RAY_HEAD_IP:6379
