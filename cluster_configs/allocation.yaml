# hpccpm submit job.yaml --cluster cluster_configs/allocation.yaml
# One job on several nodes, for sites that forbid submitting from inside a job or that favour wide jobs.
# Inside `salloc`, `hpccpm run` with this file uses the nodes that you already have.
kind: allocation
nodes: 3

# Each node runs one worker. The first also runs the driver, so allow memory for two copies of the cohort.
cores: 2
memory: 4GiB

# Near this limit the job requeues itself and carries on.
walltime: "01:00:00"

# queue: normal
# account: my-project
# interface: ib0
