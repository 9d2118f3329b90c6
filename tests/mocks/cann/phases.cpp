#include <cstring>

#include "operators.h"

// The two phases of an operator, and the checks that all operators share.

namespace cann {

struct Executor {
  std::string symbol;
  Work work;
  std::vector<Range> touched;
  uint64_t workspace_size;
  bool is_repeatable = false;
  bool was_asked_to_repeat = false;
};

namespace {

Handles<Executor>& executors() {
  static auto* const all = new Handles<Executor>;
  return *all;
}

void require_separate(const std::vector<Range>& ranges) {
  for (const Range& written : ranges) {
    for (const Range& other : ranges) {
      if (written.is_written && &written != &other && written.overlaps(other)) {
        violate("an output or a workspace overlaps another argument");
      }
    }
  }
}

}  // namespace

void require(bool holds, const char* what) {
  if (!holds) throw Refusal{161002, std::string("expected ") + what};
}

void require_alike(const Tensor& first, const Tensor& second) {
  require(first.type == second.type && first.sizes == second.sizes, "equal types and shapes");
}

void require_axis(const Tensor& tensor, int64_t axis) {
  require(axis >= 0 && axis < tensor.rank(), "an axis of the tensor");
}

Tensor Call::use(T handle, bool is_written) {
  const Tensor& tensor = Descriptors::get().tensors.at(handle);
  require(tensor.rank() <= 8, "at most 8 axes");
  require(std::ranges::all_of(tensor.sizes, [](int64_t size) { return size > 0; }), "elements");
  const bool only_moves = name_ == "aclnnCast" || name_ == "aclnnInplaceCopy";
  require(only_moves || !lacks_type(tensor.type), "a type that this chip has");
  touched.push_back({tensor.address, tensor.range().bytes, is_written});
  if (is_written && tensor.count() * width_of(tensor.type) > tensor.range().bytes) {
    violate("an output repeats its elements");
  }
  return tensor;
}

std::vector<Tensor> Call::use(const std::vector<T>& handles, bool is_written) {
  std::vector<Tensor> tensors;
  tensors.reserve(handles.size());
  for (const T handle : handles) tensors.push_back(use(handle, is_written));
  require(!tensors.empty(), "a list with tensors");
  return tensors;
}

/// Operators with an odd number of tensors want a workspace, which grows with the first.
int plan(const FirstPhase& phase, const std::function<Work(Call&)>& check) {
  return guarded(phase.symbol, [&] {
    require_context();
    std::string name = phase.symbol;
    name.resize(name.size() - std::strlen("GetWorkspaceSize"));
    Call call(name);
    Work work = check(call);
    const uint64_t size =
        call.touched.size() % 2 * std::min<size_t>(call.touched[0].bytes, 1 << 16);
    *phase.workspace_size = size;
    *phase.executor = executors().add({name, std::move(work), call.touched, size});
  });
}

int launch(const char* symbol, void* workspace, uint64_t workspace_size, Executor* executor,
           void* stream) {
  const auto queue = [&] {
    Executor taken = executors().at(executor, "an executor is used twice");
    if (!taken.is_repeatable) executors().destroy(executor);
    if (taken.symbol != symbol) violate("an executor is given to another operator");
    if (workspace_size < taken.workspace_size) violate("a workspace is too small");
    const Range spare{reinterpret_cast<uintptr_t>(workspace), taken.workspace_size, true};
    if (spare.bytes > 0 && spare.begin % 32 != 0) violate("a workspace is not aligned");
    if (spare.bytes > 0) taken.touched.push_back(spare);
    require_separate(taken.touched);
    enqueue(stream, taken.touched, [spare, work = std::move(taken.work)] {
      if (spare.bytes > 0) std::memset(host_address(spare), 0xFF, spare.bytes);
      work();
    });
  };
  return guarded(symbol, queue, /*cleans_up=*/true);
}

extern "C" int32_t aclSetAclOpExecutorRepeatable(Executor* executor) {
  const auto mark = [&] {
    Executor& found = executors().at(executor);
    found.was_asked_to_repeat = true;
    if (found.symbol == "aclnnInplaceCopy") throw Refusal{561000, "a copy cannot be repeated"};
    found.is_repeatable = true;
  };
  return guarded(__func__, mark, /*cleans_up=*/true);
}

extern "C" int32_t aclDestroyAclOpExecutor(Executor* executor) {
  const auto destroy = [&] {
    if (!executors().at(executor, "a handle is freed twice").was_asked_to_repeat) {
      violate("an executor is destroyed that its launch would free");
    }
    executors().destroy(executor);
  };
  return guarded(__func__, destroy, /*cleans_up=*/true);
}

Work map_elements(const std::vector<Tensor>& inputs, const Tensor& output,
                  const std::function<Number(const Numbers&)>& function) {
  for (const Tensor& input : inputs) require(input.sizes == output.sizes, "equal shapes");
  return [=] {
    const std::vector<Elements> sources(inputs.begin(), inputs.end());
    const Elements target(output);
    Numbers values{};
    for_each_position(output.sizes, [&](const Ints& at) {
      for (size_t n = 0; n < sources.size(); ++n) values[n] = sources[n].get(at);
      target.set(at, function(values));
    });
  };
}

Work map_reals(Call& call, const std::vector<T>& inputs, T output,
               const std::function<Number(const Numbers&)>& function) {
  const std::vector<Tensor> given = call.in(inputs);
  const Tensor result = call.out(output);
  require(is_real(result.type), "floats");
  for (const Tensor& input : given) require_alike(input, result);
  return map_elements(given, result, function);
}

Number add_in(int type, Number x, Number y) {
  return is_real(type) ? static_cast<double>(x) + static_cast<double>(y)
                       : static_cast<Number>(bits_of(x) + bits_of(y));
}

Number multiply_in(int type, Number x, Number y) {
  return is_real(type) ? static_cast<double>(x) * static_cast<double>(y)
                       : static_cast<Number>(bits_of(x) * bits_of(y));
}

int64_t checked_index(Number index, int64_t size) {
  if (index < 0 || index >= size) violate("an index is negative or out of range");
  return static_cast<int64_t>(index);
}

}  // namespace cann
