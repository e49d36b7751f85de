"""The speed targets. A job is lmfast's call and each peer's, all giving the same numbers.

A call returns a dict of named outputs, and each one of a peer's must equal lmfast's. An output that
is a function is needed only for that check, and is called outside the timing. A job may also have a
"reference", which is checked in the same way but not timed.

Each module holds the jobs of one topic, and its docstring is their heading in the manual.
"""

from jobs import (
    batches,
    calls,
    fits,
    groups,
    loops,
    machine,
    panels,
    paths,
    searches,
    sources,
    wide,
)

TOPICS = fits, calls, paths, wide, searches, batches, groups, loops, sources, panels, machine
