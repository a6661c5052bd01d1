"""The assistant's skill library, and its evolution."""
