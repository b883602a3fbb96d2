"""Benchmarks: `python -m benchmarks NAME`. Each module with a `run` function is one."""
