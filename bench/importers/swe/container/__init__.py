"""The programs that go into each SWE task, and run in its images."""
