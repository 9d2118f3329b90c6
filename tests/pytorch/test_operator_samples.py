import random

import pytest
from comparing import EVERYTHING
from operator_samples import entries, run_entries, run_entry, summary

# Their lowerings have the most to get wrong.
ALWAYS = """nn.functional.scaled_dot_product_attention nn.functional.batch_norm scatter
    nn.functional.conv_transpose2d nn.functional.cross_entropy nn.functional.group_norm""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", [*ALWAYS, *random.Random(0).sample(sorted(entries()), 30)])
def test_a_sample_has_no_wrong_result(name):
    outcome = run_entry(name, limit=3)
    assert outcome.wrong == []
    if name in ALWAYS:
        assert outcome.traced == 3
        assert not outcome.fallbacks


@pytest.mark.skipif(not EVERYTHING, reason="it takes long")
def test_no_result_is_wrong_and_85_percent_of_the_entries_need_no_fallback():
    outcomes = list(run_entries(list(entries())))
    print(summary(outcomes))
    assert [(x.name, x.wrong) for x in outcomes if x.wrong] == []
    traced = [x for x in outcomes if x.traced]
    assert len(traced) > 0.9 * len(outcomes)
    assert sum(not x.fallbacks for x in traced) >= 0.85 * len(traced)
