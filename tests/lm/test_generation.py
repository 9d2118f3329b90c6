import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

import plait as pl
from plait import lm
from tests.support.language_models import convert, write_random_decoder


def tokens(length, seed=0):
    return np.random.default_rng([length, seed]).integers(3, 300, length).tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_random_decoder(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def file(folder):
    return convert(folder, folder / "model.gguf", "Q4_0")


@pytest.fixture(scope="module")
def model(file):
    return lm.load(file, threads=2)


def test_decoding_gives_the_logits_of_the_whole_text(folder):
    exact = lm.load(folder, cache_dtype="float32")
    given, text = tokens(700), exact.new_text()
    whole = np.asarray(exact.logits(given))
    assert whole.shape == (700, 300)
    exact.extend([text], [given[:630]])
    steps = [np.asarray(exact.extend([text], [[token]]))[0] for token in given[630:]]
    np.testing.assert_allclose(steps, whole[630:], atol=2e-5)
    assert text.tokens == given


def test_quantising_at_load_stays_near_the_floats(folder):
    floats = np.asarray(lm.load(folder).logits(tokens(40)))
    rounded = np.asarray(lm.load(folder, quantize="q8_0").logits(tokens(40)))
    assert 1e-4 < np.linalg.norm(rounded - floats) / np.linalg.norm(floats) < 0.05


def test_a_texts_bits_depend_on_neither_other_texts_nor_threads(model, file):
    prompts = [tokens(length) for length in (1, 70, 600, 5)]

    def history(model, prompts):
        texts = [model.new_text() for _ in prompts]
        steps = [model.extend(texts, prompts)]
        steps += [model.extend(texts, [[token]] * len(texts)) for token in (5, 6, 7)]
        return np.stack(steps, 1)

    together = history(model, prompts)
    for threads in (1, 5):
        other = lm.load(file, threads=threads)
        for prompt, expected in zip(prompts, together, strict=True):
            np.testing.assert_array_equal(history(other, [prompt])[0], expected)


def test_a_batch_gives_each_prompt_its_own_tokens_and_nothing_compiles(model):
    prompts = [tokens(1 + n * 7 % 90, n) for n in range(55)]
    options = {"max_tokens": 6, "temperature": 1.5, "top_p": 0.9, "seed": 1}
    compiles = pl.compile_count()
    batch = model.generate_batch(prompts, **options)
    with ThreadPoolExecutor(3) as pool:
        assert batch == list(pool.map(lambda x: list(model.generate(x, **options)), prompts))
    assert model.generate_batch([]) == []
    assert (model.compile_count, pl.compile_count()) == (1, compiles)


def test_a_step_writes_its_caches_in_place(model):
    explanation = model.explain()
    assert explanation.count("in place") >= 4
    assert "a new copy" not in explanation
    assert "expanded" not in explanation


def test_a_profile_changes_no_text(model):
    profiled, other = model.new_text(), model.new_text()
    model.extend([profiled, other], [tokens(70), tokens(70)])
    assert model.profile(2, 3, 100)
    first, second = np.asarray(model.extend([profiled, other], [[5], [5]]))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, model.logits([*tokens(70), 5])[-1], atol=0.1)
    assert any("packed_product" in kernel.name for kernel in model.profile(earlier=100))


def test_a_text_keeps_the_start_that_a_new_prompt_shares(model):
    text, first = model.new_text(), tokens(100)
    list(model.generate(first, max_tokens=3, text=text))
    second = first[:80] + tokens(30)
    again = list(model.generate(second, max_tokens=4, text=text, ignore_eos=True))
    assert again == list(model.generate(second, max_tokens=4, ignore_eos=True))
    assert text.tokens == second + again[:-1]


def test_a_cancelled_call_leaves_its_texts_as_they_were(model):
    text, other = model.new_text(), model.new_text()
    model.extend([text, other], [tokens(9), tokens(9)])
    cancellation = pl.Cancellation()
    cancellation.cancel()
    with cancellation.watch(), pytest.raises(pl.CancelledError):
        model.extend([text], [tokens(600)])
    assert text.tokens == tokens(9)
    first, second = np.asarray(model.extend([text, other], [[4], [4]]))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("options", [{}, {"top_k": 3}, {"top_p": 0.4}, {"top_k": 9, "top_p": 0.6}])
