"""Language models with seeded weights, and a converter to GGUF that shares nothing with Plait."""

import json
import math
import re

import gguf
import ml_dtypes  # noqa: F401 (With it, NumPy can read bfloat16 from safetensors.)
import numpy as np
import safetensors.numpy

SMALL = {
    "model_type": "llama",
    "vocab_size": 300,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": True,
    "eos_token_id": 2,
}
ARCHITECTURES = {
    "mistral": "llama",
    "qwen3_moe": "qwen3moe",
    "qwen3_5_text": "qwen35",
    "gemma3_text": "gemma3",
}


def write_random_decoder(folder, dtype=np.float32, **changes):
    """Writes a Hugging Face folder of a Llama, a Qwen3 or a Qwen3-MoE."""
    config = SMALL | changes
    rng = np.random.default_rng(0)
    width, depth = config["hidden_size"], config["head_dim"]
    queries, keys = (config[f"num_{kind}_heads"] * depth for kind in ("attention", "key_value"))
    weights = {}

    def add(name, *shape):
        values = rng.standard_normal(shape, np.float32)
        values = values * shape[-1] ** -0.5 if len(shape) > 1 else 1 + values / 8
        weights[f"{name}.weight"] = values.astype(dtype)

    def add_feed_forward(prefix, hidden):
        add(f"{prefix}.gate_proj", hidden, width)
        add(f"{prefix}.up_proj", hidden, width)
        add(f"{prefix}.down_proj", width, hidden)

    add("model.embed_tokens", config["vocab_size"], width)
    add("model.norm", width)
    for layer in range(config["num_hidden_layers"]):
        block = f"model.layers.{layer}"
        for name, rows in (("q", queries), ("k", keys), ("v", keys)):
            add(f"{block}.self_attn.{name}_proj", rows, width)
            if name != "v" and config["model_type"].startswith("qwen3"):
                add(f"{block}.self_attn.{name}_norm", depth)
        add(f"{block}.self_attn.o_proj", width, queries)
        add(f"{block}.input_layernorm", width)
        add(f"{block}.post_attention_layernorm", width)
        if experts := config.get("num_experts"):
            add(f"{block}.mlp.gate", experts, width)
            for expert in range(experts):
                add_feed_forward(f"{block}.mlp.experts.{expert}", config["moe_intermediate_size"])
        else:
            add_feed_forward(f"{block}.mlp", config["intermediate_size"])
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def first_of(config, *keys):
    return next((config[key] for key in keys if config.get(key) is not None), None)


def rope_of(config):
    rope = first_of(config, "rope_parameters", "rope_scaling") or {}
    return config | rope.get("full_attention", rope)


def write_settings(writer, config, architecture):
    width = first_of(config, "hidden_size", "n_embd")
    heads = first_of(config, "num_attention_heads", "n_head")
    depth = config.get("head_dim") or width // heads
    rope = rope_of(config)
    writer.add_block_count(first_of(config, "num_hidden_layers", "n_layer"))
    writer.add_context_length(first_of(config, "max_position_embeddings", "n_positions"))
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(config.get("intermediate_size", 4 * width))
    writer.add_head_count(heads)
    if architecture == "gpt2":
        return writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(depth)
    writer.add_value_length(depth)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(depth * (rope.get("partial_rotary_factor") or 1)))
    if rope.get("rope_type") in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if original := rope.get("original_max_position_embeddings"):
        writer.add_rope_scaling_orig_ctx_len(original)
    if rope.get("rope_type") == "longrope":
        stretch = config["max_position_embeddings"] / original
        writer.add_rope_scaling_attn_factors(math.sqrt(1 + math.log(stretch) / math.log(original)))
    if architecture == "gemma3":
        writer.add_sliding_window(config["sliding_window"])
    if architecture == "qwen3moe":
        writer.add_expert_count(first_of(config, "num_experts", "num_local_experts"))
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])
    if architecture == "qwen35":
        value_heads = config["linear_num_value_heads"]
        writer.add_ssm_conv_kernel(config["linear_conv_kernel_dim"])
        writer.add_ssm_state_size(config["linear_key_head_dim"])
        writer.add_ssm_group_count(config["linear_num_key_heads"])
        writer.add_ssm_time_step_rank(value_heads)
        writer.add_ssm_inner_size(value_heads * config["linear_value_head_dim"])
        writer.add_rope_dimension_sections([*rope["mrope_section"], 0])
    return None


