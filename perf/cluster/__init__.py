"""Training runs on clusters that are made on this machine.

By default, two hosts in network namespaces each run an `sshd`, and `ray up` starts cluster.yaml on them with the local
provider and without its set-up commands. Two steps of the demo must put sandboxes and learner on different hosts.

With `--autoscale`, a head with no CPUs runs under Ray's autoscaler with the node types of cluster.yaml. Each node is a
raylet that claims its type's resources. Two steps of 4 rollouts through Claude Code claim 16 cores each, so that they
need two nodes.
"""
