"""OpenAI's own client, against a real server."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import jsonschema
import numpy as np
import openai
import pytest
import scipy.special

import plait
from plait import lm
from plait.lm._server.encoder import Encoder
from plait.lm._server.grammars import Grammars
from plait.lm._server.protocol import Function
from plait.lm._server.replies import Reply
from plait.lm._tokenizer import StreamDecoder
from tests.support.encoders import MINILM, download
from tests.support.serving import serving, write_chat_model

HELLO = [{"role": "user", "content": "Héllo"}]
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 6},
        "days": {"type": "array", "items": {"$ref": "#/$defs/day"}, "maxItems": 3},
        "unit": {"enum": ["°C", "°F", None]},
    },
    "required": ["city", "days", "unit"],
    "additionalProperties": False,
    "$defs": {"day": {"type": "integer", "minimum": 1, "maximum": 31}},
}
TOOLS = [
    {"type": "function", "function": {"name": "forecast", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "time", "description": "The time of day."}},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="module")
def model(folder):
    return lm.load(folder)


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, "--slots", 32) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return server.client()


def chat(client, messages=HELLO, **options):
    return client.chat.completions.create(model="tiny", messages=messages, **{"seed": 1} | options)


def test_models(client):
    assert [x.id for x in client.models.list()] == [client.models.retrieve("tiny").id]
    with pytest.raises(openai.NotFoundError, match="this path has 'tiny'"):
        client.completions.create(model="other", prompt="a")


def test_a_chat_is_the_librarys_whole_and_as_a_stream(client, model):
    expected = "".join(model.chat(HELLO, max_tokens=40, temperature=1, seed=1))
    whole = chat(client, max_completion_tokens=40)
    *chunks, last = chat(client, max_tokens=40, stream=True, stream_options={"include_usage": True})
    assert whole.choices[0].message.content == expected
    assert "".join(x.choices[0].delta.content for x in chunks) == expected
    assert [x.choices[0].finish_reason for x in chunks] == [None] * 39 + ["length"]
    assert whole.usage == last.usage
    assert (last.usage.prompt_tokens, last.usage.total_tokens) == (9, 49)


def test_completions_of_several_prompts(client, model):
    prompts = [model.tokenizer.encode("ab"), [70, 71, 72]]
    answer = client.completions.create(model="tiny", prompt=prompts, n=2, seed=5, logprobs=2)
    assert answer.usage.prompt_tokens == 5
    for choice in answer.choices:
        prompt = prompts[choice.index // 2]
        tokens = list(
            model.generate(prompt, max_tokens=16, temperature=1, seed=5 + choice.index % 2)
        )
        assert choice.text == model.tokenizer.decode(tokens)
        exact = scipy.special.log_softmax(model.logits(prompt + tokens), 1)[len(prompt) - 1 : -1]
        np.testing.assert_allclose(
            choice.logprobs.token_logprobs, exact[range(len(tokens)), tokens], atol=1e-3
        )
        best = [max(top.values()) for top in choice.logprobs.top_logprobs]
        np.testing.assert_allclose(best, exact.max(1), atol=1e-3)


def test_log_probabilities_spell_the_reply(client):
    choice = chat(
        client,
        max_tokens=9,
        temperature=0,
        logprobs=True,
        top_logprobs=3,
        logit_bias=dict.fromkeys(range(4), -100),
    ).choices[0]
    entries = choice.logprobs.content
    assert (
        b"".join(bytes(x.bytes) for x in entries).decode(errors="replace") == choice.message.content
    )
    assert all(len(x.top_logprobs) == 3 and x.logprob <= x.top_logprobs[0].logprob for x in entries)


def test_stop_strings_biases_and_penalties(client, model):
    letters = dict.fromkeys(model.tokenizer.encode("abc"), 100)
    text = (
        chat(client, max_tokens=60, logit_bias=letters, frequency_penalty=2)
        .choices[0]
        .message.content
    )
    assert all(17 <= text.count(letter) <= 23 for letter in "abc")
    stop = text[20:24]
    chunks = list(
        chat(
            client,
            max_tokens=60,
            logit_bias=letters,
            frequency_penalty=2,
            stop=[stop, text[:5] + "x"],
            stream=True,
        )
    )
    assert "".join(x.choices[0].delta.content for x in chunks) == text[: text.index(stop)]
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_answers_under_a_schema_validate(client):
    form = {"type": "json_schema", "json_schema": {"name": "forecast", "schema": SCHEMA}}
    choices = [
        x
        for seed in (0, 100)
        for x in chat(client, response_format=form, n=16, seed=seed, temperature=2).choices
    ]
    for choice in choices:
        assert choice.finish_reason == "stop"
        jsonschema.validate(json.loads(choice.message.content), SCHEMA)
    assert len({choice.message.content for choice in choices}) > 16
    form["json_schema"]["schema"] = {
        "type": "array",
        "uniqueItems": True,
        "x-guidance": {"lenient": True},
    }
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        chat(client, response_format=form)


def test_tool_calls(client):
    choices = chat(client, tools=TOOLS, tool_choice="required", n=12, temperature=2).choices
    calls = [choice.message.tool_calls[0] for choice in choices]
    assert {choice.finish_reason for choice in choices} == {"tool_calls"}
    assert {call.function.name for call in calls} == {"forecast", "time"}
    for call in calls:
        jsonschema.validate(
            json.loads(call.function.arguments),
            SCHEMA if call.function.name == "forecast" else {"const": {}},
        )
    named = {"type": "function", "function": {"name": "time"}}
    with client.chat.completions.stream(
        model="tiny", messages=HELLO, tools=TOOLS, tool_choice=named
    ) as stream:
        message = stream.get_final_completion().choices[0].message
    assert [(x.function.name, x.function.arguments) for x in message.tool_calls] == [("time", "{}")]
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "noon"}
    before, after = (
        chat(client, x, tools=TOOLS, max_tokens=1).usage for x in (HELLO, [*HELLO, message, result])
    )
    assert after.prompt_tokens > before.prompt_tokens + len('{"name": "time", "arguments": {}}noon')


@pytest.mark.parametrize("value", ["a<|end|>b", "<|user|>", {"$ref": "#/x"}])
def test_a_literal_in_a_schema_stays_text(client, value):
    schema = {
        "$id": "urn:example:one",
        "properties": {"a": {"$ref": "#/$defs/a"}},
        "required": ["a"],
        "additionalProperties": False,
        "$defs": {"a": {"const": value}},
    }
    form = {"type": "json_schema", "json_schema": {"schema": schema | {"type": "object"}}}
    assert json.loads(chat(client, response_format=form).choices[0].message.content) == {"a": value}
    tools = [{"type": "function", "function": {"name": "é", "parameters": schema}}]
    (call,) = chat(client, tools=tools, tool_choice="required").choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("é", {"a": value})


def test_results_of_tools_are_matched_to_calls_by_their_ids(client):
    def likelihood(*results):
        function = {"name": "time", "arguments": "{}"}
        calls = [{"id": x, "type": "function", "function": function} for x in "ab"]
        answers = [{"role": "tool", "tool_call_id": x, "content": y} for x, y in results]
        messages = [*HELLO, {"role": "assistant", "tool_calls": calls}, *answers]
        return chat(client, messages, max_tokens=1, logprobs=True).choices[0].logprobs

    assert likelihood("a1", "b2") == likelihood("b2", "a1") != likelihood("a2", "b1")


def test_a_special_token_as_a_stop_string(client):
    (choice,) = chat(client, max_tokens=5, logit_bias={1: 100}, stop="<|user|>").choices
    assert (choice.message.content, choice.finish_reason) == ("", "stop")


def test_a_share_of_zero_and_older_functions(client):
    nucleus, greedy = (chat(client, max_tokens=9, **x) for x in ({"top_p": 0}, {"temperature": 0}))
    assert nucleus.choices == greedy.choices
    with pytest.raises(openai.BadRequestError, match="give them as tools"):
        chat(client, functions=[{"name": "time"}])


def test_a_tokenizer_with_more_tokens_than_the_model(folder, tmp_path):
    file = shutil.copytree(folder, tmp_path / "tiny") / "tokenizer.json"
    description = json.loads(file.read_text())
    description["added_tokens"].append(
        description["added_tokens"][0] | {"id": 260, "content": "<i>"}
    )
    file.write_text(json.dumps(description))
    form = {"type": "json_schema", "json_schema": {"schema": {"const": "<i>"}}}
    with serving(file.parent) as server:
        assert chat(server.client(), response_format=form).choices[0].message.content == '"<i>"'


def test_a_model_that_chooses_to_call_two_tools(model):
    """Seeded weights never write the tag, so these tokens are given."""
    grammars, call = Grammars(model), '<tool_call>\n{"name": "time", "arguments": {}}\n</tool_call>'
    matcher = grammars.for_call([Function(name="time")])
    reply = Reply(
        0,
        StreamDecoder(model.tokenizer),
        grammars,
        [],
        call_matcher=matcher,
        allows_more_calls=True,
    )
    pieces = []
    for token in model.tokenizer.encode(f"1 <t 2{call}\n{call} More"):
        mask = reply.mask()
        assert mask is None or mask[token // 8] >> token % 8 & 1
        pieces.append(reply.add(SimpleNamespace(token=token, finish="")))
        if pieces[-1].finish:
            break
    assert "".join(piece.text for piece in pieces) == "1 <t 2"
    assert [call["index"] for piece in pieces for call in piece.calls] == [0, 1]
    assert pieces[-1].finish == "tool_calls"


def test_32_requests_get_what_they_get_alone_cached_or_not(client, model):
    def messages(n):
        return [
            {"role": "system", "content": "Be brief. " * 30 * (n % 3)},
            {"role": "user", "content": "Why? " * n},
        ]

    def ask(n):
        return chat(client, messages(n), seed=n, max_tokens=30 + n, top_p=0.95)

    alone = [
        "".join(model.chat(messages(n), seed=n, max_tokens=30 + n, top_p=0.95, temperature=1))
        for n in range(32)
    ]
    cached = []
    for _ in range(2):
        with ThreadPoolExecutor(32) as pool:
            answers = list(pool.map(ask, range(32)))
        assert [x.choices[0].message.content for x in answers] == alone
        cached.append(sum(x.usage.prompt_tokens_details.cached_tokens for x in answers))
    assert 0 < cached[0] < cached[1]


def test_embeddings(folder, minilm):
    texts = ["A cat sits on the mat.", "Short.", "A kitten rests on a rug."]
    name = "Xenova/all-MiniLM-L6-v2"
    with serving(folder, "--encoder", name) as server:
        create = partial(server.client().embeddings.create, model=name)
        vectors = np.array([x.embedding for x in create(input=texts).data])
        alone = create(input=texts[1], encoding_format="float", dimensions=64).data[0].embedding
        with pytest.raises(openai.BadRequestError, match="limit of 512 tokens"):
            create(input="word " * 600)
        with pytest.raises(openai.BadRequestError, match="send text"):
            create(input=[9906, 1917])
    tokens = np.int64([lm.load_tokenizer(minilm.parents[1]).encode(texts[1])])
    (states,) = plait.load(minilm)(
        input_ids=tokens, attention_mask=tokens**0, token_type_ids=0 * tokens
    ).values()
    mean = np.asarray(states)[0].mean(0)
    np.testing.assert_allclose(vectors[1], mean / np.linalg.norm(mean), atol=1e-5)
    np.testing.assert_allclose(alone, mean[:64] / np.linalg.norm(mean[:64]), atol=1e-5)
    assert vectors[0] @ vectors[2] > 0.5 > vectors[0] @ vectors[1]


def test_an_encoder_with_layers_outside_its_file_is_refused(minilm, tmp_path):
    (tmp_path / "model.onnx").symlink_to(minilm)
    shutil.copy(download(MINILM, "tokenizer.json"), tmp_path)
    modules = [{"type": f"sentence_transformers.models.{x}"} for x in ("Pooling", "Dense")]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(plait.UnsupportedError, match="a Dense module"):
        Encoder(str(tmp_path), None)
