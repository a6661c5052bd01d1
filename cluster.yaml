# One GPU machine for the engine and the learner, and CPU machines for sandboxes. See docs/cluster.md.
cluster_name: clawtree
max_workers: 2

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: clawtree
  run_options: ["--privileged"]  # bubblewrap makes namespaces of its own.

head_node_type: gpu
available_node_types:
  gpu:
    resources: {}
    node_config:
      InstanceType: g6e.4xlarge
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 500}}]
  sandboxes:
    min_workers: 2
    max_workers: 2
    resources: {}
    node_config:
      InstanceType: m7i.4xlarge
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]

file_mounts:
  ~/clawtree: .
rsync_exclude: [.git, .venv, runs]

setup_commands:
  - sudo apt-get update -qq && sudo apt-get install -y bubblewrap python3
  - pip install --constraint ~/clawtree/constraints.txt ~/clawtree
