"""Results as text on stdout."""

import shutil
import textwrap
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.filesize import decimal
from rich.padding import Padding
from rich.table import Table

from ...workbench.core.meter import duration
from ...workbench.storage.answer import differing_parts
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from ...workbench.storage.scope import Scope, scopes
from ..views.captions import INTERVALS
from ..views.spelling import visible
from ..views.user_steps import all_findings, is_user_step, opening_example

if TYPE_CHECKING:
    import pandas as pd

    from ...workbench.grading.grader import Verdict
    from ...workbench.pair.preflight import Preflight

_WIDEST_FIGURE, _NARROWEST_HEADING = 24, 14
_STATUS_STYLES = {"warning": "yellow", "refused": "bold red"}


def _console() -> Console:
    # Findings quote model text, which must not be read as markup.
    width = min(shutil.get_terminal_size((100, 24)).columns, 120)
    return Console(markup=False, highlight=False, emoji=False, width=width)


def print_findings(run: Run) -> None:
    console = _console()

    def say(text: str, style: str = "", bullet: str = "") -> None:
        if console.is_terminal:  # In a pipe, a sentence stays on one line, for grep.
            indent = " " * len(bullet)
            text = textwrap.fill(
                text, console.width - len(bullet), break_long_words=False, break_on_hyphens=False
            )
            text = text.replace("\n", f"\n{indent}")
        console.print(bullet + text, style=style, soft_wrap=True)

    by_step, is_mixed = scopes(run.record), bool(differing_parts(run.record))
    for takeaway in run.takeaways:
        say(visible(takeaway), "bold")
    if (entry := opening_example(run)) and (example := entry["example"]):
        console.print()
        for line in _example_lines(example):
            say(visible(line), bullet="  ")
        if is_mixed:
            say(visible(f"From {entry['id']}: {by_step[entry['id']]}."), "dim", "  ")
    if run.takeaways:
        console.print()
    for line in _legend(list(by_step.values()), is_mixed):
        say(visible(line), "dim")
    for warning in run.record["warnings"]:
        say(f"Warning: {warning}", "yellow")
    live, states = run.progress, [step["state"] for step in run.steps]
    if live and "running" not in states:
        say(f"This run is {running(live)}", "yellow")
    for step, state in zip(run.record["steps"], states, strict=True):
        console.print()
        if state != "done":
            say(f"{step['id']}: {_unfinished(state, live)}", "yellow")
            continue
        say(f"{step['id']} ({step['seconds']:.0f} s)", "bold cyan")
        if is_mixed:
            say(visible(str(by_step[step["id"]])), "dim", "  ")
        for line in _lines_of(run, step):
            say(line, bullet="  - ")
        for detail in step["details"]:
            console.print()
            say(visible(detail["title"]), "bold", "    ")
            _print_whole(_as_table(detail), console.width, indent=4)
            if detail["note"]:
                say(visible(detail["note"]), "dim", "    ")
    console.print()
    say(INTERVALS, "dim")


def _legend(each: list[Scope], is_mixed: bool) -> list[str]:
    """Where the models are: by role, or by name if the steps differ and so name their own."""
    if is_mixed:
        used = (model for one in each for model in (one.base, one.rl, *one.further_models))
        return list(dict.fromkeys(f"{model.name}: {model.source}" for model in used if model))
    return [
        f"base: {each[0].base.source}",
        *[f"rl:   {one.rl.source}" for one in each if one.rl][:1],
        *[f"problems: {one.problems}" for one in each if one.problems][:1],
    ]


def _example_lines(example: dict[str, Any]) -> list[str]:
    """Brackets mark the token at which the two responses part."""
    texts = [
        f"{side['label']} ({side['verdict']}): {example['shared']}[{side['token']}]{side['rest']}"
        for side in (example["before"], example["after"])
    ]
    lines = [f"For example: {example['question']}", *texts, example["caption"]]
    return [line.replace("\n", "↵") for line in lines]


