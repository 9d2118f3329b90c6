#include "runtime/execution/bands.h"

#include "base/containers.h"
#include "runtime/memory/array.h"

namespace plait {

void BandLaunch::bind(const Plan& plan, Sizes& symbols) const {
  symbols.resize(std::max(count(symbols), plan.band_symbol + 3));
  symbols[plan.band_symbol] = first_row;
  symbols[plan.band_symbol + 1] = rows;
  symbols[plan.band_symbol + 2] = first_row_read;
}

std::vector<BandLaunch> divide_into_bands(const Plan& plan, const BandedSteps& steps,
                                          std::span<const int64_t> bytes, Sizes symbols) {
  // Kernels take it that a band starts on a whole vector, and this is whole tiles too.
  constexpr int64_t row_multiple = 48;
  const int last = steps.first_step + count(steps.reaches);
  int64_t between = 0;
  for (int step = steps.first_step; step < last; ++step)
    between += bytes[plan.steps[step].writes[0]];
  const int64_t rows = evaluate(steps.rows, symbols);
  const int64_t bands = between / steps.band_bytes + 1;
  const int64_t height = align_up((rows + bands - 1) / bands, row_multiple);

  std::vector<BandLaunch> launches;
  for (int64_t first = 0; first < rows; first += height) {
    BandLaunch launch{last, first, std::min(height, rows - first)};
    const auto band_start = std::ssize(launches);
    for (auto reach = steps.reaches.rbegin(); reach != steps.reaches.rend(); ++reach) {
      launch.bind(plan, symbols);
      const int64_t begin = evaluate(reach->first, symbols) / row_multiple * row_multiple;
      launch.first_row_read = begin;
      launches.push_back(launch);
      launch = {launch.step - 1, begin,
                std::max<int64_t>(evaluate(reach->end, symbols) - begin, 0)};
    }
    launches.push_back(launch);
    std::reverse(launches.begin() + band_start, launches.end());
  }
  return launches;
}

}  // namespace plait
