"""lmfast against statsmodels, at a glance."""

import matplotlib.pyplot as plt

# For each job that is shown: what it is, and on what data.
SHOWN = {
    "fit, 100 x 5": ("A small fit", "100 rows × 5"),
    "fit, 1,000,000 x 30": ("A large fit", "a million rows × 30"),
    "formula with a factor, 1,000,000 x 20": ("A formula with a factor", "a million rows × 20"),
    "HC3 errors, 1,000,000 x 20": ("Robust errors", "a million rows × 20"),
    "clustered errors, 1,000,000 x 20": ("Clustered errors", "a million rows × 20"),
    "fit and diagnostics, 1,000,000 x 20": ("Influence diagnostics", "a million rows × 20"),
    "2,000 groups of 100 x 5": ("A fit for each group", "2,000 groups of 100 rows × 5"),
    "2,000 responses, 200 x 6": ("A fit for each response", "2,000 responses, 200 rows × 6"),
    "rolling, window 250, 50,000 x 5": ("Rolling windows", "50,000 rows × 5"),
    "Cp sweep, 100,000 x 30": ("Cp of every nested model", "100,000 rows × 30"),
}
OURS, THEIRS, QUIET = "#0072b2", "#d4d4d4", "#595959"


def _rounded(value):
    return f"{float(f'{value:.2g}'):,g}"


def _duration(seconds):
    scale, unit = next(
        pair for pair in [(1, "s"), (1e-3, "ms"), (1e-6, "µs")] if seconds >= pair[0]
    )
    return f"{_rounded(seconds / scale)} {unit}"


def draw(rows, file):
    """Each pair of bars is to scale, with statsmodels' time as the full width."""
    timed = {row.job: row for row in rows if row.peer == "statsmodels"}
    figure, ax = plt.subplots(figsize=(8, 0.8 + 0.5 * len(SHOWN)), layout="constrained")
    for y, (job, (what, data)) in enumerate(SHOWN.items()):
        row, upper, lower = timed[job], y - 0.18, y + 0.18
        ax.barh(upper, 1, 0.34, color=THEIRS)
        ax.barh(lower, 1 / row.ratio, 0.34, color=OURS, edgecolor=OURS)
        for x, height, text, style in [
            (-0.02, upper, what, {"ha": "right", "size": 10.5}),
            (-0.02, lower, data, {"ha": "right", "size": 8.5, "color": QUIET}),
            (0.012, upper, f"statsmodels {_duration(row.theirs)}", {"size": 9, "color": "#333333"}),
            (1 / row.ratio + 0.012, lower, f"lmfast {_duration(row.ours)}", {"color": OURS}),
            (1.22, y, f"{_rounded(row.ratio)}×", {"ha": "right", "size": 15, "color": OURS}),
        ]:
            ax.text(x, height, text, va="center", **{"size": 9} | style)
    ax.text(1.22, -0.75, "faster by", ha="right", va="center", color=QUIET)
    ax.text(0, -0.75, "time on two cores", va="center", color=QUIET)
    ax.set(xlim=(0, 1.22), ylim=(len(SHOWN) - 0.5, -1))
    ax.axis("off")
    figure.suptitle("The same answers as statsmodels, sooner", size=14, weight="bold")
    figure.savefig(file, dpi=110)
