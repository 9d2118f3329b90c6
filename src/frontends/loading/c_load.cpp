#include "base/text.h"
#include "export/loader/c_model.h"
#include "graph/primitives.h"
#include "plait/model.h"

// The one function of the C API that needs the compiler.

namespace plait {
namespace {

class CompiledModel : public plait_model {
 public:
  explicit CompiledModel(Model model) : model_(std::move(model)) {
    const auto described = [&](const TensorInfo& info) {
      if (!info.is_plain_tensor()) {
        fail<UnsupportedError>("{} is no plain tensor, which is all that the C API takes",
                               quote(info.name));
      }
      const auto size = [](const Dimension& dimension) { return dimension.size.value_or(-1); };
      plait_description description =
          describe(info.name, info.dtype,
                   info.shape ? std::optional(map_each(*info.shape, size)) : std::nullopt);
      if (!info.has_dtype) description.dtype = -1;
      return description;
    };
    inputs = map_each(model_.inputs(), described);
    outputs = map_each(model_.outputs(), described);
  }

  std::vector<Array> run(const std::vector<Array>& arrays) const override {
    const NamedTensors results = model_(feed_of(arrays));
    return map_each(model_.outputs(), [&](const TensorInfo& output) {
      const Tensor& result = results.at(output.name);
      eval({result});
      return array_of(result);
    });
  }

  int64_t peak_memory(const std::vector<Array>& arrays) const override {
    return model_.peak_memory(feed_of(arrays));
  }

 private:
  NamedTensors feed_of(const std::vector<Array>& arrays) const {
    NamedTensors feed;
    for (int n = 0; n < count(arrays); ++n) {
      feed[model_.inputs()[n].name] =
          Tensor::borrow(arrays[n].dtype, arrays[n].sizes, arrays[n].bytes());
    }
    return feed;
  }

  Model model_;
};

}  // namespace
}  // namespace plait

plait_status plait_load(const char* path, const char* device, int threads,
                        const plait_cancellation* cancellation, plait_model** model) {
  const auto load = [&] {
    plait::exports::require_pointer(path, "path");
    plait::exports::require_pointer(static_cast<const void*>(model), "model");
    const plait::LoadOptions options{device != nullptr ? device : "cpu",
                                     plait::exports::requested_threads(threads)};
    *model = new plait::CompiledModel(plait::load(std::filesystem::path(path), options));
  };
  return plait::exports::with_status(load, cancellation);
}
