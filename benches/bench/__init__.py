"""stoker's benchmarks, which `benches/run` starts.

Each module of `rows` measures stoker and a peer in the same run, and yields lines of the table.
"""
