#include "runtime/execution/row_tiles.h"

#include "base/containers.h"
#include "runtime/memory/array.h"

namespace plait {

void RowTileLaunch::bind(const Plan& plan, Sizes& symbols) const {
  symbols.resize(std::max(count(symbols), plan.row_tile_symbol + 3));
  symbols[plan.row_tile_symbol] = first_row;
  symbols[plan.row_tile_symbol + 1] = rows;
  symbols[plan.row_tile_symbol + 2] = first_row_read;
}

std::vector<RowTileLaunch> divide_into_row_tiles(const Plan& plan, const TiledSteps& steps,
                                                 std::span<const int64_t> bytes, Sizes symbols) {
  // Kernels assume that a row tile starts on a whole vector. This is whole register tiles too.
  constexpr int64_t row_multiple = 48;
  const int last = steps.first_step + count(steps.reaches);
  int64_t between = 0;
  for (int step = steps.first_step; step < last; ++step)
    between += bytes[plan.steps[step].writes[0]];
  const int64_t rows = evaluate(steps.rows, symbols);
  const int64_t tiles = between / steps.tile_bytes + 1;
  const int64_t height = align_up((rows + tiles - 1) / tiles, row_multiple);

  std::vector<RowTileLaunch> launches;
  for (int64_t first = 0; first < rows; first += height) {
    RowTileLaunch launch{last, first, std::min(height, rows - first)};
    const auto tile_start = std::ssize(launches);
    for (auto reach = steps.reaches.rbegin(); reach != steps.reaches.rend(); ++reach) {
      launch.bind(plan, symbols);
      const int64_t begin = evaluate(reach->first, symbols) / row_multiple * row_multiple;
      launch.first_row_read = begin;
      launches.push_back(launch);
      launch = {launch.step - 1, begin,
                std::max<int64_t>(evaluate(reach->end, symbols) - begin, 0)};
    }
    launches.push_back(launch);
    std::reverse(launches.begin() + tile_start, launches.end());
  }
  return launches;
}

}  // namespace plait
