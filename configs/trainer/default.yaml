# How a run is carried out, as opposed to what it estimates
checkpoint_seconds: 10  # between checkpoints of networks in training
log_rows: false         # for a table, put per-person values into TensorBoard; benchmarks always do
freeze_encoder: false   # with init=RUN, train the heads alone
all_metrics: false      # on a benchmark, also compute the metrics that need no true effects
