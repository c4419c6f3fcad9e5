"""The study record, reading tables, encoding columns, folds and benchmarks."""
