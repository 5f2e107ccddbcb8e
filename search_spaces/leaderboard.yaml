# Further methods on Permuted MNIST with SGD, tuned as in `reproduce`, on at most eight
# configurations each. The paper's methods stand beside them with the settings that won there.
problems: [permuted_mnist]
optimizers: [sgd]
blocks:
  - seeds: {tune: 1, final: 3}
    tune_fraction: 0.2
    prune: true
    algorithms:
      upgd: {beta: [0.99, 0.9999], sigma: [0.01, 0.1], weight_decay: [0.001, 0.01]}
      swr: {threshold: [1e-5, 1e-4, 1e-3, 1e-2], period: [512, 2048]}
      fire: {iterations: [5, 10, 20]}
      l2_er: {rho: [1e-4, 1e-3, 1e-2], strength: [5e-5, 5e-4]}
      hare_tortoise: {mu: [0.99, 0.999, 0.9999], period: [490, 1960]}
      boundary_shrink: {body: [0, 0.2, 0.4, 0.8], head: [0.2, 1]}
      regrama: {tau: [0.01, 0.025, 0.05, 0.1, 0.25]}
      spectral: {strength: [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]}
      weight_clipping: {kappa: [1, 2, 3, 4, 5]}
      layer_norm+snr: {eta: [0.08, 0.04, 0.02, 0.01, 0.005, 0.0025, 0.00125]}
      snr+l2_init: {eta: [0.04, 0.01], strength: [1e-6, 1e-5, 1e-4, 1e-3]}

  # Nothing is left to tune in these.
  - seeds: {tune: 0, final: 3}
    algorithms:
      normalize_project: {}
      deep_fourier: {}
      crelu: {}
      none: {}
      snr: {eta: 0.02}
      cbp: {rate: 1e-4}
      redo: {period: 4, tau: 0}
      l2: {strength: 1e-3}
      l2_init: {strength: 1e-3}
      shrink_perturb: {shrink: 1e-5, sigma: 1e-4}
      layer_norm: {}
