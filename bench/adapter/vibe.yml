float:
  any:
    - name: nnklearn
      module: vibe.algorithms.nnklearn
      constructor: Nnklearn
      singularity_image: nnklearn
      base_args: ["@metric"]
      disabled: false
      run_groups:
        recalls:
          args: {}
          query_args:
            recall: [0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999, 1.0]
