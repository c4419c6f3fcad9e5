# Nearest-neighbour matching
estimator: knn
