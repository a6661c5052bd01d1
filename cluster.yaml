# A head, with sandbox, GPU and emulator nodes that exist only while a run needs them. See docs/cluster.md.
cluster_name: clawtree
auth_mode: token
max_workers: 13
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # `ray down` terminates the nodes, so that their disks stop costing too.

auth:
  ssh_user: ubuntu

head_node_type: head
# Sandboxes run on the nodes that offer CPUs.
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.4xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      MetadataOptions: &hidden-from-containers {HttpTokens: required, HttpPutResponseHopLimit: 1}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 2000, VolumeType: gp3, Throughput: 750}}]
  sandboxes:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 32}
    node_config:
      InstanceType: m7i.8xlarge
      ImageId: *image
      MetadataOptions: *hidden-from-containers
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3}}]
  gpus:
    min_workers: 0
    max_workers: 3
    resources: {CPU: 0, GPU: 8}
    node_config:
      InstanceType: p5.48xlarge
      ImageId: *image
      MetadataOptions: *hidden-from-containers
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 1000, VolumeType: gp3, Throughput: 750}}]
  # Android emulators need KVM, and so bare metal. See docs/devices.md.
  emulators:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 0, kvm: 1}
    node_config:
      InstanceType: m7i.metal-24xl
      ImageId: *image
      MetadataOptions: *hidden-from-containers
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 1000, VolumeType: gp3, Throughput: 750}}]

file_mounts:
  ~/clawtree: .
rsync_exclude: [.git, .venv, runs]

setup_commands:
  - bash ~/clawtree/docs/clusters/setup.sh
head_setup_commands:
  - pip install --quiet boto3 s3fs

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
