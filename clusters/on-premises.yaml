# cluster.yaml for your own Ubuntu machines. Fill in the addresses and the login, which needs sudo without a password.
# From the checkout's top folder: RAY_UP_enable_autoscaler_v2=0 ray up clusters/on-premises.yaml
cluster_name: clawtree
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.1
  worker_ips: [192.0.2.2, 192.0.2.3]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/id_ed25519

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

# Ray runs in a cgroup that it may divide among sandboxes, and that outlasts the login.
head_start_ray_commands:
  - ray stop
  # `ray job stop` then leaves a run the time to save.
  # Without the empty URL, Ray would report that its reports are off.
  - >-
    ulimit -n 65536; RAY_JOB_STOP_WAIT_TIME_S=3600 RAY_USAGE_STATS_REPORT_URL=
    systemd-run --user --scope -p Delegate=yes -p TasksMax=infinity
    ray start --head --port=6379 --num-cpus=0 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  # A machine with KVM can also run Android emulators.
  - >-
    ulimit -n 65536;
    systemd-run --user --scope -p Delegate=yes -p TasksMax=infinity
    ray start --address=$RAY_HEAD_IP:6379
    $([ -c /dev/kvm ] && echo '--resources={"kvm":1}')
