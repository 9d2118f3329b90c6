#include <fmt/format.h>

#include <cmath>
#include <numbers>
#include <set>

#include "commands.h"

namespace plait::cli {
namespace {

// These lengths are in the units of the drawing.
constexpr double plot_left = 64;
constexpr double plot_right = 980;
constexpr double plot_top = 14;
constexpr double plot_bottom = 400;
/// Kernels that take less of the time than this get no number.
constexpr double least_numbered_share = 0.005;

/// An axis of whole powers of ten, laid out from `from` to `to`.
struct LogAxis {
  LogAxis(const std::vector<double>& values, double start, double end)
      // The margins keep discs and labels inside the frame.
      : lowest(std::floor(std::log10(std::ranges::min(values) / 1.3))),
        highest(std::ceil(std::log10(std::ranges::max(values) * 1.6))),
        from(start),
        to(end) {}

  double operator()(double value) const {
    return from + (to - from) * (std::log10(value) - lowest) / (highest - lowest);
  }

  int lowest;
  int highest;
  double from;
  double to;
};

struct PlotAxes {
  /// The x axis has operations for each byte, and the y axis operations for each second.
  LogAxis x;
  LogAxis y;
};

struct Spot {
  double x;
  double y;
};

/// A logarithmic axis has no place for zero.
bool is_plotted(const Total& kernel) {
  return kernel.floating_point_operations > 0 && kernel.bytes > 0;
}

double intensity(const Total& kernel) { return kernel.floating_point_operations / kernel.bytes; }

/// The intensity at which the two roofs meet.
double ridge(const Roofs& roofs) { return roofs.operation_rate / roofs.byte_rate; }

PlotAxes axes_for(const std::vector<Total>& kernels, const Roofs& roofs) {
  std::vector<double> intensities{ridge(roofs) / 4, ridge(roofs) * 4};
  std::vector<double> rates{roofs.operation_rate / 4, roofs.operation_rate};
  for (const Total& kernel : kernels) {
    if (!is_plotted(kernel)) continue;
    intensities.push_back(intensity(kernel));
    rates.push_back(kernel.operation_rate());
  }
  return {{intensities, plot_left, plot_right}, {rates, plot_bottom, plot_top}};
}

std::string svg_text(const char* kind, Spot spot, const std::string& text, double degrees = 0) {
  return fmt::format(
      R"svg(<text class="{}" transform="translate({:.1f} {:.1f}) rotate({:.1f})">{}</text>)svg",
      kind, spot.x, spot.y, degrees, text);
}

std::string grid_svg(const PlotAxes& axes) {
  std::string lines;
  std::string labels;
  for (int power = axes.x.lowest; power <= axes.x.highest; ++power) {
    const double value = std::pow(10, power);
    lines += fmt::format("M{:.1f} {}V{}", axes.x(value), plot_top, plot_bottom);
    labels += svg_text("middle", {axes.x(value), plot_bottom + 18}, fmt::format("{:g}", value));
  }
  for (int power = axes.y.lowest; power <= axes.y.highest; ++power) {
    const double value = std::pow(10, power);
    lines += fmt::format("M{} {:.1f}H{}", plot_left, axes.y(value), plot_right);
    labels += svg_text("end", {plot_left - 8, axes.y(value) + 4}, fmt::format("{:g}", value / 1e9));
  }
  labels += svg_text("middle", {(plot_left + plot_right) / 2, plot_bottom + 40}, "FLOP per byte");
  labels += svg_text("middle", {14, (plot_top + plot_bottom) / 2}, "GFLOP/s", -90);
  return fmt::format(R"(<path class="grid" d="{}"/>{})", lines, labels);
}

std::string roofs_svg(const PlotAxes& axes, const Roofs& roofs) {
  // The slope enters the frame through its left side or through its floor.
  const double entry =
      std::max(std::pow(10, axes.x.lowest), std::pow(10, axes.y.lowest) / roofs.byte_rate);
  const Spot foot{axes.x(entry), axes.y(entry * roofs.byte_rate)};
  const Spot corner{axes.x(ridge(roofs)), axes.y(roofs.operation_rate)};
  const double degrees = std::atan2(corner.y - foot.y, corner.x - foot.x) * 180 / std::numbers::pi;
  return fmt::format(R"(<path class="roof" d="M{:.1f} {:.1f}L{:.1f} {:.1f}H{}"/>)", foot.x, foot.y,
                     corner.x, corner.y, plot_right) +
         svg_text("middle limit", {(foot.x + 3 * corner.x) / 4, (foot.y + 3 * corner.y) / 4 - 10},
                  "memory " + quantity(roofs.byte_rate, "B/s"), degrees) +
         svg_text("limit", {corner.x + 4, corner.y - 8},
                  "arithmetic " + quantity(roofs.operation_rate, "FLOP/s"));
}

std::string disc_svg(const Total& kernel, size_t rank, Spot spot, double radius) {
  return fmt::format(
      R"(<a href="#kernel{0}"><circle class="{1}" cx="{2:.1f}" cy="{3:.1f}" r="{4:.1f}">)"
      R"(<title>{0}. {5}: {6}&#10;{7}, {8}, {9:.3g} FLOP per byte</title></circle></a>)",
      rank, escaped(schedule_of(kernel.name)), spot.x, spot.y, radius, escaped(kernel.name),
      escaped(kernel.operations), quantity(kernel.seconds, "s"),
      quantity(kernel.operation_rate(), "FLOP/s"), intensity(kernel));
}

/// Finds a spot below a disc, or else to its left or right, where no other disc or number stands.
std::optional<Spot> free_spot_beside(Spot disc, double radius, const std::vector<Spot>& taken) {
  for (const Spot spot : {Spot{disc.x, disc.y + radius + 13}, Spot{disc.x - radius - 9, disc.y + 8},
                          Spot{disc.x + radius + 9, disc.y + 8}}) {
    const auto is_in_the_way = [&](const Spot& other) {
      return std::abs(other.x - spot.x) < 16 && std::abs(other.y - spot.y) < 13;
    };
    if (std::ranges::none_of(taken, is_in_the_way)) return spot;
  }
  return std::nullopt;
}

/// The slowest kernels come first, so they lie underneath and get their numbers before room runs
/// out.
std::string kernels_svg(const PlotAxes& axes, const Measurement& measurement) {
  std::string discs;
  std::string numbers;
  const auto spot_of = [&](const Total& kernel) {
    return Spot{axes.x(intensity(kernel)), axes.y(kernel.operation_rate())};
  };
  std::vector<Spot> taken;
  for (const Total& kernel : measurement.kernels) {
    if (is_plotted(kernel)) taken.push_back(spot_of(kernel));
  }
  for (size_t rank = 1; rank <= measurement.kernels.size(); ++rank) {
    const Total& kernel = measurement.kernels[rank - 1];
    if (!is_plotted(kernel)) continue;
    const Spot spot = spot_of(kernel);
    const double share = kernel.share_of(measurement.all);
    const double radius = 3.5 + 18 * std::sqrt(share);
    discs += disc_svg(kernel, rank, spot, radius);
    if (share < least_numbered_share) continue;
    if (const std::optional<Spot> label = free_spot_beside(spot, radius, taken)) {
      taken.push_back(*label);
      numbers += svg_text("middle rank", *label, std::to_string(rank));
    }
  }
  return discs + numbers;
}

std::string legend_html(const std::vector<Total>& kernels) {
  std::set<std::string> schedules;
  for (const Total& kernel : kernels) {
    if (is_plotted(kernel)) schedules.insert(escaped(schedule_of(kernel.name)));
  }
  std::string html;
  for (const std::string& schedule : schedules) {
    html += fmt::format(R"(<span><i class="key {0}"></i>{0}</span>)", schedule);
  }
  return html;
}

}  // namespace

std::string roofline_html(const Measurement& measurement, const Roofs& roofs) {
  const PlotAxes axes = axes_for(measurement.kernels, roofs);
  return fmt::format(
      R"(<p>Each disc is a kernel that does arithmetic, sized by its time and numbered as in the )"
      R"(table. The roofs are the best rates of Plait itself on this machine, with the same threads: )"
      R"({}. Bytes count each buffer once, and a kernel whose data stays in cache can pass the )"
      R"(memory roof.</p><div class="panel"><svg class="plot" viewBox="0 0 1000 {}" )"
      R"(aria-label="Roofline plot">{}{}{}</svg><div class="legend">{}</div></div>)",
      roofs.method, plot_bottom + 48, grid_svg(axes), roofs_svg(axes, roofs),
      kernels_svg(axes, measurement), legend_html(measurement.kernels));
}

}  // namespace plait::cli
