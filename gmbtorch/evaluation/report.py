"""The HTML report: one file, with no script and nothing to fetch."""

import base64
import io
import warnings
from collections.abc import Iterator
from html import escape
from pathlib import Path

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from gmbtorch import plots
from gmbtorch.estimators.base import BoostedEstimator
from gmbtorch.evaluation.assessment import Assessment, Section
from gmbtorch.evaluation.verdict import Verdict
from gmbtorch.maths.certificate import Certificate
from gmbtorch.utils.files import PathLike, atomic_write
from gmbtorch.utils.wording import percent, readable, readable_scores

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 56rem;
       margin: 2rem auto; padding: 0 1rem }
h1 { overflow-wrap: anywhere } h2 { margin: 2.2rem 0 0 } p { margin: .3rem 0 .8rem }
img { max-width: 100% } section { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #ddd }
.verdict { border-left: .4rem solid #b3261e; background: #fcefee; padding: .7rem 1rem }
.verdict.good { border-color: #2e7d32; background: #eef6ee }
.verdict h2 { margin: 0; font-size: 1.25rem } .verdict p { margin: .3rem 0 0 }
tbody th { text-align: left; font-weight: normal }
"""


def write_report(
    path: PathLike, name: str, model: BoostedEstimator, results: Assessment | str | None
) -> None:
    """Write a model's report.

    Args:
        path: The HTML file.
        name: What the title calls the model.
        model: A fitted estimator.
        results: From `assess_table` or `assess_series`. Or else the reason why there are none.
    """
    title = escape(f"gmbtorch report: {name}")
    scored = results if isinstance(results, Assessment) else None
    lead = (
        _render_verdict(scored.verdict)
        if scored
        else _render(Section("No scores", str(results or "No rows were scored.")))
    )
    body = "\n".join([lead, *map(_render, _sections(model, scored))])
    page = (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width">\n'
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n<h1>{title}</h1>\n{body}\n</html>\n"
    )
    with atomic_write(Path(path).expanduser()) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _sections(model: BoostedEstimator, results: Assessment | None) -> Iterator[Section]:
    certificate = model.certificate_
    if results:
        rows = results.origin or f"On {results.n_rows:,} rows."
        text = f"{rows} Lower is better, but coverage should be as stated, and bias near zero."
        yield Section("Scores", text, readable_scores(results.scores))
    if certificate and certificate.is_informative:
        yield Section("Certificate", _in_plain_words(certificate))
    if results:
        yield from results.sections()
    text = f"Members kept: {len(model.ensemble_.votes)}. Stopped: {model.stop_reason_}."
    if not (certificate and certificate.is_informative):
        text += " No certificate says anything useful about this model, as is usual with noise."
    yield Section("Progress by round", text, plots.progress(model))


def _in_plain_words(certificate: Certificate) -> str:
    assert certificate.baseline_exceedance is not None
    return (
        f"On {percent(1 - certificate.exceedance)} of the {certificate.rows:,} rows that it was "
        f"trained on, the model is within {readable(certificate.radius, 3)} of the truth, in "
        f"{certificate.geometry} divergence. A forecast that ignores the features is that close on "
        f"{percent(1 - certificate.baseline_exceedance)}. On "
        f"{percent(1 - certificate.margin_bound)} of them, so many members are close that the "
        "others could not drag the model out. This says nothing of new rows."
    )


def _render_verdict(verdict: Verdict) -> str:
    findings = "".join(f"<p>{escape(finding)}</p>" for finding in verdict.findings)
    style = "verdict good" if verdict.is_good else "verdict"
    return f'<section class="{style}"><h2>{escape(verdict.headline)}</h2>{findings}</section>'


def _render(section: Section) -> str:
    content = ""
    if isinstance(section.content, pd.DataFrame):
        table = section.content
        table = table.reset_index(allow_duplicates=True) if table.index.names[0] else table
        content = table.to_html(
            border=0, index=table is section.content, float_format=readable, na_rep=""
        )
    elif section.content is not None:
        source = f"data:image/svg+xml;base64,{_as_svg(section.content)}"
        content = f'<img alt="{escape(section.heading)}" src="{source}">'
    heading, text = escape(section.heading), escape(section.text)
    return f"<section><h2>{heading}</h2><p>{text}</p>{content}</section>"


def _as_svg(figure: Figure) -> str:
    """Return base64 SVG. Text stays text, so the browser can draw what matplotlib's font lacks."""
    with io.BytesIO() as file, rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Date", "Creator"]))
        return base64.b64encode(file.getvalue()).decode()
