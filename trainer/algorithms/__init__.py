"""The RL algorithms: one file for each, and one line for each in catalogue.py."""
