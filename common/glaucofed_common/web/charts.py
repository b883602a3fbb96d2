"""Charts as SVG, for a page or a file. A series differs from the next by its dashes and marks, not by colour alone."""

import io
import math
import re
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import matplotlib
from markupsafe import Markup
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, ScalarFormatter

INK, MUTED, GRID = "#17232e", "#566573", "#e6eaee"
COLOURS = ("#0b6aa2", "#c8570a", "#5c6873", "#13855f", "#9b4f96", "#9a7b00", "#17232e")
MARKS = "osD^vPX"
DASHES = ("-", "--", ":", "-.")
NARROW, WIDE = 210, 390  # points
ROW = 13  # points of height for a line of text
CHARACTER = 5  # points of width, on average
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "glaucofed",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#a9b6c2",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": GRID,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
}
_DRAWING = threading.Lock()  # matplotlib's settings and fonts are shared by all threads


@dataclass(frozen=True)
class Line:
    name: str  # empty: not in the legend
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] = ()  # with `high`, a band
    high: Sequence[float] = ()
    style: int | None = None  # which colour, mark and dashes; by default its place in the list
    joined: bool = True
    marked: bool = False
    dashed: bool = False


@dataclass(frozen=True)
class Interval:
    label: str  # consecutive rows with one label form a group
    value: float
    low: float | None = None
    high: float | None = None
    name: str = ""  # in the legend
    style: int = 0


@cache
def _blank(grid: Literal["x", "y"]) -> Axes:
    """Kept from chart to chart: making axes and their ticks takes longer than drawing them."""
    axes = Figure().add_axes((0, 0, 1, 1))
    axes.grid(axis=grid)
    axes.set_title("", y=1)  # a fixed place spares measuring every tick
    if grid == "x":
        axes.spines["left"].set_visible(False)
        axes.tick_params("y", labelcolor=INK)
    return axes


@contextmanager
def _canvas(grid: Literal["x", "y"], width: float, height: float, margins: Sequence[float]) -> Iterator[Axes]:
    """Axes with left, bottom, right and top margins, in points. A fixed layout is drawn in a third of the time."""
    left, bottom, right, top = margins
    inner = width - left - right, height - bottom - top
    with _DRAWING, matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the viewer's fonts draw the text, not ours
        axes = _blank(grid)
        for drawn in *axes.lines, *axes.collections, *axes.patches, *axes.figure.legends:
            drawn.remove()
        axes.relim()
        axes.autoscale()
        _figure(axes).set_size_inches(width / 72, height / 72)
        axes.set_position((left / width, bottom / height, inner[0] / width, inner[1] / height))
        axes.xaxis.set_label_coords(0.5, -19 / inner[1])
        axes.yaxis.set_label_coords(-32 / inner[0], 0.5)
        yield axes


