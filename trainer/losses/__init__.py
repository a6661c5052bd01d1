"""The policy losses: one file for each, and one line for each in catalogue.py. objective.py adds the other terms."""
