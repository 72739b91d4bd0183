# Classify a diagnosis, and ask whether that beats chance and whether the edges chosen beat others.
#
#   hpccpm simulate jobs/patients.zarr --subjects 174 --nodes 100
#   hpccpm run jobs/classify.yaml
analysis: classify
cohort: patients.zarr
output: runs/classify
target: diagnosis
positive: 1  # The class that probabilities and sensitivity are of.

# Each training fold selects edges at this p-value. To use a known network instead, replace this line
# with `edges: mask.txt`, or with the output folder of a job on other subjects.
threshold: 0.005

cv: 10  # Stratified. Also "loo", or a site column to leave out one site at a time.
covariates: [age, sex]
permutations: 1000
random_edge_sets: 1000
seed: 0
