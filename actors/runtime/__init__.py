"""What all actors stand on: Ray itself, typed handles, and telemetry."""
