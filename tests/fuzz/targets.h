#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

// What libFuzzer can feed. A target may throw plait::Error, and anything else is a finding.

namespace plait::fuzz {

void onnx_file(std::string_view bytes);
void whole_model(std::string_view bytes);
void npy_file(std::string_view bytes);
void safetensors_file(std::string_view bytes);
void gguf_file(std::string_view bytes);
void paddle_program(std::string_view bytes);
void cache_entry(std::string_view bytes);

/// Changes one field at any depth, and keeps the lengths around it right.
std::string mutated_message(std::string_view message, uint32_t seed);
/// libFuzzer's own mutation.
std::string mutated_bytes(std::string bytes);

/// Of this process alone, and removed when it exits.
const std::filesystem::path& scratch_folder();

/// Ends the process unless `holds`.
void expect(bool holds, std::string_view claim);

}  // namespace plait::fuzz
