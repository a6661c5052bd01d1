# A head, with sandbox, GPU and emulator nodes that exist only while a run needs them. See docs/cluster.md.
# From the checkout's top folder: python clusters/prepare_aws.py && ray up cluster.yaml
cluster_name: clawtree
auth_mode: token
max_workers: 13
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a  # EFA works within one zone, and traffic between zones is billed.
  cache_stopped_nodes: false  # `ray down` terminates the nodes, so that their disks stop costing too.

auth:
  ssh_user: ubuntu

head_node_type: head
# Sandboxes run on the nodes that offer CPUs. The launch templates hold the image's id and the network.
# Run prepare_aws.py again after changing the zone or an instance type.
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.4xlarge
      LaunchTemplate: &cpus {LaunchTemplateName: clawtree-cpus(run-clusters/prepare_aws.py)}
      MetadataOptions: &hidden-from-containers {HttpTokens: required, HttpPutResponseHopLimit: 1}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 2000, VolumeType: gp3, Throughput: 750}}]
  sandboxes:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 32}
    node_config:
      InstanceType: m7i.8xlarge
      LaunchTemplate: *cpus
      MetadataOptions: *hidden-from-containers
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3}}]
  gpus:
    min_workers: 0
    max_workers: 3
    resources: {CPU: 0, GPU: 8}
    node_config:
      InstanceType: p5.48xlarge
      # An EFA on each of the 32 network cards, in a cluster placement group.
      LaunchTemplate: {LaunchTemplateName: clawtree-gpus(run-clusters/prepare_aws.py)}
      MetadataOptions: *hidden-from-containers
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 1000, VolumeType: gp3, Throughput: 750}}]
  # Android emulators need KVM, and so bare metal. See docs/devices.md.
  emulators:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 0, kvm: 1}
    node_config:
      InstanceType: m7i.metal-24xl
      LaunchTemplate: *cpus
      MetadataOptions: *hidden-from-containers
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 1000, VolumeType: gp3, Throughput: 750}}]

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
  - pip install --quiet --constraint ~/clawtree/constraints.txt "$HOME/clawtree[s3]"
  # A worker that cannot start, or would not use EFA, fails `ray up` here, and not a run later on.
  - python ~/clawtree/clusters/prepare_aws.py --check ~/ray_bootstrap_config.yaml
  - test -e /opt/amazon/ofi-nccl/lib/libnccl-net.so || { echo "The image lacks NCCL's plugin for EFA"; false; }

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
  # The path has NCCL's plugin for EFA, and not the image's CUDA libraries, which could hide PyTorch's own.
  - >-
    ulimit -n 65536; LD_LIBRARY_PATH=/opt/amazon/ofi-nccl/lib:/opt/amazon/efa/lib
    systemd-run --user --scope -p Delegate=yes -p TasksMax=infinity
    ray start --address=$RAY_HEAD_IP:6379
