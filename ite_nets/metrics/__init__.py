"""Scores of predicted effects, as torchmetrics classes that are handed their nuisances."""
