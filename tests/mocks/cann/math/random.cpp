#include <random>

#include "operators.h"

namespace cann {
namespace {

template <class Distribution>
Work draw(const Tensor& target, uint64_t seed, uint64_t offset, Distribution distribution) {
  return [=]() mutable {
    std::mt19937_64 generator(seed);
    generator.discard(offset);
    const Elements elements(target);
    for_each_position(target.sizes,
                      [&](const Ints& at) { elements.set(at, distribution(generator)); });
  };
}

void require_mask(const Tensor& mask, const Tensor& values) {
  require(mask.type == uint8 && mask.sizes == Ints{(values.count() + 127) / 128 * 16},
          "a bit for each element, padded to 128");
}

/// The order of the bits is not documented, so it is not the obvious one.
int bit_for(size_t element) { return 0x80 >> (element % 8); }

}  // namespace

OPERATOR(InplaceUniform, T self, double from, double to, uint64_t seed, uint64_t offset) {
  return plan(FIRST_PHASE, [&](Call& call) {
    require(from < to, "a range");
    return draw(call.out(self), seed, offset, std::uniform_real_distribution(from, to));
  });
}

OPERATOR(InplaceNormal, T self, float mean, float deviation, int64_t seed, int64_t offset) {
  return plan(FIRST_PHASE, [&](Call& call) {
    require(deviation > 0 && offset % 4 == 0, "a deviation, and an offset in fours");
    return draw(call.out(self), seed, offset, std::normal_distribution<double>(mean, deviation));
  });
}

OPERATOR(InplaceRandom, T self, int64_t from, int64_t to, int64_t seed, int64_t offset) {
  return plan(FIRST_PHASE, [&](Call& call) {
    require(from < to, "a range");
    return draw(call.out(self), seed, offset, std::uniform_int_distribution(from, to - 1));
  });
}

OPERATOR(Dropout, T input, double p, bool train, int64_t seed, int64_t offset, T out, T mask_out) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const Tensor x = call.in(input);
    const Tensor result = call.out(out);
    const Tensor mask = call.out(mask_out);
    require(train && p >= 0 && p <= 1, "training, and a probability");
    require_alike(x, result);
    require_mask(mask, x);
    return [=] {
      std::mt19937_64 generator(seed + offset);
      std::vector<double> values = values_of(x);
      std::vector<double> bytes(mask.count());
      for (size_t n = 0; n < values.size(); ++n) {
        const bool stays = !std::bernoulli_distribution(p)(generator);
        values[n] = stays ? values[n] / (1 - p) : 0;
        bytes[n / 8] += stays ? bit_for(n) : 0;
      }
      assign(result, values);
      assign(mask, bytes);
    };
  });
}

OPERATOR(DropoutBackward, T gradient, T mask_in, double scale, T out) {
  return plan(FIRST_PHASE, [&](Call& call) -> Work {
    const Tensor x = call.in(gradient);
    const Tensor mask = call.in(mask_in);
    const Tensor result = call.out(out);
    require_alike(x, result);
    require_mask(mask, x);
    return [=] {
      std::vector<double> values = values_of(x);
      const std::vector<double> bytes = values_of(mask);
      for (size_t n = 0; n < values.size(); ++n) {
        values[n] = (static_cast<int>(bytes[n / 8]) & bit_for(n)) != 0 ? values[n] * scale : 0;
      }
      assign(result, values);
    };
  });
}

}  // namespace cann
