"""What all figures share: their size, their type, and each algorithm's colour and marker."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from html import escape
from io import BytesIO
from itertools import cycle
from os import PathLike
from pathlib import Path
from textwrap import fill
from typing import Any
from warnings import catch_warnings, filterwarnings

import matplotlib
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from plasticity_sweep.analysis import names

#: In inches, for a paper of two columns.
COLUMN_WIDTH = 3.3
PAGE_WIDTH = 6.8
_PIXELS_PER_INCH = 135

_STYLE: dict[Any, Any] = {
    "font.size": 7.5,
    "axes.titlesize": 8,
    "figure.titlesize": 8,
    "legend.fontsize": 7,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titley": 1.0,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.5,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0,
    "legend.frameon": False,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.3,
    "savefig.dpi": 200,
    # Many publishers refuse the default, Type 3 fonts.
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Look:
    """The marker repeats what the colour says, for print in grey."""

    color: str
    marker: str


# Table 1's algorithms have Okabe and Ito's colours, and the others Paul Tol's; both sets were
# made for colour-blind readers.
_LOOKS = {
    "none": Look("#000000", "o"),
    "snr": Look("#D55E00", "s"),
    "cbp": Look("#0072B2", "^"),
    "redo": Look("#56B4E9", "v"),
    "l2": Look("#009E73", "D"),
    "l2_init": Look("#E69F00", "P"),
    "shrink_perturb": Look("#CC79A7", "X"),
    "layer_norm": Look("#999999", "<"),
    "l2_attention": Look("#999933", ">"),
    "snr_l2": Look("#882255", "p"),
    "snr_l2_attention": Look("#332288", "*"),
    "weight_clipping": Look("#AA4499", "h"),
    "crelu": Look("#DDCC77", "d"),
    "spectral": Look("#225522", "H"),
    "full_reset": Look("#663333", "8"),
    "upgd": Look("#EE3377", "^"),
    "swr": Look("#997700", "v"),
    "fire": Look("#CC3311", "p"),
    "l2_er": Look("#44BB99", "D"),
    "hare_tortoise": Look("#6699CC", "h"),
    "boundary_shrink": Look("#EE99AA", "X"),
    "regrama": Look("#225555", "<"),
    "normalize_project": Look("#994455", ">"),
    "deep_fourier": Look("#BBCC33", "d"),
    # The single-neuron methods share no figure with those above, and echo their nearest kin.
    "gd": Look("#000000", "o"),
    "gd_l2": Look("#009E73", "D"),
    "gd_reset": Look("#D55E00", "s"),
    "percentile_threshold": Look("#D55E00", "s"),
    "fixed_threshold": Look("#56B4E9", "v"),
    "glm_tron": Look("#0072B2", "^"),
    "relu_tron": Look("#0072B2", "^"),
    "relu_sgd": Look("#E69F00", "o"),
    "neuro_tron": Look("#0072B2", "^"),
}
_SPARE_COLORS = ("#004488", "#EE6677", "#DDAA33", "#44AA99", "#AA3377", "#117733", "#77AADD")
_SPARE_MARKERS = "*osD^vPX"


def looks(algorithms: Iterable[str]) -> dict[str, Look]:
    """A built-in looks the same in every report; others take spare looks in the order given."""
    others = [name for name in dict.fromkeys(algorithms) if name not in _LOOKS]
    spares = map(Look, cycle(_SPARE_COLORS), cycle(_SPARE_MARKERS))
    return {**_LOOKS, **dict(zip(others, spares, strict=False))}


def literal(text: str, most: int = 200) -> str:
    """`text` for a label, where dollar signs would start a formula, cut to `most` characters."""
    return wrapped(text, most, lines=1)


def wrapped(text: str, width: int, lines: int = 3) -> str:
    """The same for a title, in about this many lines of `width` characters."""
    text, most = " ".join(text.split()), width * lines
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"
    return fill(text, width).replace("$", r"\$")


def round_ticks(bins: int = 6) -> MaxNLocator:
    """Ticks at round numbers, enough of them to read values off."""
    return MaxNLocator(bins, steps=[1, 2, 5, 10], min_n_ticks=3)


def log_ticks(axis: Axis) -> None:
    """Few ticks on a logarithmic axis, labelled as values are in a search space."""
    axis.set_major_locator(LogLocator(numticks=6))
    axis.set_major_formatter(FuncFormatter(lambda value, _: names.value_text(float(value))))
    axis.set_minor_locator(NullLocator())


@dataclass(frozen=True, eq=False)
class Chart:
    """A figure that is drawn when asked for, so that a report holds one at a time."""

    #: The stem of its files.
    name: str
    title: str
    caption: str
    #: Width and height in inches.
    size: tuple[float, float]
    #: Fills an empty figure.
    draw: Callable[[Figure], None]

    def figure(self) -> Figure:
        """A Matplotlib figure, to adjust or save as you like."""
        with matplotlib.rc_context(_STYLE):
            figure = Figure(figsize=self.size, layout="constrained")
            FigureCanvasAgg(figure)
            self.draw(figure)
            return figure

    def render(self, *formats: str) -> dict[str, bytes]:
        """The figure as files of these formats, such as "png" and "pdf"."""
        files = {}
        with matplotlib.rc_context(_STYLE), catch_warnings():
            filterwarnings("ignore", "Glyph .* missing from font")
            figure = self.figure()
            # Laid out once here, or each format would cost a further drawing.
            if engine := figure.get_layout_engine():
                engine.execute(figure)
            figure.set_layout_engine(None)
            for suffix in formats:
                buffer = BytesIO()
                undated = {"CreationDate": None} if suffix == "pdf" else None
                figure.savefig(buffer, format=suffix, metadata=undated)
                files[suffix] = buffer.getvalue()
        return files

    def save(self, path: str | PathLike[str]) -> None:
        """Write it as a report does, in the format that the path's suffix names."""
        suffix = Path(path).suffix.lstrip(".").lower()
        Path(path).write_bytes(self.render(suffix)[suffix])

    def _repr_html_(self) -> str:
        return figure_html(self, self.render("png")["png"])


def figure_html(chart: Chart, png: bytes) -> str:
    source = f"data:image/png;base64,{b64encode(png).decode()}"
    width = round(chart.size[0] * _PIXELS_PER_INCH)
    return (
        f'<img src="{source}" width="{width}" alt="{escape(chart.title)}">\n'
        f'<p class="caption"><strong>{escape(chart.title)}.</strong> {escape(chart.caption)}</p>'
    )
