# hpccpm submit job.yaml --cluster cluster_configs/preemptible.yaml
# Workers run on a queue whose jobs may be killed at any time. Each is replaced, and only the blocks
# that it was computing are lost.
kind: slurm
jobs: 32
queue: preempt  # your site's name for it: scavenger, backfill, owners, ...
cores: 4
memory: 8GiB
walltime: "00:30:00"
# job_extra_directives: ["--qos=preempt"]

# A preempted driver resumes too, but its workers lose their places. So it goes on an ordinary queue.
driver:
  queue: normal
  memory: 8GiB
  walltime: "12:00:00"
  job_extra_directives: []

# If workers are often killed before one block ends, give each task fewer permutations.
# block_size: 50
