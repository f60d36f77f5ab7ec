# A worker on each host, started over SSH. Every host needs dunsup under `python`, the
# certificates at the same path as here, and an entry in your known_hosts.
type: ssh
scheduler: node1.example.org
hosts: [node2.example.org, node3.example.org]
threads: 8       # for each worker
memory: 32GB     # for each worker
python: /opt/dunsup/.venv/bin/python
timeout: 120     # seconds to wait for the workers
# port: 8786
# interface: eth0    # where the workers listen; by default, everywhere
# username, ssh_port, key_file and known_hosts override your SSH settings.
tls:             # made by make-certificates.sh
  ca_file: certificates/ca.pem
  cert: certificates/cluster.pem
  key: certificates/cluster.key