def _figure(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure


def _svg(axes: Axes, title: str) -> Markup:
    """The finished chart. `title` is read out in its place."""
    figure, text = _figure(axes), io.StringIO()
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    FigureCanvasSVG(figure).print_svg(text, metadata=unsigned)  # type: ignore[no-untyped-call]
    body = re.sub(r'<g id="[^"]*"', "<g", text.getvalue().partition("<svg ")[2])
    size = "wide" if figure.get_figwidth() * 72 > NARROW + 1 else "compact"
    return Markup('<svg class="chart {}" role="img" aria-label="{}" ').format(size, printable(title)) + Markup(body)


def printable(text: str, limit: int = 500) -> str:
    """Text that XML can hold, cut to fit."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _legend_shape(names: Sequence[str], width: float) -> tuple[int, float]:
    """Columns, and height in points."""
    if not names:
        return 1, 0
    widths = [len(name) * CHARACTER + 26 for name in names]
    columns = len(names) if sum(widths) <= width else max(1, int(width // max(widths)))
    rows = math.ceil(len(names) / columns)
    return math.ceil(len(names) / rows), rows * ROW + 4


def _legend(axes: Axes, handles: Mapping[str, Artist], columns: int) -> None:
    if handles:
        names = [printable(name, 34) for name in handles]
        spacing = {
            "columnspacing": 0.8,
            "handlelength": 1.6,
            "handletextpad": 0.4,
            "labelspacing": 0.35,
            "borderaxespad": 0,
        }
        axes.figure.legend(list(handles.values()), names, loc="upper left", ncols=columns, **spacing)


def lines(
    title: str,
    series: Sequence[Line],
    x_label: str,
    y_label: str,
    *,
    square: bool = False,
    x_ticks: Mapping[float, str] | None = None,
    y_span: float = 0,
    wide: bool = False,
) -> Markup:
    """Lines and points. `square` shows 0 to 1 on both axes, with the diagonal. The y axis spans at least `y_span`."""
    width = WIDE if wide else NARROW
    columns, legend = _legend_shape(list(dict.fromkeys(line.name for line in series if line.name)), width)
    with _canvas("y", width, legend + (190 if square else 140), (44, 32 if x_label else 18, 14, legend + 6)) as axes:
        handles: dict[str, Artist] = {}
        for place, line in enumerate(series):
            style = (place if line.style is None else line.style) % len(COLOURS)
            dashes = "--" if line.dashed else DASHES[style % len(DASHES)]
            (drawn,) = axes.plot(
                line.x,
                line.y,
                color=COLOURS[style],
                linestyle=dashes if line.joined else "none",
                linewidth=1.5,
                marker=MARKS[style] if line.marked or len(line.x) == 1 else "",
                markersize=4,
                zorder=3 - style / 10,
            )
            if len(line.low):
                axes.fill_between(line.x, line.low, line.high, color=COLOURS[style], alpha=0.13, linewidth=0)
            if line.name:
                handles.setdefault(line.name, drawn)
        if square:
            axes.plot([0, 1], [0, 1], color="#c3ccd5", linewidth=0.8, zorder=1)
            axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        low, high = axes.get_ylim()
        if high - low < y_span:
            axes.set_ylim((low + high - y_span) / 2, (low + high + y_span) / 2)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=not square))
        axes.yaxis.set_major_locator(MaxNLocator(6 if square else 5, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(ScalarFormatter())
        if x_ticks:
            axes.set_xticks(list(x_ticks), list(x_ticks.values()))
        axes.set(xlabel=printable(x_label), ylabel=printable(y_label))
        _legend(axes, handles, columns)
        return _svg(axes, title)


def intervals(title: str, rows: Sequence[Interval], x_label: str, *, reference: float | None = None) -> Markup:
    """A forest plot: each row is a mark with its interval."""
    groups: dict[str, list[float]] = {}
    places, place = [], 0.0
    for row in rows:
        place += 1 if row.label in groups else 1.9
        groups.setdefault(row.label, []).append(place)
        places.append(place)
    labels = [printable(label, 32) for label in groups]
    columns, legend = _legend_shape(list(dict.fromkeys(row.name for row in rows if row.name)), WIDE)
    left = max(map(len, labels), default=0) * CHARACTER + 14
    with _canvas("x", WIDE, legend + 40 + 9 * (place + 1), (left, 32, 16, legend + 6)) as axes:
        handles: dict[str, Artist] = {}
        for row, place in zip(rows, places, strict=True):
            colour, mark = COLOURS[row.style % len(COLOURS)], MARKS[row.style % len(MARKS)]
            if row.low is not None and row.high is not None:
                axes.plot([row.low, row.high], [place, place], color=colour, linewidth=1.4)
            (drawn,) = axes.plot(row.value, place, color=colour, marker=mark, markersize=5, linestyle="none")
            if row.name:
                handles.setdefault(row.name, drawn)
        for group in list(groups.values())[::2]:
            axes.axhspan(group[0] - 0.95, group[-1] + 0.95, color="#f4f6f8", linewidth=0, zorder=0)
        if reference is not None:
            axes.axvline(reference, color=INK, linewidth=0.8)
        axes.set_yticks([sum(group) / len(group) for group in groups.values()], labels)
        axes.set_ylim(place + 1, 0.9)
        axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
        axes.set_xlabel(printable(x_label))
        _legend(axes, handles, columns)
        return _svg(axes, title)
