"""The formats of single benchmarks: JobBench, OfficeQA and PinchBench."""
