"""Agent profiles: the prompts, action syntax and coordinate space of each family of GUI models, as YAML files."""
