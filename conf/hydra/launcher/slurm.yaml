# Needs the extra `slurm`. A job that is pre-empted or runs out of time is requeued, and continues
# from its last checkpoint. A large sweep goes in arrays of 1,000 jobs, which Slurm allows by default.
defaults:
  - submitit_slurm
  - _self_

cpus_per_task: 2
timeout_min: 240
max_num_timeout: 20
additional_parameters:
  requeue: true
