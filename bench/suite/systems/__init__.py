"""Systems & Automation."""
