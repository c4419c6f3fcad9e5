# The development suite: sixteen regimes, drawn afresh for each realisation
name: simulated
regime: all       # or one of those in docs/results.md
realizations: 1-3 # any numbers; defaults were developed on 101 and up
