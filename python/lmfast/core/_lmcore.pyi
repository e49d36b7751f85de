from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from lmfast.core.moments import Moments
from lmfast.core.numerics import AnyArray, BoolArray, FloatArray, IntArray, PerMember
from lmfast.core.problem import Problem

# Those of the layers above. buffers.pxi reads and checks all their fields.
class Rows(Protocol):
    count: int
    drop: bool

class Cells(Protocol):
    @property
    def starts(self) -> IntArray: ...

class Cases(Protocol):
    @property
    def fields(self) -> list[FloatArray]: ...

class Sandwich(Protocol):
    @property
    def lags(self) -> IntArray: ...

Maps: TypeAlias = tuple[FloatArray, FloatArray]

class Basis(Protocol):
    @property
    def vectors(self) -> FloatArray: ...

class Choice(Protocol):
    @property
    def problem(self) -> Problem: ...

class Lazy:
    def __init__(self, name: str, compute: Callable[[Any], Any]) -> None: ...

class Solution(NamedTuple):
    rank: PerMember
    residual: PerMember
    explained: PerMember
    coef: FloatArray
    spreads: FloatArray

VERSION: str
EPSILON: float
SAFE_SQUARE: float
STORED_MARGIN: float
EXACT_CAP: float
TAIL_BEND: float
TAIL_TERMS: int
TAIL_FIELDS: int
HORIZON: int
NOBS: int
DROPPED: int
WEIGHT: int
LOG_WEIGHT: int
ABSORBED: int
COUNTS: int
PAD: int
SQUAT_ASPECT: int
STRIP: int
PAIR: Any

