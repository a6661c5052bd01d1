"""Rows of SWE-bench and its relatives: an issue, an image with its repository, and tests that tell a fix."""
