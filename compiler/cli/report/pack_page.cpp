#include "compiler/cli/report/pack_page.h"

#include "compiler/cli/report/timeline.h"

namespace kpack::cli {
namespace {

constexpr char page_form[] = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title>
<style>
:root {{ color-scheme: light dark; --paper: #fff; --ink: #1c2430; --faint: #5c6878; --rule: #dce1e8 }}
@media (prefers-color-scheme: dark) {{
  :root {{ --paper: #14181f; --ink: #e2e7ee; --faint: #9aa6b6; --rule: #323b48 }}
}}
body {{ max-width: 1060px; margin: 32px auto; padding: 0 16px; font: 14px/1.5 system-ui, sans-serif;
  background: var(--paper); color: var(--ink) }}
h1, h2, td.name {{ overflow-wrap: anywhere }}
h1 {{ margin: 0 }}
h2 {{ margin: 40px 0 8px; padding-top: 16px; border-top: 2px solid var(--ink) }}
h3 {{ margin: 28px 0 8px }}
summary {{ margin-top: 12px; font-weight: 600; cursor: pointer }}
a {{ color: inherit; margin-right: 12px }}
p, dt, th, small {{ color: var(--faint); font-weight: normal }}
p {{ margin: 6px 0 }}
dl {{ display: flex; flex-wrap: wrap; gap: 8px 40px; margin: 12px 0 }}
dd {{ margin: 0; font-size: 18px }}
small {{ font-size: 13px }}
table {{ width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: 3px 16px 3px 0; border-bottom: 1px solid var(--rule); text-align: left;
  vertical-align: top }}
td.name {{ width: 55% }}
.bar {{ display: flex; gap: 1px; height: 28px; margin-top: 16px }}
.bar div {{ min-width: 2px; background: var(--color) }}
.key {{ display: inline-block; width: 10px; height: 10px; margin-right: 6px; background: var(--color) }}
p .key {{ margin-left: 12px }}
.chart {{ overflow-x: auto; margin-top: 16px }}
.code, .launch {{ --color: #8fb8ee }}
.constants, .block {{ --color: #8ed1b8 }}
.index, .memcpy, .memset {{ --color: #f0c674 }}
.vendor {{ --color: #c7a6e8 }}
.header, .padding {{ --color: #aab3c0 }}
.signature, .event_record, .event_wait, .arrow {{ --color: #e0605a }}
.key.event_record, .key.event_wait {{ box-sizing: border-box; border-radius: 50% }}
.key.event_wait {{ border: 2px solid var(--color); background: none }}
svg text {{ font: 11px monospace; fill: var(--faint); text-anchor: middle; dominant-baseline: central }}
svg .side {{ text-anchor: end }}
svg .label {{ fill: #1c2430; pointer-events: none }}
rect, circle {{ fill: var(--color) }}
rect.block {{ stroke: #3f9a78; stroke-width: .6 }}
rect:hover, circle:hover {{ stroke: var(--ink) }}
circle.event_wait, .arrow {{ stroke: var(--color); stroke-width: 1.5; fill: var(--paper) }}
.arrow {{ fill: none }}
.rule {{ stroke: var(--rule) }}
.phase {{ stroke: var(--faint); stroke-dasharray: 3 3 }}
</style>
<h1>{0}</h1>
{1}
</html>
)";

constexpr char timeline_form[] = R"(<div class="chart">{}</div>
<p>The streams, above the arena over time. Point at a shape for its details.
<span class="key launch"></span>kernel<span class="key memcpy"></span>copy or fill<span
class="key event_record"></span>record<span class="key event_wait"></span>wait<span
class="key block"></span>live tensor{}</p>
)";

using Cells = std::vector<std::string>;

Markup table(const Cells& headings, const std::vector<Cells>& rows) {
  Markup html("<table><tr>");
  for (const std::string& heading : headings) html += Markup("<th>{}", heading);
  for (const Cells& row : rows) {
    html += Markup("\n<tr>");
    for (size_t i = 0; i < row.size(); ++i)
      html += headings[i] == "Name" ? Markup("<td class=\"name\">{}", row[i])
                                    : Markup("<td>{}", row[i]);
  }
  return html += Markup("</table>\n");
}

Markup file_section(const Json& pack) {
  const double total = pack["bytes"];
  Markup bar;
  Markup figures;
  for (const auto& [kind, size] : pack["parts"].items()) {
    if (size == 0) continue;
    bar += Markup(R"(<div class="{0}" style="flex: {1}" title="{0}"></div>)", kind, text_of(size));
    figures +=
        Markup(R"(<div><dt><span class="key {0}"></span>{0}<dd>{1} <small>{2:.1f}%</small></div>)",
               kind, text_of(size), 100 * size.get<double>() / total);
  }
  return Markup(
      "<p>{} bytes, aligned to {}. Every size is in bytes, with dims at their upper "
      "ends.</p>\n<div class=\"bar\">{}</div><dl>{}</dl>\n",
      text_of(pack["bytes"]), text_of(pack["alignment"]), bar, figures);
}

Markup signature_table(const Json& entry) {
  std::vector<Cells> rows;
  for (const std::string role : {"input", "output"}) {
    for (const Json& tensor : entry[role + 's'])
      rows.push_back({role, text_of(tensor["name"]), type_text(tensor), text_of(tensor["bytes"])});
  }
  for (const Json& dim : entry["dims"])
    rows.push_back({"dim", text_of(dim["name"]), range_text(dim), ""});
  return table({"", "Name", "Type", "Bytes"}, rows);
}

Markup metadata_table(const Json& entry) {
  std::vector<Cells> rows;
  for (const auto& [key, value] : entry["metadata"].items())
    rows.push_back({text_of(key), excerpt_of(value)});
  if (rows.empty()) return {};
  return Markup("<details><summary>Metadata ({})</summary>{}</details>\n", rows.size(),
                table({"Name", "Value"}, rows));
}

Markup kernel_table(const Json& variant) {
  std::vector<Cells> rows;
  for (const Json& kernel : variant["kernels"]) {
    Cells& row = rows.emplace_back(Cells{std::to_string(rows.size())});
    for (const char* key :
         {"name", "kind", "block_dim", "input_sizes", "output_sizes", "workspace_sizes"})
      row.push_back(text_of(kernel[key]));
  }
  return Markup("<details open><summary>Kernels ({})</summary>{}</details>\n", rows.size(),
                table({"", "Name", "Kind", "Blocks", "Inputs", "Outputs", "Workspaces"}, rows));
}

Markup task_tables(const Json& variant) {
  Markup html;
  for (size_t number = 0; const Json& stream : variant["streams"]) {
    std::vector<Cells> rows;
    for (const Json& task : stream["tasks"]) {
      rows.push_back(
          {text_of(task["step"]), text_of(task["phase"]), text_of(task["kind"]), task_text(task)});
    }
    html += Markup("<details><summary>Tasks of stream {} ({})</summary>{}</details>\n", number++,
                   rows.size(), table({"Step", "Phase", "Kind", "Name"}, rows));
  }
  return html;
}

Markup variant_section(const Json& variant) {
  Markup figures;
  for (const auto& [label, key] : {std::pair{"RAM", "ram_bytes"},
                                   {"arena", "arena_bytes"},
                                   {"arena alignment", "arena_alignment"},
                                   {"context", "context_bytes"},
                                   {"stack", "stack_bytes"},
                                   {"code", "code_bytes"},
                                   {"constants", "constant_bytes"}}) {
    figures += Markup("<div><dt>{}<dd>{}</div>", label, text_of(variant[key]));
  }
  if (variant["host_arena_bytes"] != 0)
    figures += Markup("<div><dt>host arena<dd>{}</div>", text_of(variant["host_arena_bytes"]));
  Markup html("<h3>{}</h3><dl>{}</dl>\n", text_of(variant["target"]), figures);
  html +=
      Markup(timeline_form, draw_timeline(variant),
             variant["arena_bytes"].is_null() ? " (bound the dims with --dim to see these)" : "");
  html += kernel_table(variant);
  return html += task_tables(variant);
}

}  // namespace

std::string pack_page(const Json& pack, const std::string& title) {
  Markup links;
  Markup entries;
  for (size_t number = 0; const Json& entry : pack["entries"]) {
    const std::string name = text_of(entry["name"]);
    links += Markup(R"(<a href="#entry{}">{}</a> )", number, name);
    entries += Markup(R"(<h2 id="entry{}">{}</h2>{})", number++, name, signature_table(entry));
    entries += metadata_table(entry);
    for (const Json& variant : entry["variants"]) entries += variant_section(variant);
  }
  Markup body = file_section(pack);
  if (pack["entries"].size() > 1) body += Markup("<nav>{}</nav>\n", links);
  return Markup(page_form, text_of(title), body += entries).html();
}

}  // namespace kpack::cli
