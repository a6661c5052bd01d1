"""Calibrating tasks: two models' scores, the keep rule, and a person's review."""
