#include "compiler/kernels.h"

#include <atomic>

#include "base/text.h"
#include "compiler/devices.h"
#include "compiler/kernel_cache.h"
#include "graph/printer.h"
#include "runtime/threads/cancellation.h"

namespace plait {
namespace {

std::string request_text(const kernel::Request& request) {
  const auto strides = map_each(request.strides, [](const Shape& list) { return join(list); });
  const kernel::RowTile row_tile = request.row_tile.value_or(kernel::RowTile());
  return text("{} {} {}; {}\n{}\n{} {}; {}\n{}", request.group.schedule, request.yields_to_failure,
              join(request.group.row_axes), join(request.group.unrolling), join(strides, "; "),
              row_tile.first, row_tile.rows, join(request.origins),
              print(request.group.body, /*with_origins=*/false));
}

std::vector<Expr> spans_of(const kernel::Request& request) {
  const Tensors stored = joined(request.group.body.inputs, request.group.body.outputs);
  return map_each(sequence(0, count(stored)), [&](int n) {
    const Indices last = map_each(shape_of(stored[n]), [](const Expr& size) { return size - 1; });
    return (offset_of(last, request.strides[n]) + 1) * byte_width(stored[n].dtype());
  });
}

struct KernelCompiler {
  CompiledKernel compile(const kernel::Request& request) {
    try {
      return load(*backend.schedule(request), request);
    } catch (const UnsupportedError& obstacle) {
      if (backend.device() == nullptr) throw;
      CompiledKernel kernel = load(*backend_for({"cpu"})->schedule(request), request);
      kernel.fallback = obstacle.what();
      kernel.spans = spans_of(request);
      return kernel;
    }
  }

  CompiledKernel load(const KernelSource& source, const kernel::Request& request) {
    const std::string identity = source.identity();
    Launch launch = source.launch();
    if (launch.kernel.empty())
      launch.kernel = text("{}_{}", request.group.schedule, digest(identity).substr(0, 6));
    if (identity.empty()) return {launch, source.load({})};
    const std::string key = KernelCache::key_of(identity);
    return {.launch = launch,
            .code = source.load(find_or_compile(source, key, launch.kernel)),
            .key = key};
  }

  std::string find_or_compile(const KernelSource& source, const std::string& key,
                              const std::string& name) {
    if (dump.is_enabled()) {
      return source.compile([&](std::string_view suffix, std::string_view contents) {
        dump.file(text("{}.{}", name, suffix), contents);
      });
    }
    if (std::optional<std::string> found = cache.find(key)) return *std::move(found);
    std::string compiled = source.compile(nullptr);
    cache.store(key, compiled);
    if (KernelCache::is_trim_due_after(key)) is_trim_due = true;
    return compiled;
  }

  const Backend& backend;
  const Dump& dump;
  const KernelCache cache = KernelCache::from_environment();
  std::atomic<bool> is_trim_due = false;
};

}  // namespace

std::vector<CompiledKernel> compile_kernels(const std::vector<kernel::Request>& requests,
                                            const Backend& backend, int threads, const Dump& dump) {
  std::unordered_map<std::string, int> positions;
  std::vector<const kernel::Request*> distinct;
  const std::vector<int> chosen = map_each(requests, [&](const kernel::Request& request) {
    const auto [entry, is_new] = positions.emplace(request_text(request), count(distinct));
    if (is_new) distinct.push_back(&request);
    return entry->second;
  });
  KernelCompiler compiler{backend, dump};
  std::vector<CompiledKernel> kernels(distinct.size());
  // Only the caller can see a cancellation, and the other threads should stop with it.
  std::atomic<bool> has_failed = false;
  parallel_for(count(distinct), 1, threads, [&](int64_t begin, int64_t end, int /*thread*/) {
    for (int64_t n = begin; n < end && !has_failed; ++n) {
      try {
        poll_cancellation();
        kernels[n] = compiler.compile(*distinct[n]);
      } catch (...) {
        has_failed = true;
        throw;
      }
    }
  });
  if (compiler.is_trim_due) compiler.cache.trim();
  return map_each(chosen, [&](int position) { return kernels[position]; });
}

}  // namespace plait
