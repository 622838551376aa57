site_name: nnklearn
theme: readthedocs
nav:
  - Start:
      - index.md
      - tutorial.md
      - installing.md
  - Guides:
      - live.md
      - graphs.md
      - imbalanced.md
      - frames.md
      - cleaning.md
      - drift.md
      - scale.md
      - migrating.md
      - few-shot.md
  - In detail:
      - method.md
      - search.md
      - changing.md
      - auto.md
      - predicting.md
      - leave-one-out.md
      - distance.md
      - images.md
      - gpu.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/search.md
      - benchmarks/changing.md
      - benchmarks/store.md
      - benchmarks/prediction.md
      - benchmarks/monitoring.md
      - benchmarks/drift.md
      - benchmarks/drop-in.md
      - benchmarks/papers.md
  - Reference:
      - api.md
      - index-format.md
      - store-format.md
      - architecture.md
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
