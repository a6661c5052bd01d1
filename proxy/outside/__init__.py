"""Agents that Clawtree does not launch: the routes that open and reward their rollouts, and their client."""
