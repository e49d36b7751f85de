"""The crossing test: every feature of lmfast against every other, on cases drawn from a seed.

``draw`` makes a ``Case``, and ``forms`` hands its ``Sample`` to lmfast. A ``trial`` then requires
either a refusal that is due (``refusals``), or a result whose outputs are the ``reference``'s
(``checks``) and which keeps the ``invariants``. docs/development.md says how to run and extend it.
"""