def rope_tensors(config):
    rope = rope_of(config)
    if rope.get("rope_type") == "longrope":
        return {f"rope_factors_{x}.weight": rope[f"{x}_factor"] for x in ("long", "short")}
    if rope.get("rope_type") != "llama3":
        return {}
    speeds = rope["rope_theta"] ** -np.linspace(0, 1, config["head_dim"] // 2, endpoint=False)
    turns = rope["original_max_position_embeddings"] * speeds / (2 * np.pi)
    own = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return {"rope_freqs.weight": 1 / (own + (1 - own) / rope["factor"])}


def swap_blocks(x, axis, outer, inner):
    """Reads `axis` as [outer, inner, rest], and gives it as [inner, outer, rest]."""
    x = np.moveaxis(x, axis, 0)
    blocks = x.reshape(outer, inner, -1, *x.shape[1:])
    return np.moveaxis(blocks.swapaxes(0, 1).reshape(x.shape), 0, axis)


def delta_rule_weight(name, x, config):
    """In GGUF, the value heads that share a key head lie apart."""
    key_heads = config["linear_num_key_heads"]
    group = config["linear_num_value_heads"] // key_heads
    x = -np.exp(x) if name.endswith("A_log") else x.squeeze()
    if ".norm." in name:
        return x
    if "out_proj" in name:
        return swap_blocks(x, 1, key_heads, group)
    kept = 2 * key_heads * config["linear_key_head_dim"] if re.search("qkv|conv1d", name) else 0
    return np.concatenate([x[:kept], swap_blocks(x[kept:], 0, key_heads, group)])


def converted_weight(name, x, config, architecture):
    if architecture == "llama" and re.search(r"[qk]_proj", name):
        halves = x.reshape(-1, 2, config["head_dim"] // 2, x.shape[1])
        return halves.swapaxes(1, 2).reshape(x.shape)
    if "linear_attn." in name:
        return delta_rule_weight(name, x, config)
    if architecture in ("gemma3", "qwen35") and name.endswith("norm.weight"):
        return x + 1
    return x.T if ".c_" in name else x


def with_stacked_experts(weights):
    stacks = {}
    for name in [name for name in weights if re.search(r"experts\.\d", name)]:
        before, number, after = re.split(r"(?<=experts)\.(\d+)", name)
        stacks.setdefault(before + after, {})[int(number)] = weights.pop(name)
    return weights | {name: np.stack([x[n] for n in sorted(x)]) for name, x in stacks.items()}


def write_vocabulary(writer, folder, config):
    if not (folder / "tokenizer.json").exists():
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(config["vocab_size"])
        if config.get("eos_token_id") is not None:
            writer.add_eos_token_id(config["eos_token_id"])
        return
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2" if config["model_type"] == "gpt2" else "smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if number in special else 1 for number in range(len(tokens))])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([x if isinstance(x, str) else " ".join(x) for x in merges])
    writer.add_eos_token_id(config["eos_token_id"])
    if chat := json.loads((folder / "tokenizer_config.json").read_text()).get("chat_template"):
        writer.add_chat_template(chat)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(folder, path, kind="F32", **writer_options):
    """Writes a Hugging Face folder as a GGUF file, whose matrices are of this `kind`."""
    config = json.loads((folder / "config.json").read_text())
    if "hidden_size" in config:
        config.setdefault("head_dim", config["hidden_size"] // config["num_attention_heads"])
    architecture = ARCHITECTURES.get(config["model_type"], config["model_type"])
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    write_settings(writer, config, architecture)
    write_vocabulary(writer, folder, config)
    (number,) = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, first_of(config, "num_hidden_layers", "n_layer"))
    weights = with_stacked_experts(safetensors.numpy.load_file(folder / "model.safetensors"))
    for name in [name for name in weights if not name.endswith(".attn.bias")]:
        x = converted_weight(name, weights.pop(name).astype(np.float32), config, architecture)
        name = name.replace("language_model.", "").replace("dt_bias", "dt_proj.bias")
        renamed = names.get_name(name, try_suffixes=(".weight", ".bias"))
        is_plain = x.ndim < 2 or re.search("conv1d|gate_inp|position_embd", renamed)
        own = gguf.GGMLQuantizationType["F32" if is_plain else kind]
        writer.add_tensor(renamed, gguf.quantize(np.ascontiguousarray(x), own), raw_dtype=own)
    for name, factors in rope_tensors(config).items():
        writer.add_tensor(name, np.asarray(factors, np.float32))
    finish(writer)
    return path
