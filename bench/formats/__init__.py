"""The readers of task formats, and the detection that tells them apart."""
