"""Runs PyTorch's own operator samples through the backend, forward and backward, in float32.

As a script, this takes the entries that are named, or all, and prints the count for the docs.
"""

import argparse
import collections
import concurrent.futures
import dataclasses
import functools
import logging
import multiprocessing
import os
import random
import sys
import warnings

import torch
from torch.testing._internal import common_methods_invocations
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.torch.comparing import difference, fallbacks

# These are not the same from one eager call to the next, so only their types and shapes count.
UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided"}
UNINITIALISED |= {"new_empty", "new_empty_strided", "resize_", "resize_as_"}
# Samples that are traced as one graph, to share Dynamo's cost.
BATCH = 16


@functools.cache
def entries():
    # The random entries seed the generator around each call, which Dynamo cannot trace.
    common_methods_invocations.wrapper_set_seed = lambda function, *x, **named: function(
        *x, **named
    )
    every = common_methods_invocations.op_db
    return {x.full_name: x for x in every if torch.float32 in x.supported_dtypes("cpu")}


@dataclasses.dataclass
class Outcome:
    name: str
    samples: int = 0
    traced: int = 0
    with_gradients: int = 0
    # Where PyTorch's own `aot_eager` differs from eager mode, and Plait does as that does.
    inherited: int = 0
    fallbacks: set = dataclasses.field(default_factory=set)
    wrong: list = dataclasses.field(default_factory=list)


def fresh(sample, dtype=torch.float32):
    """Copies that keep their strides and their storage, since an operator may write to them."""

    def copy(x):
        if x.layout != torch.strided:
            return x.detach().clone().requires_grad_(x.requires_grad)
        storage = x.new_empty(0).set_(x.untyped_storage().clone())
        storage = storage.to(dtype) if x.dtype == torch.float32 else storage
        y = storage.as_strided(x.shape, x.stride(), x.storage_offset())
        return y.detach().requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, copy, ((sample.input, *sample.args), sample.kwargs))


def evaluate(function, samples, dtype=torch.float32):
    """For each sample, its results and then its gradients."""
    arguments = [fresh(sample, dtype) for sample in samples]
    torch.manual_seed(0)
    results = [tree_leaves(x) for x in function(arguments)]
    outputs, cotangents = [], []
    for sample, result in zip(samples, results, strict=True):
        generator = torch.Generator().manual_seed(1)
        # It picks the part whose gradient is defined.
        picked = sample.output_process_fn_grad(result[0] if len(result) == 1 else tuple(result))
        for x in tree_leaves(picked):
            if isinstance(x, torch.Tensor) and x.requires_grad and x.layout == torch.strided:
                outputs.append(x)
                cotangents.append(torch.randn(x.shape, generator=generator).to(x.dtype))
    if outputs:
        torch.autograd.backward(outputs, cotangents)
    for given, result in zip(arguments, results, strict=True):
        tensors = [x for x in tree_leaves(given) if isinstance(x, torch.Tensor)]
        leaves = [x for x in tensors if x.requires_grad and x.is_leaf]
        result += [x.detach() for x in tensors]
        result += [torch.zeros_like(x) if x.grad is None else x.grad for x in leaves]
    return results


