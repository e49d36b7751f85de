site_name: lmfast
theme: readthedocs
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
nav:
  - index.md
  - tutorial.md
  - migrating.md
  - One model: [data.md, formulas.md, fitting.md, hypotheses.md, robust.md, diagnostics.md, prediction.md, panels.md]
  - Choosing a model: [selection.md, cross_validation.md, subsets.md, honest.md, shrinkage.md, components.md, spectra.md, theory.md]
  - Many models: [batches.md, rolling.md, screening.md, many_tests.md, large_data.md]
  - Using the results: [reporting.md, saving.md, sklearn.md]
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
