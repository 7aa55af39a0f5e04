"""The page's style sheet."""

CSS = """
:root { --ink: #1c2430; --muted: #5d6877; --rule: #dfe3e8; --wash: #f5f7f9; --link: #17599c; }
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 2rem 1.25rem 4rem; max-width: 80rem; background: #fff;
  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: break-word; }
h1 { margin: 0; font-size: 1.7rem; }
h2 { margin: 2.5rem 0 0; padding-bottom: .3rem; border-bottom: 2px solid var(--ink);
  font-size: 1.3rem; }
h3 { margin: 1.9rem 0 .4rem; font-size: 1.08rem; }
h4 { margin: 1rem 0 0; font-size: 1rem; }
p, ul { margin: .45rem 0; max-width: 58rem; }
ul { padding-left: 1.2rem; }
a { color: var(--link); }
nav { display: flex; flex-wrap: wrap; gap: .2rem 1.2rem; margin-top: .7rem; }
code { font: .88em ui-monospace, monospace; }
summary { margin-top: .5rem; color: var(--link); cursor: pointer; }
.aside { color: var(--muted); font-size: .88rem; }
.scroll { margin: .6rem 0; width: fit-content; max-width: 100%; overflow: auto;
  border: 1px solid var(--rule); border-radius: 6px; }
.scroll:has(tr:nth-child(25)) { max-height: 42rem; }
table { border-collapse: collapse; font-size: .88rem; font-variant-numeric: tabular-nums; }
th, td { padding: .35rem .6rem; text-align: left; vertical-align: baseline; }
th { position: sticky; top: 0; background: var(--wash); vertical-align: bottom; font-weight: 600; }
td { border-top: 1px solid var(--rule); }
tbody tr:hover { background: var(--wash); }
.number > span, .ids, .verdict, td code { white-space: nowrap; }
.error { color: var(--muted); font-weight: normal; }
.verdict { padding: .05rem .4rem; border-radius: 4px; background: #eceff2;
  font-size: .8rem; }
.verdict.lose { background: #fbe4e0; color: #9a2415; }
.verdict.win { background: #e0f1e5; color: #17622f; }
strong.lose { color: #9a2415; }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(23rem, 100%), 1fr));
  gap: .8rem; margin: .6rem 0; }
img { width: 100%; border: 1px solid var(--rule); border-radius: 6px; }
@media print { .scroll { max-height: none !important; overflow: visible; } }
"""
