#include <array>
#include <limits>
#include <numeric>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <vector>

#include "targets.h"

// Nearly every change of bytes breaks a length, and then only the first lines of the reader run.

namespace plait::fuzz {
namespace {

using Random = std::minstd_rand;

constexpr int deepest_field = 12;
constexpr auto odd_numbers = std::to_array<int64_t>(
    {0, 1, 2, 3, 4, 5, 7, 9, 16, 17, -1, -2, -3, int64_t{1} << 31, int64_t{1} << 32,
     int64_t{1} << 62, std::numeric_limits<int64_t>::max(), std::numeric_limits<int64_t>::min()});

/// Each with its tag. None if it is no message.
std::vector<std::string> fields_of(std::string_view message) {
  std::vector<std::string> fields;
  try {
    protozero::pbf_reader reader(message.data(), message.size());
    for (size_t start = 0; reader.next(); start += fields.back().size()) {
      reader.skip();
      fields.emplace_back(message.substr(start, message.size() - reader.length() - start));
    }
  } catch (const protozero::exception&) {
    return {};
  }
  return fields;
}

std::string mutated_fields(std::string_view message, Random& random, int depth);

std::string mutated_field(const std::string& field, Random& random, int depth) {
  protozero::pbf_reader reader(field);
  reader.next();
  const uint32_t tag = reader.tag();
  std::string result;
  protozero::pbf_writer writer(result);
  if (reader.wire_type() == protozero::pbf_wire_type::varint) {
    const auto nearby = static_cast<int64_t>(reader.get_uint64() + random() % 5 - 2);
    writer.add_int64(tag, random() % 3 == 0 ? nearby : odd_numbers[random() % odd_numbers.size()]);
  } else if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
    writer.add_string(tag, mutated_fields(reader.get_string(), random, depth + 1));
  } else {
    result = mutated_bytes(field);
    result.resize(field.size());
  }
  return result;
}

std::string mutated_fields(std::string_view message, Random& random, int depth) {
  std::vector<std::string> fields = fields_of(message);
  if (fields.empty() || depth == deepest_field) return mutated_bytes(std::string(message));
  // Long fields have more in them, but a weight must not take every turn.
  std::vector<double> weights;
  weights.reserve(fields.size());
  for (const std::string& field : fields) weights.push_back(std::min<double>(field.size() + 8, 96));
  std::string& field = fields[std::discrete_distribution(weights.begin(), weights.end())(random)];
  switch (random() % 24) {
    case 0: field.clear(); break;
    case 1: field += field; break;
    case 2: std::swap(field, fields[random() % fields.size()]); break;
    default: field = mutated_field(field, random, depth);
  }
  return std::accumulate(fields.begin(), fields.end(), std::string());
}

}  // namespace

std::string mutated_message(std::string_view message, uint32_t seed) {
  Random random(seed);
  return mutated_fields(message, random, 0);
}

}  // namespace plait::fuzz
