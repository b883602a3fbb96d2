"""The pieces that a report is made of. Each is shown in the page, and written as a file of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from glaucofed_common.files import csv_text
from glaucofed_common.results import Figure
from glaucofed_common.web.pages import number

Cell = str | list[str] | int | float | Figure | None
MOST_NAMES = 8  # of a list, in the page
TITLES = {
    "auc": "AUC",
    "dice": "Dice",
    "f1": "F1",
    "brier": "Brier score",
    "sensitivity_at_95": "Sensitivity at 95% specificity",
    "global": "Global, unadapted",
    "plain": "Without preference",
    "mlp": "MLP",
    "tri_lstm": "TRI-LSTM",
    "cnn_lstm": "CNN-LSTM",
    "unet": "U-Net",
    "p": "p",
}


def title(name: str) -> str:
    """The name of a model, an arm or a metric, for reading."""
    return TITLES.get(name, name.replace("_", " ").capitalize())


def bound(end: float, *, sign: bool = False) -> str:
    """An end of an interval, to three decimals or to as many as show on which side of zero it lies."""
    return number(end, next((digits for digits in (3, 4, 5) if end == 0 or round(end, digits)), 6), sign)


def with_interval(figure: Figure, digits: int | None = 3, *, sign: bool = False) -> str:
    value = number(figure.value, digits, sign)
    if figure.low is None or figure.high is None:
        return value
    low, high = (bound(end, sign=sign) for end in (figure.low, figure.high))
    return Markup('{}<small class="nowrap">{} to {}</small>').format(value, low, high)


@dataclass(frozen=True)
class Table:
    name: str  # of its file
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    digits: int | None = 3  # None: as many as a number has
    folded: bool = False
    most: int | None = None  # rows in the page; the file has all

    @property
    def reasons(self) -> list[str]:
        """Why figures are missing. The page numbers them, as footnotes."""
        absent = (cell for row in self.rows for cell in row if isinstance(cell, Figure) and cell.value is None)
        return list(dict.fromkeys(cell.reason for cell in absent if cell.reason))

    def shown(self) -> list[list[str]]:
        reasons = self.reasons
        return [[self._show(cell, reasons) for cell in row] for row in self.rows[: self.most]]

    def _show(self, cell: Cell, reasons: list[str]) -> str:
        if isinstance(cell, str):
            return cell
        if isinstance(cell, list):
            more = len(cell) - MOST_NAMES
            return "; ".join(cell[:MOST_NAMES]) + (f"; and {more} more" if more > 0 else "") or number(None)
        if isinstance(cell, float) and 0 < cell < 0.001:  # such as a p-value
            return f"{cell:.0e}"
        if not isinstance(cell, Figure):
            return number(cell, 0 if isinstance(cell, int) else self.digits)
        if cell.value is None and cell.reason:
            return Markup("n/a<sup>{}</sup>").format(reasons.index(cell.reason) + 1)
        return with_interval(cell, self.digits)

    def csv(self) -> str:
        """A column of figures becomes several, so that every number has a cell of its own."""
        columns: list[tuple[str, Sequence[object]]] = []
        for place, name in enumerate(self.header):
            cells = [row[place] for row in self.rows]
            columns.append((name, list(map(_plain, cells))))
            for part in "low", "high", "reason":
                values = [getattr(cell, part) if isinstance(cell, Figure) else None for cell in cells]
                if any(value is not None for value in values):
                    columns.append((f"{name} {part}", values))
        return csv_text([name for name, _ in columns], zip(*(values for _, values in columns), strict=True))


def _plain(cell: Cell) -> object:
    return cell.value if isinstance(cell, Figure) else "; ".join(cell) if isinstance(cell, list) else cell


@dataclass(frozen=True)
class Chart:
    name: str  # of its file
    title: str
    svg: Markup


@dataclass(frozen=True)
class Block:
    """What one section says of one task."""

    task: str = ""
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.charts or self.notes or any(table.rows for table in self.tables))


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    introduction: str
    blocks: Sequence[Block]
