#include "commands.h"

namespace plait::cli {

const std::string_view page_style = R"css(
:root { color-scheme: light dark; --paper: #fff; --panel: #f7f8fa; --ink: #1c2128; --faint: #515a66;
  --rule: #d5dae1; --edge: #79838f; --link: #0b5cc4; --hot: 245 130 40; --tint: #8a929c }
@media (prefers-color-scheme: dark) {
  :root { --paper: #111418; --panel: #191d23; --ink: #e8ebef; --faint: #b4bcc7; --rule: #363d47;
    --edge: #8892a0; --link: #78b4ff; --hot: 190 80 10 }
}
.contraction { --tint: #3b86e0 }
.rows { --tint: #1fa67a }
.attention, .attention_backward { --tint: #c65fc9 }
.scan, .sort, .scatter { --tint: #d19a12 }

* { box-sizing: border-box }
body { max-width: 1120px; margin: 0 auto; padding: 24px; background: var(--paper);
  color: var(--ink); font: 14px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums }
header { display: flex; flex-wrap: wrap; justify-content: space-between; align-items: baseline }
h1 { margin: 0 0 16px; font-size: 24px; overflow-wrap: anywhere }
h2 { margin: 32px 0 4px; font-size: 18px }
p { margin: 0 0 10px; color: var(--faint) }
a { color: var(--link); text-decoration: none }
a:hover { text-decoration: underline }
nav a { margin-left: 16px }
code, pre, .facts { font: 12px/1.5 ui-monospace, monospace }
small { color: var(--faint); font-size: 12px }
:target:not(h2) { outline: 2px solid var(--link); outline-offset: -2px; scroll-margin: 120px }
.panel, .tiles div { border: 1px solid var(--rule); border-radius: 8px; background: var(--panel) }
.panel { padding: 12px; overflow: auto }
.short { max-height: 440px; padding: 0 }
.key { display: inline-block; width: 9px; height: 9px; margin-right: 6px; border-radius: 50%;
  background: var(--tint) }

.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(180px, 1fr)); gap: 12px }
.tiles div { padding: 10px 14px; color: var(--faint) }
.tiles b { display: block; color: var(--ink); font-size: 22px }
.facts { margin: 12px 0 0; padding: 0; list-style: none; overflow-wrap: anywhere }

table { width: 100%; border-spacing: 0; font-size: 13px }
th, td { padding: 4px 10px; text-align: right; white-space: nowrap }
th { position: sticky; top: 0; border-bottom: 1px solid var(--rule); background: var(--panel) }
tbody tr:hover { background: var(--paper) }
.text { text-align: left }
.operations { width: 100%; min-width: 160px; color: var(--faint); white-space: normal }
.bar { min-width: 110px; background: linear-gradient(rgb(var(--hot) / .55) 0 0) no-repeat
  left / var(--part) 70% }

.plot { display: block; min-width: 640px; fill: var(--faint); font-size: 12px }
.plot text { pointer-events: none }
.plot circle { fill: var(--tint); fill-opacity: .6; stroke: var(--tint) }
.plot circle:hover { fill-opacity: 1 }
.middle { text-anchor: middle }
.end { text-anchor: end }
.limit, .rank { fill: var(--ink); stroke: var(--panel); stroke-width: 3; paint-order: stroke }
.grid { stroke: var(--rule) }
.roof { fill: none; stroke: var(--ink); stroke-width: 1.5 }
.legend { display: flex; flex-wrap: wrap; justify-content: center; gap: 0 20px }

.graph { position: relative; min-width: 600px; font-size: 13px }
.graph svg { position: absolute; overflow: visible }
.row { position: absolute; width: 100% }
.step, .input { height: var(--box); padding: 3px 10px; border: 1px solid var(--edge);
  line-height: 18px }
.step { display: grid; grid-template-columns: 1fr auto; column-gap: 16px; border-radius: 6px;
  background: rgb(var(--hot) / calc(var(--heat) * .65)) }
.step > :nth-child(even) { text-align: right }
.input { width: fit-content; min-width: 160px; max-width: 100%; border-radius: 13px }
.value { position: relative; top: 1px; height: var(--label); color: var(--faint); font-size: 12px;
  line-height: var(--label) }
.value b { color: var(--ink); font-weight: 500 }
.step > *, .input, .value { overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
.value:hover { z-index: 1; height: auto; background: var(--panel); white-space: normal }
.edge { fill: none; stroke: var(--edge); stroke-width: 1.5 }
.edge:hover { --edge: var(--link); stroke-width: 3 }
.tip { fill: var(--edge); stroke: none }
)css";

}  // namespace plait::cli
