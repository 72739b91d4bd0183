# The main job. To make its cohort:
#   hpccpm simulate jobs/cohort.zarr --subjects 1000 --nodes 268
analysis: cpm
cohort: cohort.zarr      # paths start from this file's folder
output: runs/cpm
target: score
cv: 10                   # or loo, or a column such as the site
threshold: 0.01          # two-sided p for selecting an edge
covariates: [motion]
permutations: 10000
seed: 0