def _as_table(detail: dict[str, Any]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for number, heading in enumerate(detail["columns"]):
        cells = [row[number] for row in detail["rows"]]
        # Headings and long text wrap before figures do.
        width = max(map(len, [*cells, *heading.split(), ""]))
        least, most = min(width, _WIDEST_FIGURE), max(width, _NARROWEST_HEADING)
        table.add_column(visible(heading), overflow="fold", min_width=least, max_width=most)
    for row in detail["rows"]:
        table.add_row(*map(visible, row))
    return table


def _print_whole(table: Table, width: int, indent: int) -> None:
    """A table that cannot fit runs past the edge, since cropping would cut its figures."""
    console = _console()
    least = indent + sum((column.min_width or 0) + 2 for column in table.columns)
    if least > width - _NARROWEST_HEADING:
        width = max(width, indent + sum((column.max_width or 0) + 2 for column in table.columns))
    console.width = width
    console.print(Padding.indent(table, indent))


def running(progress: dict[str, Any]) -> str:
    return f"running on {progress['host']} (process {progress['pid']}). {progress['line']}."


def _unfinished(state: str, live: dict[str, Any] | None) -> str:
    if live:
        return running(live) if state == "running" else "pending."
    mend = "Mend what its error named, and run" if state == "failed" else "Run"
    return f"{state}. {mend} the same command again to resume."


def _lines_of(run: Run, step: StepRecord) -> list[str]:
    lines = [*all_findings(step), *(f"Wrote {run.folder / file}" for file in step["files"])]
    if not is_user_step(run, step):
        return lines
    # Its charts and tables may be all that it gives, and the manual cannot list them.
    lines += [f"Chart: {chart['title']}" for chart in step["charts"]]
    if step["tables"]:
        lines.append(f"Tables: {', '.join(sorted(step['tables']))}")
    return [visible(line) for line in lines]


def print_gate_shares(shares: "pd.DataFrame") -> None:
    table = Table("--gate", box=None, pad_edge=False)
    for heading in ("threshold", "share of tokens", "decisions", "rollouts with one"):
        table.add_column(heading, justify="right")
    for row in shares.itertuples():
        counts = f"{row.share:.1%}", f"{row.decisions:,}", f"{row.rollouts:,}"
        table.add_row(f"{row.gate}=p{row.percentile:g}", f"{row.threshold:.3g}", *counts)
    _console().print(table)


def print_preflight(report: "Preflight") -> None:
    table = Table(box=None, pad_edge=False)
    for heading in ("check", "", "base", "rl", "note"):
        table.add_column(heading, overflow="fold", max_width=44 if heading == "note" else 22)
    for check in report.checks:
        values = [_cell(check.name, value) for value in (check.base, check.rl)]
        name = check.name.removesuffix("_bytes").replace("_", " ").replace("rope", "RoPE")
        note = "" if check.status == "refused" else check.note
        style = _STATUS_STYLES.get(check.status)
        table.add_row(name, check.status, *values, note, style=style)
    console = _console()
    console.print(table)
    if not report.refusals:
        console.print("\nThese two models can be compared.", style="bold")


def print_estimate(rows: list[dict[str, Any]], prompt_tokens: int) -> None:
    table = Table("step", "device", "dtype", box=None, pad_edge=False)
    sizes = {"weights": "weights", "a response": "response", "at least": "least", "has": "memory"}
    for heading in (*sizes, "cache tokens", "fits"):
        table.add_column(heading, justify="right")
    for row in rows:
        cells = (row[f"{part}_bytes"] for part in sizes.values())
        most = "" if row["cache_tokens"] is None else f"{row['cache_tokens']:,}"
        shown = [f"{size / 1e9:.2f} GB" if size else "" for size in cells]
        place, style = (row["step"], row["device"], row["dtype"]), "" if row["fits"] else "bold red"
        table.add_row(*place, *shown, most, _cell("fits", row["fits"]), style=style)
    console = _console()
    console.print(table)
    console.print(
        f"\nFrom the models' configs. A response is counted at its limit, with a prompt of "
        f"{prompt_tokens} tokens, though it takes cache tokens only as it writes them. On a GPU, "
        "`dtype: auto` takes float16 instead if a trial of the weights favours it. Patching and "
        "training also hold activations, which are not counted, and cannot use a `device_map`.",
        style="dim",
    )
    if not all(row["fits"] for row in rows):
        console.print(
            "To fit: give each model its own `device`, set `pair.device_map` or "
            "`pair.one_at_a_time`, or lower `pair.dtype` or `sampling.max_new_tokens`."
        )


def print_time(estimate: dict[str, Any]) -> None:
    table = Table("step", box=None, pad_edge=False)
    for heading in ("problems", "in the pilot", "tokens written", "time", "disk"):
        table.add_column(heading, justify="right")

    def cells(row: dict[str, Any]) -> list[str]:
        if row["seconds"] is None:
            return ["unknown"] * 3
        tokens = float(f"{row['tokens']:.2g}")  # More digits would claim too much.
        return [f"{tokens:,.0f}", duration(row["seconds"]), decimal(row["disk_bytes"])]

    table.add_row("(start)", "", "", "", duration(estimate["start_seconds"]))
    for row in estimate["steps"]:
        counts = (f"{row[key]:,}" if row[key] else "" for key in ("problems", "pilot_problems"))
        table.add_row(row["step"], *counts, *cells(row))
    total = "total" if estimate["is_complete"] else "at least"
    table.add_row(total, "", "", *cells(estimate), style="bold")
    console = _console()
    console.print()
    console.print(table)
    console.print(
        f"\nFor a new run on this machine, from a pilot of {duration(estimate['pilot_seconds'])}. "
        "Work that steps share is counted for the first of them.",
        style="dim",
    )
    for note in estimate["notes"]:
        console.print(note, style="yellow")


def _cell(name: str, value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "none"}[value]
    if isinstance(value, int):
        return f"{value / 1e9:.2f} GB" if name.endswith("_bytes") else f"{value:,}"
    if isinstance(value, dict):
        return ", ".join(f"{key.removeprefix('rope_')} {item}" for key, item in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def print_verdicts(verdicts: Iterable["Verdict"]) -> None:
    counts = Counter[str]()
    for number, verdict in enumerate(verdicts, 1):
        word = {True: "right", False: "wrong", None: "ungraded"}[verdict.correct]
        counts[word] += 1
        reward = "" if verdict.reward in (None, 0, 1) else f"reward {verdict.reward:g}"
        print(f"{number:>5}  {word:<9} {verdict.grade_error or verdict.answer or reward}".rstrip())
    print(", ".join(f"{counts[word]:,} {word}" for word in ("right", "wrong", "ungraded")))
