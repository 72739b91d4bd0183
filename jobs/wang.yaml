# The CPM study of Wang et al.: predicting individual anxiety, and telling it from depression.
# docs/papers.md says where it departs from the paper, and why.
#
# Three simulated cohorts of the paper's sizes share one network, whose edges all touch the limbic lobe:
#
#   hpccpm simulate wang/main.zarr --subjects 78 --seed 1 --population 0 --planted-lobe limbic --effect 0.5
#   hpccpm simulate wang/replication.zarr --subjects 35 --seed 2 --population 0 --planted-lobe limbic --effect 0.5
#   hpccpm simulate wang/hcp.zarr --subjects 515 --seed 3 --population 0 --planted-lobe limbic --effect 0.5 --families 100
#   hpccpm run wang.yaml

output: runs/wang
cohort: wang/main.zarr
target: anxiety
outlier_sd: 2.5
transform: reciprocal    # So the negative network is the one that rises with anxiety.
standardize_edges: true
cv: loo
threshold: 0.01
permutations: 999
seed: 0

steps:
  prediction:
    analysis: cpm
  anatomy:
    analysis: anatomy
    result: prediction
    by: lobe

  # Every lobe and pair of lobes, since the paper chose its three after seeing the network.
  lesions:
    analysis: lesion
    by: lobe
    pairs: true

  # The paper's control analyses, and then both controls at once. Its scrubbed rerun is another cohort.
  controlled_selection:
    analysis: cpm
    covariates: &nuisance [motion, age, sex]
    control: selection
  controlled_scoring:
    analysis: cpm
    covariates: *nuisance
    control: scoring
  controlled:
    analysis: cpm
    covariates: *nuisance
  effect_of_control:
    analysis: compare
    first: prediction
    second: controlled

  # The paper selects and fits again within the network. `transfer` tests the model as it is.
  replication:
    analysis: cpm
    cohort: wang/replication.zarr
    edges: prediction
  replication_controlled:
    analysis: cpm
    cohort: wang/replication.zarr
    edges: prediction
    covariates: *nuisance
  replication_frozen:
    analysis: transfer
    cohort: wang/replication.zarr
    model: prediction

  external:
    analysis: strength
    cohort: wang/hcp.zarr
    edges: prediction
    zygosity: Zygosity
  external_controlled:
    analysis: strength
    cohort: wang/hcp.zarr
    edges: prediction
    zygosity: Zygosity
    covariates: motion

  specific:
    analysis: contrast
    first: anxiety
    second: depression
    top: 0.55
    procedure: wang      # The paper's t-tests, beside the valid test.
  specific_anatomy:
    analysis: anatomy
    result: specific
    by: lobe
  specific_external:
    analysis: contrast
    cohort: wang/hcp.zarr
    first: anxiety
    second: depression
    top: 0.55
    edges: specific
    zygosity: Zygosity
