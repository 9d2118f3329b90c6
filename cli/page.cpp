#include <fmt/format.h>

#include "commands.h"

namespace plait::cli {
namespace {

std::string tile(const std::string& figure, const std::string& caption) {
  return fmt::format("<div><b>{}</b>{}</div>", figure, caption);
}

std::string_view last_line(std::string_view lines) {
  if (lines.ends_with('\n')) lines.remove_suffix(1);
  return lines.substr(lines.rfind('\n') + 1);
}

std::string summary_html(const PageContents& page) {
  const Measurement& measured = page.measurement;
  std::string html = R"(<div class="tiles">)";
  html += tile(quantity(quantile(measured.calls, 0.5), "s"),
               fmt::format("a call, the median of {}", measured.calls.size()));
  html += tile(std::to_string(measured.all.launches),
               fmt::format("steps, in {} distinct kernels", measured.kernels.size()));
  html += tile(quantity(measured.all.operation_rate(), "FLOP/s"),
               quantity(measured.all.floating_point_operations, "FLOP") + " a call");
  html += tile(quantity(measured.all.byte_rate(), "B/s"),
               quantity(measured.all.bytes, "B") + " read and written");
  html += R"(</div><ul class="facts">)";
  for (const auto& [name, tensor] : page.inputs) {
    html += fmt::format("<li>input {}</li>", escaped(describe(name, tensor).text()));
  }
  return html + fmt::format("<li>{}</li></ul>", escaped(last_line(page.explanation)));
}

/// A kernel is as near a roof as it is to the nearer of the two.
double share_of_roof(const Total& kernel, const Roofs& roofs) {
  return std::max(kernel.operation_rate() / roofs.operation_rate,
                  kernel.byte_rate() / roofs.byte_rate);
}

std::string kernel_row(const PageContents& page, size_t rank) {
  const Total& kernel = page.measurement.kernels[rank - 1];
  return fmt::format(
      R"(<tr id="kernel{0}"><td>{0}</td><td class="text"><i class="key {1}"></i>)"
      R"(<a href="#step{2}">{3}</a></td><td>{4}</td><td>{5:.3f}</td>)"
      R"(<td class="bar" style="--part:{6:.1f}%">{7:.1f}%</td><td>{8:.1f}</td><td>{9:.1f}</td>)"
      R"(<td>{10:.0f}%</td><td class="text operations">{11}</td></tr>)"
      "\n",
      rank, escaped(schedule_of(kernel.name)), kernel.first + 1, escaped(kernel.name),
      kernel.launches, 1e3 * kernel.seconds, 100 * kernel.share_of(page.measurement.kernels[0]),
      100 * kernel.share_of(page.measurement.all), kernel.operation_rate() / 1e9,
      kernel.byte_rate() / 1e9, 100 * share_of_roof(kernel, page.roofs),
      escaped(kernel.operations));
}

std::string table_html(const PageContents& page) {
  std::string html =
      R"(<p>The median time of each launch, summed by kernel. A name leads to its first step.</p>)"
      R"(<div class="panel short"><table><thead><tr><th>#</th><th class="text">kernel</th>)"
      R"(<th>launches</th><th>ms</th><th>share</th><th>GFLOP/s</th><th>GB/s</th><th>of roof</th>)"
      R"(<th class="text">operations</th></tr></thead><tbody>)";
  for (size_t rank = 1; rank <= page.measurement.kernels.size(); ++rank) {
    html += kernel_row(page, rank);
  }
  return html + "</tbody></table></div>";
}

}  // namespace

std::string page_html(const PageContents& page) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0} · plait explain</title><style>{1}</style></head><body>
<header><h1>{0}</h1><nav><a href="#kernels">Kernels</a><a href="#roofline">Roofline</a>
<a href="#graph">Graph</a><a href="#text">Text</a></nav></header>
{2}
<h2 id="kernels">Time per kernel</h2>{3}
<h2 id="roofline">Roofline</h2>{4}
<h2 id="graph">Fused graph</h2>{5}
<h2 id="text">As text</h2><details><summary>What <code>plait explain</code> prints, with the steps
inside branches and loops</summary><pre class="panel">{6}</pre></details>
</body></html>
)",
                     escaped_name(page.title), page_style, summary_html(page), table_html(page),
                     roofline_html(page.measurement, page.roofs), graph_html(page),
                     escaped(page.explanation));
}

}  // namespace plait::cli
