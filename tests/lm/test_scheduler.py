"""Continuous batching, below the server."""

import numpy as np
import pytest

import plait as pl
from plait import lm
from plait._core import _lm
from tests.support.language_models import convert, write_random_decoder

# Two layers, with keys and values of two heads of 16 in float16.
PAGE_BYTES = 2 * 2 * 2 * 16 * 2 * 64
COMMON = np.random.default_rng(0).integers(3, 300, 700).tolist()
SAMPLING = {"max_tokens": 70, "temperature": 0.9, "ignore_eos": True}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_random_decoder(tmp_path_factory.mktemp("llama"))
    return lm.load(convert(folder, folder / "model.gguf", "Q4_0"), threads=2)


def submit(scheduler, prompt, seed=0, **options):
    generation = _lm._GenerationOptions(seed=seed, **SAMPLING)
    return scheduler.submit(prompt, _lm._RequestOptions(generation, **options))


def drain(scheduler, limit=np.inf):
    events = {}
    while scheduler.load().running + scheduler.load().waiting:
        for event in scheduler.step():
            events.setdefault(event.request, []).append(event)
        assert scheduler.load().cache_bytes <= limit
    return events


@pytest.mark.parametrize(("slots", "pages"), [(32, 400), (3, 400), (32, 14)])
def test_requests_get_the_bits_that_they_get_alone(model, slots, pages):
    lengths = [1, 2, 63, 64, 65, 66, 129, 193, 194, 513, 514, 640, 65, 700, 129, 300]
    prompts = [COMMON[: n - n % 3] + [n % 300] * (n % 3) for n in lengths]
    scheduler = _lm._Scheduler(model._native, slots, pages * PAGE_BYTES)
    numbers = [submit(scheduler, x, n, top_logprobs=0) for n, x in enumerate(prompts)]
    events = drain(scheduler, pages * PAGE_BYTES)
    for n, prompt in enumerate(prompts):
        own = events[numbers[n]]
        assert [x.token for x in own] == list(model.generate(prompt, seed=n, **SAMPLING))
        alone = _lm._Scheduler(model._native, 1, 20 * PAGE_BYTES)
        submit(alone, prompt, n, top_logprobs=0)
        assert [x.logprob for x in own] == [x.logprob for x in drain(alone)[1]]
    assert (scheduler.load().preemptions > 0) == (pages == 14)
    assert scheduler.load().cache_bytes == 0
    assert model.compile_count == 1


def test_a_shared_start_is_computed_once_even_by_requests_that_come_together(model):
    scheduler = _lm._Scheduler(model._native, 8, 100 * PAGE_BYTES)
    for n in range(4):
        submit(scheduler, COMMON[:650] + [n] * 5)
    assert [own[0].cached_tokens for own in drain(scheduler).values()] == [0, 640, 640, 640]


def test_a_long_prompt_does_not_stop_the_others(model):
    scheduler = _lm._Scheduler(model._native, 8, 100 * PAGE_BYTES)
    first = submit(scheduler, [5, 6])
    scheduler.step()
    submit(scheduler, COMMON)
    assert [[x.request for x in scheduler.step()] for _ in range(3)] == [[first]] * 3


def test_a_request_that_fails_or_is_cancelled_harms_no_other(model):
    scheduler = _lm._Scheduler(model._native, 8, 3 * PAGE_BYTES + 1)
    assert scheduler.context_length() == 192
    with pytest.raises(pl.ArgumentError, match="caches have room for 192"):
        submit(scheduler, COMMON[:193])
    failing, leaving, staying = (submit(scheduler, COMMON[:9]) for _ in range(3))
    scheduler.restrict_next_token(failing, bytes(38))
    first = {event.request: event for event in scheduler.step()}
    scheduler.cancel(leaving)
    assert first[failing].finish == "error"
    (rest,) = drain(scheduler).values()
    tokens = [x.token for x in [first[staying], *rest]]
    assert tokens == list(model.generate(COMMON[:9], seed=0, **SAMPLING))
