site_name: lmfast
theme: readthedocs
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
nav:
  - index.md
  - Guides: [data.md, formulas.md, fitting.md, hypotheses.md, robust.md, diagnostics.md, rolling.md, panels.md, selection.md, spectra.md, subsets.md
  - Reference: [api.md, accuracy.md, benchmarks.md, limits.md, format.md]
  - Project: [architecture.md, development.md]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            extensions: [docs/lazy_attributes.py]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            members_order: source
            filters: ["!^_"]
