float:
  any:
    - name: nnklearn
      module: ann_benchmarks.algorithms.nnklearn
      constructor: Nnklearn
      docker_tag: ann-benchmarks-nnklearn
      base_args: ["@metric"]
      disabled: false
      run_groups:
        recalls:
          args: []  # An empty dict would reach the constructor as an argument.
          query_args: [[0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999, 1.0]]
