import functools
import random

import pytest

from tests.support import EVERYTHING, SAMPLE_SEED
from tests.torch.operator_samples import entries, run_entries, run_entry, summary

# Their lowerings have the most to get wrong.
ALWAYS = """nn.functional.scaled_dot_product_attention nn.functional.batch_norm scatter
    nn.functional.conv_transpose2d nn.functional.cross_entropy nn.functional.group_norm""".split()  # noqa: SIM905

SAMPLE = random.Random(SAMPLE_SEED).sample(sorted(entries()), 30)


@functools.cache
def outcome_of(name):
    return run_entry(name, limit=3)


@pytest.mark.parametrize("name", [*ALWAYS, *SAMPLE])
def test_a_sample_has_no_wrong_result(name):
    outcome = outcome_of(name)
    assert outcome.wrong == []
    if name in ALWAYS:
        assert outcome.traced == 3
        assert not outcome.fallbacks


def test_most_of_the_sample_runs_in_plait():
    """An entry that falls back is right whatever Plait does. 19 in 20 of all entries do not."""
    compiled = [
        name for name in SAMPLE if outcome_of(name).traced and not outcome_of(name).fallbacks
    ]
    assert len(compiled) > len(SAMPLE) * 2 / 3


@pytest.mark.skipif(not EVERYTHING, reason="it takes long")
def test_no_result_is_wrong_and_95_percent_of_the_entries_need_no_fallback():
    outcomes = list(run_entries(list(entries())))
    print(summary(outcomes))
    assert [(x.name, x.wrong) for x in outcomes if x.wrong] == []
    traced = [x for x in outcomes if x.traced]
    assert len(traced) > 0.9 * len(outcomes)
    assert sum(not x.fallbacks for x in traced) >= 0.95 * len(traced)
