site_name: nnklearn
theme: readthedocs
nav:
  - index.md
  - method.md
  - search.md
  - predicting.md
  - migrating.md
  - leave-one-out.md
  - few-shot.md
  - distance.md
  - graphs.md
  - images.md
  - scale.md
  - gpu.md
  - benchmarks.md
  - installing.md
  - architecture.md
  - api.md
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
