"""Images, axes, input checks, tiles and threads: what every task needs and no estimator decides."""
