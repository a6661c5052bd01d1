"""The driver's watch over a run: waiting for actors, finding hangs, and stopping on a signal."""
