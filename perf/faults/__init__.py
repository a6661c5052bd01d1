"""A training run on three nodes whose parts are killed, frozen and damaged at random, and an audit of its records.

In a seeded order, each kind of actor, a sandbox and a node get SIGKILL or SIGSTOP, the command is killed, all processes
are suspended together, and the newest checkpoint is damaged. After some faults the next follows within seconds. The
benchmark replaces a lost node and runs a killed command again, but never thaws or kills a frozen actor.

The records are checked against a ledger that the learner's algorithm keeps. `damage_missed` counts damaged checkpoints
that were not set aside, and `false_alarms` the parts that were killed, or checkpoints set aside, without cause. The
engine keeps a ledger too. `never_sampled` counts the trained calls that it lacks, and `thrown_away` its tokens that did
not train. `--cuts` compares that figure with and without going on after a cut.
"""
