#include <cmath>

#include "gpu_support.h"
#include "plait/math.h"

namespace plait::testing {
namespace {

/// A vector in a context's memory.
template <class T>
class FarVector {
 public:
  FarVector(const math::Context& context, const std::vector<T>& values)
      : context_(context), size_(std::ssize(values)), memory_(context.allocate(size_ * sizeof(T))) {
    context.copy_to_device(data(), values.data(), size_ * sizeof(T));
  }

  T* data() const { return reinterpret_cast<T*>(memory_.get()); }
  std::vector<T> read() const {
    std::vector<T> values(size_);
    context_.copy_to_host(values.data(), data(), size_ * sizeof(T));
    return values;
  }

 private:
  const math::Context& context_;
  int64_t size_;
  std::shared_ptr<std::byte> memory_;
};

using GpuMath = GpuTest;

TEST_P(GpuMath, WorksInPlaceAndOffAWholeVector) {
  const math::Context context(GetParam());
  for (const int64_t n : {1, 17, 1067}) {
    std::vector<float> values(n + 2);
    std::iota(values.begin(), values.end(), 0);
    const FarVector x(context, values);
    math::square(n, x.data() + 1, x.data() + 1, context);
    math::negative(n, x.data(), x.data(), context);
    for (int64_t k = 0; k <= n; ++k) values[k] *= k < n ? -values[k] : values[k];
    EXPECT_EQ(x.read(), values);
  }
}

TEST_P(GpuMath, CoefficientsComeByValueOrFromTheDevice) {
  const math::Context context(GetParam());
  const FarVector<float> x(context, {1, 2, 3});
  const FarVector<float> y(context, {10, 20, 30});
  const FarVector<double> b(context, {0.5});
  math::axpby(3, 2, x.data(), b.data(), y.data(), context);
  EXPECT_EQ(y.read(), (std::vector<float>{7, 14, 21}));
  const FarVector<int8_t> bytes(context, {0, 0});
  const FarVector<float> large(context, {300});
  math::fill(2, large.data(), bytes.data(), context);
  EXPECT_EQ(bytes.read(), (std::vector<int8_t>{127, 127}));
}

TEST_P(GpuMath, ACoefficientIsReadBeforeItIsOverwritten) {
  const math::Context context(GetParam());
  const FarVector x(context, std::vector<float>(5000, 3));
  math::scale(5000, x.data() + 2500, x.data(), x.data(), context);
  EXPECT_EQ(x.read(), std::vector<float>(5000, 9));
}

TEST_P(GpuMath, ComplexNumbersAreReplacedInPlace) {
  using Complex = std::complex<float>;
  const math::Context context(GetParam());
  const FarVector<Complex> x(context, {{1, 2}, {3, -1}});
  math::square(2, x.data(), x.data(), context);
  EXPECT_EQ(x.read(), (std::vector<Complex>{{-3, 4}, {8, -6}}));
}

TEST(OpenClMath, RefusesTheHostsMemoryAndStreams) {
  std::vector<float> x(4);
  EXPECT_THROW(math::exp(4, x.data(), x.data(), math::Context("opencl")), ArgumentError);
  EXPECT_THROW(math::Context("opencl", x.data()), ArgumentError);
}

INSTANTIATE_TEST_SUITE_P(On, GpuMath, gpu_kinds(), kind_name);

}  // namespace
}  // namespace plait::testing
