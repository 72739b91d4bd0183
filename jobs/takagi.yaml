# The study of Takagi et al. (2018): a network common to state, trait and pathological anxiety.
# docs/papers.md says where it departs from the paper, and why.
#
# Three simulated cohorts of the paper's sizes each have 358 planted edges, of which 18 are in all three:
#
#   hpccpm simulate takagi/task.zarr --subjects 10 --trials 168 --trials-per-block 6 --blocks-per-run 4 --condition-effect 1.5 --effect 0.2 --seed 1 --population 0 --planted-share 0.01 --planted-shared 0.05
#   hpccpm simulate takagi/hcp.zarr --subjects 879 --families 150 --seed 2 --population 0 --planted-share 0.01 --planted-shared 0.05
#   hpccpm simulate takagi/patients.zarr --subjects 174 --sites 3 --effect 0.5 --seed 3 --population 0 --planted-share 0.01 --planted-shared 0.05
#   hpccpm run takagi.yaml

output: runs/takagi
permutations: 10000
seed: 0

steps:
  state:
    analysis: trials
    cohort: takagi/task.zarr
    target: condition
    high: threat
    run: run
    task_block: block
    permutations: 1000
  state_as_published:
    analysis: trials
    cohort: takagi/task.zarr
    target: condition
    high: threat
    task_block: block
    procedure: takagi

  trait:
    analysis: cpm
    cohort: takagi/hcp.zarr
    target: score
    zygosity: Zygosity
    permutations: 1000
  trait_in_trials:
    analysis: trials
    cohort: takagi/task.zarr
    target: condition
    high: threat
    task_block: block
    edges: trait

  shared:
    analysis: overlap
    first: state
    cohort: takagi/task.zarr
    second: trait
    second_cohort: takagi/hcp.zarr
  shared_as_published:
    analysis: overlap
    first: state
    cohort: takagi/task.zarr
    second: trait
    second_cohort: takagi/hcp.zarr
    network: whole_sample
    procedure: takagi
    permutations: 1000

  state_anatomy: {analysis: anatomy, result: state}
  trait_anatomy: {analysis: anatomy, result: trait}
  shared_anatomy: {analysis: anatomy, result: shared}

  # Three scores are tried on the patients, so they are corrected for together.
  patients:
    analysis: anova
    cohort: takagi/patients.zarr
    target: diagnosis
    edges: {state: state, trait: trait, shared: shared}
  classification:
    analysis: classify
    cohort: takagi/patients.zarr
    target: diagnosis
    edges: shared
    cv: loo
    permutations: 1000
    random_edge_sets: 1000
  classification_at_new_sites:
    analysis: classify
    cohort: takagi/patients.zarr
    target: diagnosis
    edges: shared
    cv: site
    permutations: 1000