def test_tokens_are_drawn_by_their_probabilities(model, options):
    logits = np.asarray(model.logits([7]), np.float64)[0]
    order = np.argsort(-logits)[: options.get("top_k")]
    shares = np.exp(logits[order] / 0.3)
    shares /= shares.sum()
    shares = shares[np.cumsum(shares) - shares < options.get("top_p", 2)]
    shares = dict(zip(order.tolist(), shares / shares.sum(), strict=False))
    drawn = Counter(
        next(model.generate([7], temperature=0.3, seed=seed, ignore_eos=True, **options))
        for seed in range(1500)
    )
    assert drawn.keys() <= shares.keys()
    assert max(abs(drawn[token] / 1500 - share) for token, share in shares.items()) < 0.045


def test_a_text_ends_at_an_end_token_or_with_the_context(folder, tmp_path):
    short = lm.load(folder, context_length=12)
    free = list(short.generate(tokens(5), ignore_eos=True))
    assert len(free) == 8
    assert free[0] == np.argmax(np.asarray(short.logits(tokens(5)))[-1])
    ending = lm.load(write_random_decoder(tmp_path, eos_token_id=[0, free[3]]))
    assert list(ending.generate(tokens(5))) == free[: free.index(free[3])]
    with pytest.raises(pl.ArgumentError, match=r"13 tokens.*room for 12"):
        short.generate(tokens(13))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda model: model.logits([]), "at least one token"),
        (lambda model: model.logits([1, 300]), "token 300 is not among the 300"),
        (lambda model: model.logits("words"), "tokenizer.encode"),
        (lambda model: model.generate([1], temperature=-1), "temperature"),
        (lambda model: model.generate([1], top_p=0), "top_p"),
        (lambda model: model.generate([1], seed=-1), "seed cannot be -1"),
        (
            lambda model: model.generate([1], max_new_tokens=2),
            "no option max_new_tokens, only max_",
        ),
        (lambda model: model.generate(np.array([[1, 2]])), "flat list of integers"),
        (lambda model: model.generate_batch([1, 2]), "flat list of integers"),
        (lambda model: model.extend([model.new_text()] * 2, [[1], [1]]), "listed twice"),
        (lambda model: model.extend([model.new_text()], []), "0 lists of tokens"),
        (lambda model: model.tokenizer, "takes no text"),
    ],
)
def test_a_bad_call_is_named_and_the_model_stays_usable(model, action, message):
    with pytest.raises(pl.Error, match=message):
        action(model)
    assert len(list(model.generate([1], max_tokens=2, ignore_eos=True))) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "mamba"}, 'architecture "mamba", and Plait has gemma3'),
        ({"hidden_act": "relu"}, 'hidden_act = "relu"'),
        ({"rope_scaling": {"rope_type": "spiral"}}, 'unknown rope scaling "spiral"'),
        ({"quantization_config": {}}, "quantised for another runtime"),
        ({"num_hidden_layers": 3}, 'lacks the weight "blk.2.attn_norm.weight"'),
        ({"num_hidden_layers": 1}, r'no use for 9 of the model.s weights, such as "blk\.1'),
        ({"rope_theta": 0}, "must be positive"),
        ({"num_attention_heads": 0}, "at least 1"),
        ({"num_hidden_layers": "two"}, "not one finite number"),
        ({"tie_word_embeddings": False}, "lm_head.weight"),
        ({"model_type": None}, "config.json"),
    ],
)
def test_a_model_that_is_not_understood_whole_is_refused(settings, message, tmp_path):
    config = write_random_decoder(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    with pytest.raises(pl.Error, match=message):
        lm.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("mlp.up_proj.weight", (1, 64), "gives 1 features where 96"),
        ("mlp.down_proj.weight", (1, 96), "gives 1 features where 64"),
        ("self_attn.o_proj.weight", (1, 96), "gives 1 features where 64"),
        ("self_attn.q_proj.bias", (1,), "does not fit its bias"),
        ("mlp.up_proj.weight", (0, 64), "is empty"),
    ],
)
def test_a_weight_of_the_wrong_shape_is_not_broadcast(name, shape, message, tmp_path):
    path = write_random_decoder(tmp_path) / "model.safetensors"
    wrong = {f"model.layers.0.{name}": np.ones(shape, np.float32)}
    safetensors.numpy.save_file(safetensors.numpy.load_file(path) | wrong, path)
    with pytest.raises(pl.FormatError, match=message):
        lm.load(tmp_path)


def test_a_wrong_source_or_option_is_named(tmp_path):
    weights = write_random_decoder(tmp_path) / "model.safetensors"
    with pytest.raises(pl.FormatError, match="give its folder"):
        lm.load(weights)
    with pytest.raises(pl.ArgumentError, match="KV cache can be float16"):
        lm.load(tmp_path, cache_dtype="int8")
    with pytest.raises(pl.FormatError, match="such as owner/name"):
        lm.load("gpt2")
    weights.unlink()
    with pytest.raises(pl.FormatError, match=r"neither a model\.safetensors"):
        lm.load(tmp_path)


