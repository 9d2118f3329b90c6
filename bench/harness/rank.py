"""One rank of the race of ranks. The first prints the time of each step, and the first losses."""

import json
import sys

import plait as pl
from bench.harness.worker import call_until
from bench.harness.workloads.training import on_plait

workload = on_plait("gpt", threads=1)
assert workload.evidence
losses = workload.evidence()
times = [call_until(workload.step, 0)[0] for _ in range(int(sys.argv[1]))]
if pl.distributed.rank() == 0:
    print(json.dumps([times, losses]))
