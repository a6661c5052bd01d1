"""Thousands of rollouts at once, through the whole rollout path.

- Each rollout is a bubblewrap sandbox with a light client that makes 5 calls, and then a real checker. The mock engine
  takes 5 s per reply, and holds the last one until the whole wave has asked for it.
- Counts and costs come from /proc, not from Clawtree's own records, less the cost of the idle actors. Memory is
  proportional set size, plus the kernel's memory on the whole machine.
- A rollout is lost if the log lacks its five calls, or its checker did not see the five replies.
- Leaks are the processes, folders, cgroups, open files and proxy keys that remain.
- `--only long --waves 50` runs 10,000 rollouts in waves of 200, and reports the growth of memory.
"""
