# hpccpm submit job.yaml --cluster cluster_configs/slurm.yaml
# A small driver job keeps `jobs` worker jobs alive. Add --dry-run to see their scripts and an estimate.
kind: slurm
jobs: 4

# Each worker job. Small, short jobs start soonest, and are replaced when their time runs out.
cores: 2
memory: 4GiB
walltime: "01:00:00"

# Your site's defaults apply unless you name these. `sinfo -s` lists the queues.
# queue: normal
# account: my-project

# The driver prepares the cohort and collects the results. It requeues itself near its time limit.
driver:
  memory: 4GiB
  walltime: "04:00:00"

# The network between nodes, if workers cannot reach the driver by its host name. `ip -brief address` lists them.
# interface: ib0
# scheduler_options:
#   interface: eth0  # if the driver's node calls that network something else

# Run at the start of every job. The Python that submitted the job is used, so most sites need nothing here.
# job_script_prologue:
#   - module load python

# More #SBATCH lines, and lines to leave out where the site refuses them.
# job_extra_directives: ["--qos=short"]
# job_directives_skip: ["--mem"]

# Scratch space on each node. The default is $TMPDIR, or /tmp.
# local_directory: $SLURM_TMPDIR
