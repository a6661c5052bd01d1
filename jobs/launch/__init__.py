"""Starting a run's actors on the cluster's nodes and GPUs, and replacing those that are lost."""
