# hpccpm run job.yaml --cluster cluster_configs/laptop.yaml
# Without --cluster, a run uses every core. This file leaves some for other work.
kind: local
cores: 2

# The dashboard takes any free port, unless you name one.
# scheduler_options:
#   dashboard_address: ":8787"
