"""The event loop of the simulator. It uses no Scenario, numpy or pydantic, so that mypyc can compile it.

A `Cluster` routes each `Request` to a `Replica`. There a `Scheduler` decides what the next step holds, a
`RunningBatch` keeps count of it, and a `StepTimer` says how long it takes. These terms are used throughout:

- A tick is one picosecond. All times are whole numbers of ticks, so that their sums are exact.
- A step is one forward pass. A decode is one request's next token in a step, and a chunk is a part of a
  prompt that a step prefills.
- A decode run is a series of steps that decode the same requests and prefill nothing. Each step takes a
  fixed time longer than the one before, so the simulator computes the whole run at once.
- A request's context is the number of its tokens that have KV cache. The cache is allocated in pages.
- A rank is one data-parallel (DP) attention rank. A pipeline runs one microbatch for each of its stages.
"""