def test_yarn_stretches_the_context(tmp_path):
    scaling = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 2048}
    assert lm.load(write_random_decoder(tmp_path, rope_scaling=scaling)).context_length == 8192


def test_threads_that_share_a_generation_get_its_tokens_or_an_error(model):
    options = {"max_tokens": 200, "ignore_eos": True}
    shared, found = model.generate([1, 2], **options), []

    def drain(_):
        while True:
            try:
                return found.extend(shared)
            except pl.ArgumentError as error:
                if "give each thread its own" not in str(error):
                    raise

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(drain, range(3)))
    assert Counter(found) == Counter(model.generate([1, 2], **options))


SHORT_OF_MEMORY = """
import resource, sys
import numpy as np, pytest, plait as pl
from plait import lm

model = lm.load(sys.argv[1], threads=1)
before = np.asarray(model.logits([1, 2]))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (330 << 20), -1))
with pytest.raises((pl.Error, MemoryError)):
    model.profile(1, 1, 1 << 22)
resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
np.testing.assert_array_equal(model.logits([1, 2]), before)
"""


def test_a_model_outlives_a_lack_of_memory_for_its_caches(tmp_path):
    write_random_decoder(tmp_path, max_position_embeddings=1 << 24)
    subprocess.run([sys.executable, "-c", SHORT_OF_MEMORY, tmp_path], check=True)


def test_a_model_needs_its_files_only_to_load(folder, model, tmp_path):
    path = convert(folder, tmp_path / "model.gguf", "Q4_0")
    with pytest.raises(pl.ArgumentError, match="quantised already"):
        lm.load(path, quantize="q8_0")
    loaded = lm.load(path)
    path.write_bytes(b"")
    np.testing.assert_array_equal(loaded.logits([1, 2]), model.logits([1, 2]))


def test_damaged_weights_give_an_error_and_no_tokens(tmp_path):
    path = write_random_decoder(tmp_path) / "model.safetensors"
    weights = safetensors.numpy.load_file(path)
    weights["model.embed_tokens.weight"][200, 0] = np.nan
    safetensors.numpy.save_file(weights, path)
    with pytest.raises(pl.Error, match="not finite"):
        next(lm.load(tmp_path).generate([1]))


def test_an_architecture_from_python_has_states_of_its_own(tmp_path):
    steps = []

    def running_sum(step):
        steps.append(step)
        x = step.embed("token_embd", step.tokens)

        def update(earlier):
            sums = earlier[:, None] + pl.cumulative_sum(x, axis=1)
            return sums, sums[:, -1]

        return step.linear("token_embd", step.wanted(step.recur([8], update)))

    table = np.random.default_rng(0).standard_normal((20, 8), np.float32)
    safetensors.numpy.save_file({"embed_tokens.weight": table}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"model_type": "sums", "n_positions": 50}')
    lm.register_architecture("sums", running_sum)
    model = lm.load(tmp_path)
    texts = [model.new_text(), model.new_text()]
    model.extend(texts, [[1, 2, 3], [4]])
    expected = [table[own].sum(0) @ table.T for own in ([1, 2, 3, 5], [4, 6])]
    np.testing.assert_allclose(model.extend(texts, [[5], [6]]), expected, atol=1e-5)
    # A state cannot go back, so a prompt that parts from the text is computed afresh.
    token = next(model.generate([1, 9], text=texts[0]))
    assert token == np.argmax(table[[1, 9]].sum(0) @ table.T)
    with pytest.raises(pl.ArgumentError, match="only inside its architecture"):
        steps[0].has("token_embd")


PEAK_OF_LOADING = """
import re, sys
from plait import lm

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

lm.load(sys.argv[1], quantize="q4_0")
before = peak()
lm.load(sys.argv[2], quantize="q4_0")
print(peak() - before)
"""


@pytest.mark.parametrize("is_gguf", [False, True])
def test_floats_are_quantised_without_being_held(folder, is_gguf, tmp_path):
    path = write_random_decoder(tmp_path, vocab_size=2**19)
    path = convert(path, path / "a.gguf") if is_gguf else path
    grown = int(subprocess.check_output([sys.executable, "-c", PEAK_OF_LOADING, folder, path]))
    assert grown < (tmp_path / "model.safetensors").stat().st_size / 2
