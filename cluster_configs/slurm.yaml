# A Slurm job for each worker, with the scheduler in this process. The nodes must share
# this Python environment and the certificates.
type: slurm
workers: 4
threads: 8       # for each worker
memory: 32GB     # for each worker
walltime: "02:00:00"
timeout: 1800    # seconds to wait for the queue
# queue, account, interface (such as ib0), scheduler (its host), python and log_directory are optional.
tls:             # made by make-certificates.sh
  ca_file: certificates/ca.pem
  cert: certificates/cluster.pem
  key: certificates/cluster.key
