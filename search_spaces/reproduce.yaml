# The 48 cells of the paper's Table 1 that need no ImageNet. Final runs have the paper's full
# length; tuning uses one seed and the first tasks only. docs/results.md has the outcome.
optimizers: [sgd, adam]
prune: true
replaceable: true
blocks:
  - problems:
      permuted_mnist: {}
    seeds: {tune: 1, final: 5}
    tune_fraction: 0.2
    algorithms: &table3
      none: {}
      snr: {eta: [0.08, 0.04, 0.02, 0.01, 0.005, 0.0025, 0.00125]}
      cbp: {rate: [1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1]}
      redo:
        tau: [0, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32]
        period: [64, 32, 16, 8, 4, 2, 1]
      l2: {strength: [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1]}
      l2_init: {strength: [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1]}
      shrink_perturb:
        shrink: [1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2]
        sigma: [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1]
      layer_norm: {}

  # These runs are longer, so a search over Table 3's ranges takes the place of its 49-point grids.
  - problems:
      random_label_mnist: {}
    seeds: {tune: 1, final: 3}
    tune_fraction: 0.32
    trials: 16
    algorithms: &table3_with_ranges
      <<: *table3
      redo:
        tau: {low: 0, high: 0.32}
        period: {low: 1, high: 64, log: true}
      shrink_perturb:
        shrink: {low: 1e-8, high: 1e-2, log: true}
        sigma: {low: 1e-6, high: 1, log: true}

  - problems:
      random_label_cifar: {}
    seeds: {tune: 1, final: 3}
    tune_fraction: 0.64
    trials: 16
    algorithms: *table3_with_ranges
