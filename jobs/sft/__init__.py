"""Collecting a teacher's rollouts, and fine-tuning on them."""
