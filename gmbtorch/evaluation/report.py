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
from gmbtorch.maths.certificate import Certificate
from gmbtorch.utils.files import PathLike, atomic_write

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 56rem;
       margin: 2rem auto; padding: 0 1rem }
h1 { overflow-wrap: anywhere } h2 { margin: 2.2rem 0 0 } p { margin: .3rem 0 .8rem }
img { max-width: 100% } section { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #ddd }
tbody th { text-align: left; font-weight: normal }
"""


def write_report(
    path: PathLike, name: str, model: BoostedEstimator, results: Assessment | None
) -> None:
    """Write a model's report.

    Args:
        path: The HTML file.
        name: What the title calls the model.
        model: A fitted estimator.
        results: From `assess_table` or `assess_series`. Without them the report has no scores.
    """
    title = escape(f"gmbtorch report: {name}")
    body = "\n".join(map(_render, _sections(model, results)))
    page = (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width">\n'
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n<h1>{title}</h1>\n{body}\n</html>\n"
    )
    with atomic_write(Path(path).expanduser()) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _sections(model: BoostedEstimator, results: Assessment | None) -> Iterator[Section]:
    if results:
        text = f"On {results.n_rows} rows. Lower is better, but coverage should be as stated."
        yield Section("Scores", text, results.scores)
    yield Section("Certificate", _in_plain_words(model.certificate_))
    text = f"Members kept: {len(model.ensemble_.votes)}. Stopped: {model.stop_reason_}."
    yield Section("Progress by round", text, plots.progress(model))
    if results:
        yield from results.sections()


def _in_plain_words(certificate: Certificate | None) -> str:
    if certificate is None:
        return "There is none: with this alpha, no theorem applies."
    if certificate.vacuous:
        return (
            "It promises nothing for this model, as is usual where the target is noisy: a single "
            f"outcome is far from any honest forecast. Rely on the scores. {certificate}"
        )
    return (
        f"On {1 - certificate.exceedance:.2%} of the {certificate.rows} rows that it was trained "
        f"on, the model is within {certificate.radius:.3g} of the truth, in {certificate.geometry} "
        f"divergence. On {1 - certificate.margin_bound:.2%} of them, so many members are close "
        "that the others could not drag it out. This says nothing of new rows."
    )


def _render(section: Section) -> str:
    content = ""
    if isinstance(section.content, pd.DataFrame):
        table = section.content
        table = table.reset_index(allow_duplicates=True) if table.index.names[0] else table
        content = table.to_html(
            border=0, index=table is section.content, float_format="{:.4g}".format, na_rep=""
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
