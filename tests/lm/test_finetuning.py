"""LoRA adapters: their gradients, their files, and the command that trains them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import scipy.special

import plait as pl
from plait import lm
from plait.lm import _finetune
from plait.lm._examples import read_conversations
from plait.lm._lora import Trainer
from tests.support.checks import command, relative_error
from tests.support.language_models import convert
from tests.support.serving import serving, write_chat_model

TOKENS = np.random.default_rng(0).integers(4, 260, 300).tolist()
EXAMPLES = [
    (TOKENS[:n], [0 < m >= n // 2 and m != n - 2 for m in range(n)]) for n in (9, 300, 40, 3)
]


def conversation(question, answer):
    return {
        "messages": [
            {"role": "user", "content": question},
            {"role": "assistant", "content": answer},
        ]
    }


def write_task(path, lines):
    """The reply is the words of the question, backwards and in capitals."""
    random, known = np.random.default_rng(0), ["apple", "river", "stone", "cloud", "tiger", "paper"]
    asked = [random.choice(known, random.integers(2, 5), replace=False) for _ in range(lines)]
    records = [conversation("Encode: " + " ".join(x), "-".join(x[::-1]).upper()) for x in asked]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="module")
def trainer(folder):
    """Its adapter has a large effect."""
    trainer = Trainer(lm.load(folder), rank=4, alpha=6, rate=0.01, steps=10)
    for n, weight in enumerate(trainer.weights.values()):
        weight[...] = np.random.default_rng(n).standard_normal(weight.shape, np.float32) / 8
    return trainer


@pytest.fixture(scope="module")
def adapter(trainer, folder, tmp_path_factory):
    trainer.save_adapter(path := tmp_path_factory.mktemp("adapter"), str(folder))
    return path


def loss_of(model):
    terms = []
    for tokens, is_learned in EXAMPLES:
        predicted = scipy.special.log_softmax(model.logits(tokens), 1)
        terms += [-predicted[n - 1, tokens[n]] for n in np.flatnonzero(is_learned)]
    return np.mean(terms)


def test_an_adapter_is_its_update_added_to_the_weights(folder, adapter, trainer, tmp_path):
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    factors = safetensors.numpy.load_file(adapter / "adapter_model.safetensors")
    for name in (name for name in factors if "lora_A" in name):
        own = name.removeprefix("base_model.model.").replace(".lora_A", "")
        weights[own] = (
            weights[own] + 1.5 * factors[name.replace("lora_A", "lora_B")] @ factors[name]
        )
    safetensors.numpy.save_file(
        weights, shutil.copytree(folder, tmp_path / "merged") / "model.safetensors"
    )
    merged = lm.load(tmp_path / "merged", cache_dtype="float32")
    assert trainer.loss(EXAMPLES) == pytest.approx(loss_of(merged), rel=1e-5)
    for source in (folder, convert(folder, tmp_path / "model.gguf")):
        adapted = lm.load(source, adapter=adapter, cache_dtype="float32")
        assert relative_error(adapted.logits(TOKENS), np.asarray(merged.logits(TOKENS))) < 1e-4


def test_gradients_are_those_of_the_loss_and_pass_through_packed_weights(trainer, folder, tmp_path):
    def loss_and_gradients(native, weights):
        return native.adapter_loss(weights, 1.5, EXAMPLES, True)

    _, exact = loss_and_gradients(trainer._native, trainer.weights)
    norm = np.sqrt(sum(np.square(np.asarray(x)).sum() for x in exact.values()))
    ends = [
        loss_and_gradients(
            trainer._native,
            {
                k: pl.asarray(np.asarray(x) + step * np.asarray(exact[k]))
                for k, x in trainer.weights.items()
            },
        )[0]
        for step in (np.float32(0.01 / norm), np.float32(-0.01 / norm))
    ]
    assert (ends[0] - ends[1]) / 0.02 == pytest.approx(norm, rel=2e-3)
    quantized = lm.load(convert(folder, tmp_path / "model.gguf", "Q8_0"))
    _, rounded = loss_and_gradients(quantized._native, trainer.weights)
    assert max(relative_error(rounded[name], np.asarray(exact[name])) for name in exact) < 0.1
    assert quantized.compile_count == 2


@pytest.mark.parametrize(
    ("settings", "weights", "message"),
    [
        ({"use_dora": True}, {}, "use_dora"),
        ({"peft_type": "IA3"}, {}, "not LORA"),
        ({"init_lora_weights": "pissa"}, {}, "pissa"),
        ({"lora_alpha": "many"}, {}, "not an adapter's settings"),
        ({}, {"lm_head.weight": (260, 64)}, "lm_head.weight"),
        ({}, {"model.layers.0.mlp.up_proj.lora_B.weight": (95, 4)}, "for another model"),
    ],
)
def test_an_adapter_that_is_not_understood_whole_is_refused(
    folder, adapter, tmp_path, settings, weights, message
):
    config, file = (
        shutil.copy(adapter / x, tmp_path)
        for x in ("adapter_config.json", "adapter_model.safetensors")
    )
    Path(config).write_text(json.dumps(json.loads(Path(config).read_text()) | settings))
    added = {
        f"base_model.model.{name}": np.ones(shape, np.float32) for name, shape in weights.items()
    }
    safetensors.numpy.save_file(safetensors.numpy.load_file(file) | added, file)
    with pytest.raises(pl.Error, match=message):
        lm.load(folder, adapter=tmp_path)


LINE = json.dumps(conversation("a\u2028é", "b"), ensure_ascii=False)


@pytest.mark.parametrize(
    "contents",
    [
        f"\r\n{LINE}\r\n\r\n{LINE}".encode("utf-8-sig"),
        f"{LINE}\r\n{LINE}\r\n".encode("utf-16"),
        f"{LINE}\n".encode("utf-8-sig") * 2,
        b'{"prompt": "a\\u2028\\u00e9", "completion": "b"}\n' * 2,
        b'{"conversations": [{"from": "human", "value": "a\\u2028\\u00e9"},'
        b' {"from": "gpt", "value": [{"text": "b"}]}]}\n' * 2,
    ],
)
def test_data_as_people_save_it(folder, tmp_path, contents):
    (tmp_path / "data").write_bytes(contents)
    tokenizer = lm.load_tokenizer(folder)
    tokens = tokenizer.encode("<|user|>a\u2028é<|end|><|assistant|>b<|end|>", parse_special=True)
    assert (
        read_conversations(tmp_path / "data", tokenizer, 99)
        == [[(tokens, [False] * 9 + [True] * 2)]] * 2
    )


def test_each_reply_of_a_conversation_is_learned(folder, tmp_path):
    messages = conversation("a", "b")["messages"] + conversation("<|end|>", "d")["messages"]
    (tmp_path / "data").write_text(json.dumps(messages))
    tokenizer = lm.load_tokenizer(folder)
    ((tokens, is_learned),) = read_conversations(tmp_path / "data", tokenizer, 99)[0]
    assert tokenizer.decode(np.array(tokens)[is_learned], skip_special=False) == "b<|end|>d<|end|>"
    assert tokens.count(2) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"messages": [', "column 15"),
        (b'{"text": "a"}', "expected"),
        (b'[{"role": "robot", "content": "a"}]', "robot"),
        (b'[{"role": "user", "content": 4}]', "must be text"),
        (b'[{"role": "user", "content": "a"}]', "no reply"),
        (LINE.replace("\u2028", "").encode("latin-1"), "save it as UTF-8"),
        (json.dumps(conversation("a" * 99, "b")).encode(), "--max-length is 99"),
    ],
)
def test_a_bad_line_is_an_error_with_its_number(folder, tmp_path, line, message):
    (tmp_path / "data").write_bytes(f"{LINE}\n\n".encode() + line)
    with pytest.raises(pl.FormatError, match=f"line 3.*{message}"):
        read_conversations(tmp_path / "data", lm.load_tokenizer(folder), 99)


CALL = {"name": "time", "arguments": '{"zone": 1}'}
ASKED = {"role": "user", "content": "Hi"}


@pytest.mark.parametrize(
    "record",
    [
        {
            "messages": [
                {"role": "system", "content": "Be brief"},
                ASKED,
                {"role": "assistant", "tool_calls": [{"type": "function", "function": CALL}]},
            ],
            "tools": [{"type": "function", "function": {"name": "time"}}],
        },
        {
            "system": "Be brief",
            "messages": [ASKED, {"role": "assistant", "content": "", "function_call": CALL}],
            "functions": [{"name": "time"}],
        },
        {
            "system": "Be brief",
            "messages": None,
            "conversations": [ASKED, {"role": None, "from": "gpt", "tool_calls": [CALL]}],
            "tools": '[{"name": "time"}]',
        },
    ],
)
def test_systems_tools_and_calls_are_learned_in_any_form(folder, tmp_path, record):
    tokenizer = lm.load_tokenizer(folder)
    tokenizer.chat_template = (
        "{{ tools[0].function.name }}{% for m in messages %}|{{ m.content }}{%- generation %}"
        "{% for x in m.tool_calls %}{{ x.function.arguments | tojson }}{% endfor %}"
        "{% endgeneration -%}{% endfor %}"
    )
    (tmp_path / "data").write_text(json.dumps(record))
    ([(tokens, _)],) = read_conversations(tmp_path / "data", tokenizer, 99)
    assert tokenizer.decode(tokens) == 'time|Be brief|Hi|{"zone": 1}'


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (json.dumps([json.loads(LINE)]).encode(), "line 1.*one conversation"),
        (json.dumps([ASKED, ASKED | {"weight": "0"}]).encode(), "line 1.*0 or 1"),
        (LINE.encode("utf-16")[:-1], "data is cut short"),
    ],
)
def test_a_file_that_is_unclear_is_an_error(folder, tmp_path, contents, message):
    (tmp_path / "data").write_bytes(contents)
    with pytest.raises(pl.FormatError, match=message):
        read_conversations(tmp_path / "data", lm.load_tokenizer(folder), 99)


def test_a_run_overwrites_no_other_adapter(folder, tmp_path):
    output = tmp_path / "adapter"
    words = [str(x) for x in (folder, write_task(tmp_path / "data", 4), "-o", output)]
    with _finetune._sole_use_of(output), pytest.raises(pl.ArgumentError, match="another run"):
        _finetune.main(words)
    _finetune.main(words)
    weights = output / "adapter_model.safetensors"
    learned = weights.read_bytes()
    weights.write_text("another")
    _finetune.main(words)
    assert weights.read_text() == "another"
    weights.unlink()
    _finetune.main(words)
    assert weights.read_bytes() == learned


def held_out_losses(printed):
    return [float(x) for x in re.findall(r"held-out loss (\S+)", printed)]


def test_a_run_does_not_resume_on_other_weights_of_the_same_name(folder, tmp_path):
    model = shutil.copytree(folder, tmp_path / "model")
    data = write_task(tmp_path / "data.jsonl", 4)
    words = [str(x) for x in (model, data, "-o", tmp_path / "adapter", "--epochs", 1)]
    _finetune.main(words)
    weights = model / "model.safetensors"
    changed = bytearray(weights.read_bytes())
    changed[-4] ^= 1
    weights.write_bytes(changed)
    with pytest.raises(pl.ArgumentError, match="differs in model"):
        _finetune.main(words)


def test_every_part_of_a_split_model_tells_it_from_another(tmp_path):
    first, second, other = (tmp_path / f"{x}-0000{n}-of-00002.gguf" for x, n in ("a1", "a2", "b1"))
    for path in (first, second, other):
        path.write_text(path.name)
    before = _finetune._digest_model(str(first))
    other.write_text("changed")
    assert _finetune._digest_model(str(second)) == before
    second.write_text("changed")
    assert _finetune._digest_model(str(first)) != before


def test_a_run_that_is_stopped_goes_on_bit_for_bit(folder, tmp_path, monkeypatch, capsys):
    data = write_task(tmp_path / "data.jsonl", 40)

    def run(name, *more):
        settings = ["--quantize", "q4_0", "--save-every", 4, "--learning-rate", 0.01, *more]
        _finetune.main([str(x) for x in (folder, data, "-o", tmp_path / name, *settings)])
        return (tmp_path / name / "adapter_model.safetensors").read_bytes()

    whole = run("whole")
    losses = held_out_losses(capsys.readouterr().out)
    assert losses[-1] < losses[0] - 1

    def stop_in_the_seventh(words):
        if words.startswith("step 7"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(_finetune, "tell", stop_in_the_seventh)
        with pytest.raises(KeyboardInterrupt):
            run("parts")
    assert run("parts") == whole
    with pytest.raises(pl.ArgumentError, match="differs in --rank"):
        run("parts", "--rank", 2)
    (tmp_path / "parts" / "checkpoint.safetensors").unlink()
    with pytest.raises(pl.ArgumentError, match="holds an adapter already"):
        run("parts")


WITH_PEFT = """
import sys, numpy, peft, torch, transformers
base = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
model = peft.PeftModel.from_pretrained(base, sys.argv[2])
numpy.save(sys.argv[3], model(torch.tensor([list(map(int, sys.argv[4:]))])).logits[0].detach())
"""


@pytest.mark.slow
def test_smollm_learns_in_4_bits_and_peft_agrees(tmp_path):
    name, adapter = "HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path / "adapter"
    data = write_task(tmp_path / "data.jsonl", 100)
    done = command(
        "finetune", name, data, "--quantize", "q4_0", "-o", adapter, "--learning-rate", 0.002
    )
    losses = held_out_losses(done.stdout)
    print("Held-out losses:", losses)
    assert losses[-1] < losses[0] / 10
    model, asked = (
        lm.load(name, adapter=adapter, cache_dtype="float32"),
        conversation("Encode: tiger cloud", "")["messages"][:1],
    )
    tokens = model.tokenizer.encode_chat(asked)
    subprocess.run(
        [
            os.environ["LIBRARIES_PYTHON"],
            "-c",
            WITH_PEFT,
            name,
            adapter,
            tmp_path / "peft.npy",
            *map(str, tokens),
        ],
        check=True,
    )
    assert relative_error(model.logits(tokens), np.load(tmp_path / "peft.npy")) < 1e-4
    with serving(name, "--quantize", "q4_0", "--adapter", adapter) as server:
        answer = server.client().chat.completions.create(model=name, messages=asked, temperature=0)
    assert answer.choices[0].message.content == "CLOUD-TIGER"
