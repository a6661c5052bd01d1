"""Tasks for real phones, each set in one YAML file."""