class Runner:
    def __init__(self, name):
        self.entry, self.outcome = entries()[name], Outcome(name)
        operator = self.entry.op
        self.function = lambda batch: [operator(*given, **named) for given, named in batch]
        self.random_samples = set()

    def samples(self, limit):
        entry = self.entry
        has_gradients = entry.supports_autograd and torch.float32 in entry.backward_dtypes
        torch.manual_seed(0)
        every = list(entry.sample_inputs("cpu", torch.float32, requires_grad=has_gradients))
        return random.Random(0).sample(every, min(len(every), limit or len(every)))

    def compiled(self, backend):
        torch._dynamo.reset_code_caches()
        return torch.compile(self.function, backend=backend, fullgraph=True, dynamic=False)

    def attempt(self, function, samples, dtype=torch.float32):
        try:
            return evaluate(function, samples, dtype)
        except Exception as error:
            return error

    def run(self, limit):
        samples = [x for x in self.samples(limit) if self.runs_eagerly(x)]
        self.outcome.samples = len(samples)
        for first in range(0, len(samples), BATCH):
            self.check(samples[first : first + BATCH])
        return self.outcome

    def runs_eagerly(self, sample):
        with DrawWatcher() as watcher:
            works = not isinstance(self.attempt(self.function, [sample]), Exception)
        if watcher.has_drawn:
            self.random_samples.add(sample)
        return works

    def check(self, samples):
        with fallbacks() as names:
            found = self.attempt(self.compiled("plait"), samples)
        expected = evaluate(self.function, samples)
        if isinstance(found, Exception):
            if len(samples) > 1:
                self.check(samples[: len(samples) // 2])
                return self.check(samples[len(samples) // 2 :])
            if isinstance(found, torch._dynamo.exc.Unsupported):
                return None
            if not isinstance(self.attempt(self.compiled("aot_eager"), samples), Exception):
                self.outcome.wrong.append(f"{samples[0].summary()}: {found!r:.600}")
            return None
        self.outcome.fallbacks |= names
        self.outcome.traced += len(samples)
        for sample, ours, theirs in zip(samples, found, expected, strict=True):
            self.outcome.with_gradients += any(getattr(x, "requires_grad", 0) for x in ours)
            self.compare(sample, ours, theirs)
        return None

    def compare(self, sample, ours, theirs):
        has_values = sample not in self.random_samples and self.entry.name not in UNINITIALISED
        if not difference(ours, theirs, has_values=has_values):
            return
        exact = self.attempt(self.function, [sample], torch.float64)
        exact = None if isinstance(exact, Exception) else exact[0]
        problem = difference(ours, theirs, exact, has_values=has_values)
        traced = problem and self.attempt(self.compiled("aot_eager"), [sample])
        if isinstance(traced, list) and not difference(ours, traced[0], has_values=has_values):
            self.outcome.inherited += 1
        elif problem:
            self.outcome.wrong.append(f"{sample.summary()}: {problem}")


class DrawWatcher(torch.utils._python_dispatch.TorchDispatchMode):
    """Notes whether random numbers are drawn. Plait's are not the ones that PyTorch would draw."""

    has_drawn = False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        before = torch.get_rng_state()
        result = operator(*args, **(kwargs or {}))
        is_own = (kwargs or {}).get("generator") is not None
        self.has_drawn |= not is_own and not torch.equal(before, torch.get_rng_state())
        return result


def run_entry(name, limit=None):
    logging.disable(logging.CRITICAL)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outcome = Runner(name).run(limit)
    logging.disable(logging.NOTSET)
    return outcome


def run_entries(names, limit=None):
    """In a process for each core."""
    context = multiprocessing.get_context("spawn")
    cores = len(os.sched_getaffinity(0))
    with concurrent.futures.ProcessPoolExecutor(
        cores, context, torch.set_num_threads, (1,)
    ) as pool:
        yield from pool.map(functools.partial(run_entry, limit=limit), names)


def summary(outcomes):
    traced = [x for x in outcomes if x.traced]
    whole = [x for x in traced if not x.fallbacks]
    totals = collections.Counter()
    for field in ("samples", "traced", "with_gradients", "inherited"):
        totals[field] = sum(getattr(x, field) for x in outcomes)
    return (
        f"{len(outcomes)} entries, {len(traced)} traced, {len(whole)} with no fallback "
        f"({len(whole) / max(len(traced), 1):.1%}); samples: {dict(totals)}, "
        f"wrong: {sum(len(x.wrong) for x in outcomes)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--limit", type=int, help="samples of each entry; by default all")
    options = parser.parse_args()
    outcomes = []
    for outcome in run_entries(options.names or list(entries()), options.limit):
        outcomes.append(outcome)
        counts = f"{outcome.traced} of {outcome.samples}, inherited {outcome.inherited}"
        print(f"{outcome.name}: {counts}", *sorted(outcome.fallbacks), sep="; ", flush=True)
        for problem in outcome.wrong:
            print(f"  WRONG {outcome.name} {problem}", flush=True)
    print(summary(outcomes))
    sys.exit(any(x.wrong for x in outcomes))


if __name__ == "__main__":
    main()
