#include <fmt/format.h>

#include <cstring>
#include <random>

#include "commands.h"

namespace plait::cli {
namespace {

constexpr size_t largest_input_bytes = size_t{1} << 40;

void add_input(NamedTensors& inputs, const std::string& name, const Tensor& tensor) {
  if (inputs.emplace(name, tensor).second) return;
  throw ArgumentError(fmt::format("the input {:?} is given twice", name));
}

/// Names and paths may both hold "=", so the split is after the longest name that the model has.
std::optional<size_t> name_length(const Model& model, const std::string& argument) {
  std::optional<size_t> length;
  for (const TensorInfo& input : model.inputs()) {
    if (argument.starts_with(input.name + "=")) {
      length = std::max(length.value_or(0), input.name.size());
    }
  }
  std::error_code ignored;
  if (!length && argument.find('=') != std::string::npos &&
      !std::filesystem::exists(argument, ignored)) {
    return argument.find('=');
  }
  return length;
}

/// Floats are random, of either sign and between 1/2 and 1. Integers are 1, which makes a token id,
/// a token type and an open mask.
uint64_t made_up_bits(DType dtype, std::mt19937_64& random) {
  switch (dtype) {
    case DType::Float16: return 0x3800 | (random() & 0x83ff);
    case DType::BFloat16: return 0x3f00 | (random() & 0x807f);
    case DType::Float32: return 0x3f000000 | (random() & 0x807fffff);
    case DType::Float64: return 0x3fe0000000000000 | (random() & 0x800fffffffffffff);
    default: return 1;
  }
}

Tensor make_input(const TensorInfo& input, const DimensionSizes& sizes) {
  if (input.is_sequence || input.key_dtype) {
    throw UnsupportedError(fmt::format(
        "the input {:?} is a sequence or a map, which the command cannot give", input.name));
  }
  if (!input.shape) {
    throw ArgumentError(
        fmt::format("the model gives no shape for {:?}, so it must come from a file", input.name));
  }
  const size_t width = (bit_width(input.dtype) + 7) / 8;
  std::vector<int64_t> shape;
  size_t byte_count = width;
  for (const Dimension& dimension : *input.shape) {
    shape.push_back(dimension.size ? *dimension.size
                                   : sizes.at(dimension_name(input, shape.size())));
    if (__builtin_mul_overflow(byte_count, shape.back(), &byte_count) ||
        byte_count > largest_input_bytes) {
      throw ArgumentError(fmt::format("the input {:?} would be too large", input.name));
    }
  }
  if (input.dtype == DType::String)
    return {shape, std::vector<std::string>(byte_count / width, "1")};
  if (bit_width(input.dtype) < 8) byte_count = (byte_count * bit_width(input.dtype) + 7) / 8;
  std::vector<std::byte> bytes(byte_count);
  std::mt19937_64 random(byte_count);
  for (size_t at = 0; at < byte_count; at += width) {
    const uint64_t bits = made_up_bits(input.dtype, random);
    std::memcpy(&bytes[at], &bits, std::min(width, sizeof(bits)));
  }
  return {input.dtype, shape, bytes};
}

}  // namespace

NamedTensors read_inputs(const Model& model, const InputOptions& options) {
  NamedTensors inputs;
  for (const std::string& argument : options.files) {
    if (const std::optional<size_t> length = name_length(model, argument)) {
      add_input(inputs, argument.substr(0, *length), load_npy(argument.substr(*length + 1)));
    } else if (argument.ends_with(".npz")) {
      for (const auto& [name, tensor] : load_npz(argument)) add_input(inputs, name, tensor);
    } else if (model.inputs().size() == 1) {
      add_input(inputs, model.inputs()[0].name, load_npy(argument));
    } else {
      throw ArgumentError(fmt::format("the model has {} inputs, so write NAME={}",
                                      model.inputs().size(), argument));
    }
  }
  return inputs;
}

NamedTensors read_or_make_inputs(const Model& model, const InputOptions& options) {
  const NamedTensors given = read_inputs(model, options);
  std::optional<std::string> first_fault;
  for (const DimensionSizes& sizes : guess_sizes(model, given, options)) {
    NamedTensors inputs = given;
    for (const TensorInfo& input : model.inputs()) {
      if (!inputs.contains(input.name)) inputs.emplace(input.name, make_input(input, sizes));
    }
    try {
      model.explain(inputs);
      return inputs;
    } catch (const ArgumentError& error) {
      if (!first_fault) first_fault = error.what();
    }
  }
  throw ArgumentError(first_fault.value() +
                      ". Give the inputs in files, or their sizes with --dim");
}

}  // namespace plait::cli
