"""The online GUI benchmarks: their task lists, and drivers for those that are Python libraries."""