def kernels() -> list[str]: ...
def use_kernel(name: str) -> None: ...
def check(rows: Rows) -> None: ...
def number_keys(keys: AnyArray, size: int, codes: IntArray, firsts: IntArray) -> int: ...
def number_objects(keys: list[Any], codes: IntArray, firsts: IntArray) -> int: ...
def flag_codes(codes: IntArray, occurs: BoolArray) -> None: ...
def sort_groups(
    codes: IntArray, starts: IntArray, order: IntArray, threads: int | None
) -> bool: ...
def accumulate(rows: Rows, out: Moments) -> None: ...
def add_levels(within: Moments, means: Any, out: Moments) -> None: ...
def accumulate_responses(rows: Rows, out: Moments, until_gap: bool = False) -> bool: ...
def accumulate_each(rows: Rows, out: Moments) -> None: ...
def accumulate_cells(cells: Cells, out: Moments) -> None: ...
def accumulate_windows(
    rows: Rows,
    starts: IntArray,
    ends: IntArray,
    out: Moments,
    clock: IntArray | FloatArray | None = None,
    half_life: float = 0,
) -> None: ...
def merge(a: Moments, b: Moments, out: Moments, threads: int | None) -> None: ...
def select(
    moments: Moments, picks: IntArray, uncentre: bool, out: Moments, threads: int | None
) -> None: ...
def solve(
    problem: Problem,
    whitener: FloatArray | None = None,
    reduced: FloatArray | None = None,
    noise: FloatArray | None = None,
) -> Solution: ...
def sum_folds(moments: Moments, firsts: IntArray, counts: IntArray, out: Moments) -> None: ...
def nested_errors(
    problem: Problem, firsts: IntArray, counts: IntArray, errors: FloatArray, doubtful: BoolArray
) -> None: ...
def project(
    rows: Rows, centre: FloatArray, matrix: FloatArray, kept: int, out: FloatArray
) -> None: ...
def project_members(
    rows: Rows, moments: Moments, slopes: FloatArray, owners: IntArray | None, out: FloatArray
) -> None: ...
def project_cells(cells: Cells, maps: Maps, kept: int, out: FloatArray) -> None: ...
def meat(
    cells: Cells, maps: Maps, kind: Sandwich, meats: FloatArray, extreme: IntArray
) -> None: ...
def case_residuals(cases: Cases, out: FloatArray, threads: int | None) -> None: ...
def influence(cases: Cases, out: list[FloatArray], threads: int | None) -> bool: ...
def shared_meats(
    rows: Rows,
    maps: Maps,
    centres: FloatArray,
    slopes: FloatArray,
    scales: FloatArray,
    kind: Sandwich,
    clusters: Sequence[tuple[IntArray, int]],
    meats: FloatArray,
) -> bool: ...
def spreads(
    weights: FloatArray, covariances: FloatArray, out: FloatArray, threads: int | None
) -> None: ...
def wald(
    weights: FloatArray,
    covariances: FloatArray,
    values: FloatArray,
    statistics: FloatArray,
    traces: FloatArray,
    threads: int | None,
) -> None: ...
def leave_one_out(
    cells: Cells,
    maps: Maps,
    intercept: bool,
    filters: FloatArray,
    effects: FloatArray,
    weights: FloatArray,
    sums: FloatArray,
    refit: BoolArray,
) -> None: ...
def tails(
    values: FloatArray,
    each: int,
    are_t: bool,
    df_num: int,
    tables: FloatArray,
    table_places: IntArray | None,
    pvalues: FloatArray,
) -> None: ...
def scan_pairs(
    rows: Rows,
    columns: int,
    roundoff: FloatArray,
    basis: Basis,
    least: float,
    with_constants: bool,
    pairs: AnyArray,
) -> tuple[int, int, int]: ...
def column_lengths(columns: FloatArray, lengths: FloatArray, threads: int | None) -> None: ...
def pls(
    columns: FloatArray,
    scales: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    scores: FloatArray,
    loadings: FloatArray,
    rotations: FloatArray,
    effects: FloatArray,
    residuals: FloatArray,
    counts: IntArray,
    threads: int | None,
) -> None: ...
def multiply(
    a: FloatArray, transposed: bool, b: FloatArray, out: FloatArray, threads: int | None
) -> None: ...
def left_svd(
    columns: FloatArray,
    scales: FloatArray,
    values: FloatArray,
    left: FloatArray,
    threads: int | None,
) -> None: ...
def orthonormalise(columns: FloatArray, threads: int | None) -> None: ...
def ridge(
    columns: FloatArray,
    scales: FloatArray,
    y: FloatArray,
    penalties: FloatArray,
    slopes: FloatArray,
    residuals: FloatArray,
    threads: int | None,
) -> bool: ...
def leading_svd(
    columns: FloatArray,
    scales: FloatArray,
    values: FloatArray,
    left: FloatArray,
    right: FloatArray,
    threads: int | None,
) -> bool: ...
def elastic_nets(nets: list[Any], threads: int | None) -> None: ...
def lasso(
    columns: FloatArray, scales: FloatArray, y: FloatArray, smallest: float
) -> tuple[list[float], bytearray]: ...
def stepwise(
    choice: Choice, start: BoolArray, direction: str, seconds: float, moves: IntArray
) -> int: ...
def exchange(choice: Choice, seeds: BoolArray, models: BoolArray, rss: FloatArray) -> None: ...
def best_subsets(
    choice: Choice,
    keep: int,
    min_size: int,
    seconds: float,
    seeds: BoolArray,
    models: BoolArray,
    fits: FloatArray,
    bounds: FloatArray,
    threads: int | None,
) -> tuple[int, bool]: ...
def fit_subsets(choice: Choice, models: BoolArray, fits: FloatArray) -> None: ...
def sum_levels(
    cells: Cells, maps: Maps | None, factors: Sequence[tuple[IntArray, FloatArray]]
) -> None: ...
def connect(
    first_codes: IntArray, second_codes: IntArray, used: int, first: IntArray, second: IntArray
) -> None: ...
def drop_singletons(factors: Sequence[tuple[IntArray, FloatArray]]) -> None: ...

class Links:
    def __init__(
        self,
        starts: IntArray,
        codes: AnyArray,
        weights: FloatArray | None,
        units: FloatArray,
        levels: int,
        threads: int | None,
    ) -> None: ...
    def sweep(
        self,
        others: FloatArray,
        fitted: FloatArray | None,
        sums: FloatArray | None,
        effects: FloatArray | None,
    ) -> None: ...
    def diagonal(self, out: FloatArray) -> None: ...
    def plan(self) -> tuple[int, float]: ...
    def factorise(self) -> None: ...
    def solve(self, x: FloatArray) -> None: ...
