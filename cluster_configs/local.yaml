# Worker processes on this machine. Every port, the dashboard's too, is on 127.0.0.1.
type: local
threads: 1       # for each worker
# workers: 4     # by default, one for each CPU
# memory: 4GB    # for each worker; by default, an equal share
