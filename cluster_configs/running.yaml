# Joins a scheduler that is already running, and leaves it running.
type: running
address: tls://scheduler.example.org:8786
tls:             # made by make-certificates.sh
  ca_file: certificates/ca.pem
  cert: certificates/cluster.pem
  key: certificates/cluster.key
