"""A benchmark run beside its targets, for developers; and as the manual's tables and chart."""

import importlib.metadata
import itertools
import platform
import re
from typing import NamedTuple

import chart
import cpuinfo
import threadpoolctl
from jobs import TOPICS
from tabulate import tabulate

import lmfast

PEERS = [
    "numpy",
    "scipy",
    "statsmodels",
    "scikit-learn",
    "ikpls",
    "polars",
    "polars-ds",
    "polars-ols",
    "fereg",
]
YARDSTICKS = "lmfast", "the ", "import", "reading"


class Row(NamedTuple):
    job: str
    module: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    target: float | None = None

    @property
    def ratio(self):
        return self.theirs / self.ours

    @property
    def has_rival(self):
        """Whether the peer does the same job, and is not a yardstick such as a simpler call."""
        return bool(self.peer) and not self.peer.startswith(YARDSTICKS)


def rows(timed):
    found = []
    for job, seconds in timed:
        if "lmfast" in seconds:
            peers = [
                Row(job.name, job.module, seconds["lmfast"], peer, seconds[peer], target)
                for peer, target in job.targets.items()
                if peer in seconds
            ]
            found += peers or [Row(job.name, job.module, seconds["lmfast"])]
    return found


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def against_targets(rows):
    cells = [
        [row.job, number(1e3 * row.ours), row.peer]
        + (
            [*map(number, (1e3 * row.theirs, row.ratio, row.target)), verdict(row)]
            if row.peer
            else [""] * 4
        )
        for row in rows
    ]
    headers = ["Job", "lmfast, ms", "Peer", "Peer, ms", "Ratio", "Target", ""]
    sides = ["left", "right", "left", "right", "right", "right", "left"]
    return tabulate(cells, headers, colalign=sides, disable_numparse=True) if cells else ""


def verdict(row):
    return "met" if row.ratio >= row.target else "MISSED"


def peaks(memory):
    sizes = ", ".join(f"{form} {size:.1f}" for form, size in memory.items())
    return sizes and f"Peak memory beyond the input at 10,000,000 x 20, in MB: {sizes}."


def machine(seed):
    blas = {
        f"{pool['internal_api']} {pool['version']} ({pool['architecture']})"
        for pool in threadpoolctl.threadpool_info()
        if "architecture" in pool
    }
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PEERS)
    cpu, info = cpuinfo.get_cpu_info(), lmfast.info()
    return (
        f"Seed {seed}. {cpu['brand_raw']} (family {cpu.get('family')}), {info['threads']} "
        f"threads, kernel {info['kernel']}. Python {platform.python_version()}, {versions}; "
        f"{', '.join(sorted(blas))}."
    )


def describe(rows, memory, seed):
    return "\n\n".join(filter(None, [against_targets(rows), peaks(memory), machine(seed)]))


def _times(ratio):
    return f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.1f}" if ratio >= 2 else f"{ratio:.2f}"


def _in_words(row):
    if not row.has_rival and row.ratio < 2:
        return f"{_times(1 / row.ratio)}× the time of {row.peer}"
    if row.ratio >= 1:
        return f"{_times(row.ratio)}× faster than {row.peer}"
    return f"**{_times(1 / row.ratio)}× slower than {row.peer}**"


def _for_users(rows):
    lines = ["| Job | Time, ms | Which is |", "|---|--:|---|"]
    for job, same in itertools.groupby(rows, lambda row: row.job):
        first, *_ = same = list(same)
        words = "; ".join(_in_words(row) for row in same if row.peer)
        lines.append(f"| {job} | {number(1e3 * first.ours)} | {words} |")
    return "\n".join(lines)


def publish(rows, memory, seed, docs):
    sections = [
        f"### {topic.__doc__.removesuffix('.')}\n\n"
        + _for_users(row for row in rows if row.module == topic.__name__)
        for topic in TOPICS
    ]
    slower = [row for row in rows if row.has_rival and row.ratio < 1]
    parts = {
        "jobs": "\n\n".join([*sections, peaks(memory)]),
        "slower": _for_users(slower) if slower else "No peer was faster in any timed job.",
        "machine": machine(seed),
    }
    page = docs / "benchmarks.md"
    marked = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.S)
    page.write_text(marked.sub(lambda m: f"{m[1]}{parts[m[2]]}\n{m[3]}", page.read_text()))
    chart.draw(rows, docs / "images" / "benchmarks.png")
