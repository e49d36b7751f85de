"""The fixed seeds: the first few hundred, and later ones for whatever those have not reached."""

import contextlib
import warnings

from optional_polars import HAS_POLARS

from crossing import features, refusals
from crossing.draw import draw
from crossing.reference import Borderline
from crossing.trial import Trial

FIRST, LAST = 250, 20_000


def _promise(seed):
    case = draw(seed)
    with contextlib.suppress(Borderline), warnings.catch_warnings(action="ignore"):
        reasons = refusals.due(case)
        return {f"refusal: {name}" for name in reasons} or set(features.of(case))
    return set()


def run():
    """Raises at the first seed that fails, or if something is never reached."""
    excused = {feature for feature in features.EVERYTHING if "polars" in feature}
    reached, borderline = set() if HAS_POLARS else excused, 0
    for seed in range(LAST):
        if seed >= FIRST and reached >= features.OF_CASES:
            break
        if not HAS_POLARS and draw(seed).form.library == "polars":
            continue
        if seed < FIRST or _promise(seed) & features.OF_CASES - reached:
            trial = Trial(seed)
            trial.run()
            reached |= trial.reached
            borderline += "borderline" in trial.reached
    assert not (missed := features.EVERYTHING - reached), f"No seed reaches {sorted(missed)}."
    assert borderline < FIRST / 20, f"{borderline} cases are borderline, and so prove little."
