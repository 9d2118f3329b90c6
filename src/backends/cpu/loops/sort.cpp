#include "backends/cpu/schedules.h"
#include "runtime/builtins/sorting.h"

namespace plait::cpu {
namespace {

class SortKernel : public KernelSource {
 public:
  explicit SortKernel(const Tensor& result)
      : shape_(shape_of(result)),
        rows_(std::make_shared<SortedRows>(
            SortedRows{input_of(result).dtype(), shape_.back(), as<Sort>(result)->descending})) {}

  Launch launch() const override {
    return {.kernel = {},
            .tasks = element_count(part(shape_, 0, count(shape_) - 1)),
            .scratch_bytes = rows_->scratch_bytes()};
  }

  LoadedKernel load(const std::string& /*compiled*/) const override { return {sort_rows, rows_}; }

 private:
  Shape shape_;
  std::shared_ptr<const SortedRows> rows_;
};

}  // namespace

std::unique_ptr<KernelSource> schedule_sort(const kernel::Request& request) {
  return std::make_unique<SortKernel>(request.group.body.outputs[0]);
}

}  // namespace plait::cpu
