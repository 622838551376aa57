site_name: nnklearn
theme: readthedocs
nav:
  - Start:
      - index.md
      - installing.md
  - kNN and NNK:
      - scikit-learn.md
      - nnk.md
      - leave-one-out.md
      - distance-and-drift.md
      - graphs.md
      - few-shot.md
  - Searching:
      - search.md
      - large-data.md
      - store.md
  - Raw tables:
      - auto-tutorial.md
      - auto.md
      - data-frames.md
      - audit.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/scikit-learn.md
      - benchmarks/prediction.md
      - benchmarks/papers.md
      - benchmarks/drift.md
      - benchmarks/search.md
      - benchmarks/store.md
      - benchmarks/audit.md
  - Reference:
      - method.md
      - api.md
      - saved-formats.md
      - architecture.md
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
