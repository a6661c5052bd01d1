"""What actors tell Ray's dashboard and Prometheus about themselves."""
