# The first 50 tasks of Permuted Shakespeare, for two rows of the paper's Table 2.
seeds: {tune: 0, final: 1}
optimizers: [adam]
problems:
  permuted_shakespeare: {tasks: 50}
algorithms:
  none: {}
  l2: {strength: 1e-4}
