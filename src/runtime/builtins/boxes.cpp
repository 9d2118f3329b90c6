#include "runtime/builtins/boxes.h"

#include <map>

#include "base/text.h"
#include "runtime/builtins/externs.h"

namespace plait {
namespace {

struct Box {
  int64_t tensors = 0;
  Sizes sizes;
  std::vector<std::byte> bytes;
};

/// Host steps run on the caller's thread.
thread_local std::map<int64_t, Box> open_boxes;
thread_local int64_t next_box_handle = 1;

void store_integer(int64_t value, const Array& array, int64_t position = 0) {
  Scalar::from_integer(value, DType::Int64).store(array.data(), position);
}

void fill_box(std::span<const Array> inputs, std::span<const Array> outputs,
              const Attributes& /*attributes*/) {
  const int64_t given = inputs[0].at(0).integer();
  const int64_t handle = given != 0 ? given : next_box_handle++;
  const Array& tensor = inputs[1];
  Box& box = open_boxes[handle];
  if (box.tensors > 0 && box.sizes != tensor.sizes) {
    fail<ArgumentError>("the rounds of a loop give [{}] and then [{}], which cannot be stacked",
                        join(box.sizes), join(tensor.sizes));
  }
  ++box.tensors;
  box.sizes = tensor.sizes;
  box.bytes.insert(box.bytes.end(), tensor.bytes().begin(), tensor.bytes().end());
  store_integer(handle, outputs[0]);
}

void report_box_sizes(std::span<const Array> inputs, std::span<const Array> outputs,
                      const Attributes& /*attributes*/) {
  const auto found = open_boxes.find(inputs[0].at(0).integer());
  for (int64_t n = 0; n < outputs[0].size(); ++n) {
    const auto size = [&](const Box& box) { return n == 0 ? box.tensors : box.sizes[n - 1]; };
    store_integer(found == open_boxes.end() ? 0 : size(found->second), outputs[0], n);
  }
}

void empty_box(std::span<const Array> inputs, std::span<const Array> outputs,
               const Attributes& /*attributes*/) {
  const auto entry = open_boxes.extract(inputs[0].at(0).integer());
  const auto bytes = entry ? std::span(entry.mapped().bytes) : std::span<std::byte>();
  if (bytes.size() != outputs[0].bytes().size()) {
    fail<Error>("internal error: a box of {} bytes is opened as {}", bytes.size(),
                outputs[0].type());
  }
  std::ranges::copy(bytes, outputs[0].data());
  store_integer(0, outputs[1]);
}

}  // namespace

void register_box_functions() {
  static std::once_flag once;
  std::call_once(once, [] {
    register_host_function(std::string(add_to_box), fill_box);
    register_host_function(std::string(measure_box), report_box_sizes);
    register_host_function(std::string(open_box), empty_box);
  });
}

BoxScope::BoxScope() : first_handle_(next_box_handle) {}

BoxScope::~BoxScope() {
  if (next_box_handle != first_handle_)
    open_boxes.erase(open_boxes.lower_bound(first_handle_), open_boxes.end());
}

}  // namespace plait
