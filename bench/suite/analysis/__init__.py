"""Analysis & Reasoning."""
