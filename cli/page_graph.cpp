#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "commands.h"

// The steps stand in one column, in order of launch, and edges that skip steps run in lanes on the
// left. Unlike a layered drawing, this stays narrow and keeps each label beside its edge however
// many steps there are. Boxes and labels are HTML, so that the browser fits their text.

namespace plait::cli {
namespace {

// These lengths are in pixels.
constexpr int step_height = 44;
constexpr int input_height = 26;
constexpr int label_height = 18;
constexpr int row_gap = 12;
constexpr int edge_pitch = 10;
constexpr int stem_inset = 18;
constexpr int widest_stems = 120;
constexpr int arrow_length = 6;

struct Edge {
  std::string label;
  /// The rows that read the value, in order.
  std::vector<int> readers;
  std::optional<int> lane = std::nullopt;
};

/// A box, and under it a line for each value that it stores.
struct GraphRow {
  std::string attributes;
  std::string contents;
  int height = step_height;
  std::vector<Edge> edges = {};
  int top = 0;
  /// The lanes that end in this row, nearest first.
  std::vector<int> arrivals = {};
};

using GraphRows = std::vector<GraphRow>;

/// The model's names for what `explain` calls "output0" and so on.
std::map<std::string, std::string> output_names(const PageContents& page) {
  std::map<std::string, std::string> names;
  for (const TensorInfo& output : page.model.outputs()) {
    // An optional travels as several buffers, which shifts the positions.
    if (output.is_optional) return {};
    names.emplace(fmt::format("output{}", names.size()), output.name);
  }
  return names;
}

std::string value_label(const KernelProfile::Value& value, const std::string& name) {
  return fmt::format("<b>{}</b> <code>{}</code> {}, because {}", escaped_name(name),
                     escaped(value.type), quantity(value.bytes, "B"), escaped(value.reason));
}

GraphRow step_row(const KernelProfile& launch, size_t step, double longest) {
  std::vector<std::string> nodes(launch.nodes.size());
  std::ranges::transform(launch.nodes, nodes.begin(), escaped_name);
  return {
      fmt::format(R"(class="step" id="step{}" style="--heat:{:.3f}" )"
                  R"(title="reads {}&#10;{}&#10;&#10;{}")",
                  step, longest > 0 ? launch.seconds / longest : 0, fmt::join(launch.reads, ", "),
                  escaped(launch.operations), fmt::join(nodes, "&#10;")),
      fmt::format(R"(<span><small>{}</small> <i class="key {}"></i><b>{}</b> {}</span>)"
                  R"(<b>{}</b><small>{}</small><small>{}, {}</small>)",
                  step, escaped(schedule_of(launch.name)), escaped(launch.name),
                  escaped(launch.operations), quantity(launch.seconds, "s"), fmt::join(nodes, ", "),
                  quantity(launch.floating_point_operations, "FLOP"), quantity(launch.bytes, "B"))};
}

/// The inputs that steps read, by the position of their first reader. Their edges hold positions.
std::multimap<size_t, GraphRow> input_rows(const PageContents& page) {
  const Launches& launches = page.measurement.launches;
  std::multimap<size_t, GraphRow> rows;
  for (size_t position = 0; const TensorInfo& input : page.model.inputs()) {
    const std::string buffer = fmt::format("input{}", position++);
    Edge edge{fmt::format("<b>{}</b>", buffer), {}};
    for (size_t n = 0; n < launches.size(); ++n) {
      if (std::ranges::count(launches[n].reads, buffer) > 0) edge.readers.push_back(n);
    }
    if (edge.readers.empty()) continue;
    const std::string text = escaped(describe(input.name, page.inputs.at(input.name)).text());
    rows.emplace(edge.readers[0], GraphRow{R"(class="input")", text, input_height, {edge}});
  }
  return rows;
}

GraphRows graph_rows(const PageContents& page) {
  const Launches& launches = page.measurement.launches;
  const std::multimap<size_t, GraphRow> inputs = input_rows(page);
  const std::map<std::string, std::string> names = output_names(page);
  const double longest = std::ranges::max_element(launches, {}, &KernelProfile::seconds)->seconds;
  GraphRows rows;
  std::vector<int> row_of_launch;
  for (size_t n = 0; n < launches.size(); ++n) {
    for (auto [input, end] = inputs.equal_range(n); input != end; ++input) {
      rows.push_back(input->second);
    }
    row_of_launch.push_back(rows.size());
    GraphRow& row = rows.emplace_back(step_row(launches[n], n + 1, longest));
    for (const KernelProfile::Value& value : launches[n].stores) {
      const std::string& name = names.contains(value.name) ? names.at(value.name) : value.name;
      row.edges.push_back({value_label(value, name), value.readers});
    }
  }
  for (GraphRow& row : rows) {
    for (Edge& edge : row.edges) {
      for (int& reader : edge.readers) reader = row_of_launch[reader];
    }
  }
  return rows;
}

/// Gives each edge that skips a row the nearest free lane, and returns the number of lanes.
int assign_lanes(GraphRows& rows) {
  std::vector<int> lane_ends;
  for (int source = 0; source < std::ssize(rows); ++source) {
    for (Edge& edge : rows[source].edges) {
      if (edge.readers.empty() || edge.readers.back() == source + 1) continue;
      auto lane = std::ranges::find_if(lane_ends, [&](int end) { return end <= source; });
      if (lane == lane_ends.end()) lane = lane_ends.emplace(lane);
      *lane = edge.readers.back();
      edge.lane = lane - lane_ends.begin();
      for (const int reader : edge.readers) {
        if (reader != source + 1) rows[reader].arrivals.push_back(*edge.lane);
      }
    }
  }
  for (GraphRow& row : rows) std::ranges::sort(row.arrivals);
  return lane_ends.size();
}

/// Places the rows under each other, and returns the height of them all.
int stack_rows(GraphRows& rows) {
  int top = 0;
  for (GraphRow& row : rows) {
    row.top = top;
    top += row.height + label_height * std::ssize(row.edges) + row_gap;
  }
  return top;
}

/// Like every x, the result is measured from the left side of the boxes.
int stem_x(const GraphRow& row, int edge) {
  const int count = std::ssize(row.edges);
  return stem_inset + edge * std::min(edge_pitch * count, widest_stems) / count;
}

int arrival_y(const GraphRow& row, int lane) {
  const int rank = std::ranges::find(row.arrivals, lane) - row.arrivals.begin();
  return row.top + row.height * (rank + 1) / (std::ssize(row.arrivals) + 1);
}

std::string edge_svg(const GraphRows& rows, int source, int position) {
  const GraphRow& row = rows[source];
  const Edge& edge = row.edges[position];
  const int x = stem_x(row, position);
  const int y = row.top + row.height + label_height * position + label_height / 2 + 1;
  std::string lines = fmt::format("M{} {}V{}", x, row.top + row.height, y);
  std::string arrows;
  for (const int reader : edge.readers) {
    if (reader == source + 1) {
      lines += fmt::format("M{} {}V{}", x, y, rows[reader].top - arrow_length);
      arrows += fmt::format("M{} {}l-3.5 -{}h7z", x, rows[reader].top, arrow_length);
    } else {
      const int end = arrival_y(rows[reader], *edge.lane);
      lines += fmt::format("M{} {}H{}q-5 0 -5 5V{}q0 5 5 5H-{}", x, y,
                           -edge_pitch * (*edge.lane + 2) + 5, end - 5, arrow_length);
      arrows += fmt::format("M0 {}l-{} -3.5v7z", end, arrow_length);
    }
  }
  return fmt::format(R"(<g class="edge"><path d="{}"/><path class="tip" d="{}"/>)"
                     R"(<circle class="tip" cx="{}" cy="{}" r="3"/></g>)",
                     lines, arrows, x, y);
}

std::string row_html(const GraphRow& row) {
  std::string html = fmt::format(R"(<div class="row" style="top:{}px;--box:{}px"><div {}>{}</div>)",
                                 row.top, row.height, row.attributes, row.contents);
  for (const Edge& edge : row.edges) {
    html += fmt::format(R"(<div class="value" style="margin-left:{}px">{}</div>)",
                        stem_x(row, std::ssize(row.edges) - 1) + edge_pitch, edge.label);
  }
  return html + "</div>\n";
}

}  // namespace

std::string graph_html(const PageContents& page) {
  if (page.measurement.launches.empty()) return "<p>The model launches no kernel.</p>";
  GraphRows rows = graph_rows(page);
  const int margin = edge_pitch * (assign_lanes(rows) + 2);
  const int height = stack_rows(rows);
  std::string boxes;
  std::string edges;
  for (int source = 0; source < std::ssize(rows); ++source) {
    boxes += row_html(rows[source]);
    for (int n = 0; n < std::ssize(rows[source].edges); ++n) edges += edge_svg(rows, source, n);
  }
  return fmt::format(
      R"(<p>Each box is a step, shaded by its time, and each edge is a value that goes through )"
      R"(memory. Weights are not drawn. Point at an edge to follow it, or at a box for all that it )"
      R"(reads and all its nodes.</p><div class="panel"><div class="graph" )"
      R"(style="margin-left:{0}px;height:{1}px;--label:{2}px">{3})"
      R"(<svg width="1" height="{1}" aria-hidden="true">{4}</svg></div></div>)",
      margin, height, label_height, boxes, edges);
}

}  // namespace plait::cli
