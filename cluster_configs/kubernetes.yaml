# A cluster for the Dask Kubernetes operator, reached through `kubectl port-forward`.
# Build the image from the Dockerfile here, push it, and store the certificates:
#   kubectl create secret generic dunsup-tls --from-file=certificates/
type: kubernetes
timeout: 600     # seconds to wait for the pods
tls:             # made by make-certificates.sh
  ca_file: certificates/ca.pem
  cert: certificates/cluster.pem
  key: certificates/cluster.key
resource:
  apiVersion: kubernetes.dask.org/v1
  kind: DaskCluster
  metadata:
    name: dunsup
    namespace: default
  spec:
    scheduler:
      spec:
        containers:
          - name: scheduler
            image: &image dunsup:latest
            args: [dask, scheduler, --protocol, tls, --dashboard-address, "127.0.0.1:8787",
                   --tls-ca-file, /tls/ca.pem, --tls-cert, /tls/cluster.pem, --tls-key, /tls/cluster.key]
            ports:
              - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            readinessProbe:
              tcpSocket: {port: 8786}
              periodSeconds: 2
            volumeMounts: &mounts
              - {name: tls, mountPath: /tls, readOnly: true}
        volumes: &volumes
          - name: tls
            secret: {secretName: dunsup-tls}
      service:
        type: ClusterIP
        selector:
          dask.org/cluster-name: dunsup
          dask.org/component: scheduler
        ports:
          - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
    worker:
      replicas: 4
      spec:
        containers:
          - name: worker
            image: *image
            args: [dask, worker, "tls://dunsup-scheduler:8786", --name, $(DASK_WORKER_NAME),
                   --nthreads, "4", --memory-limit, 8GiB, --dashboard-address, "127.0.0.1:8788",
                   --tls-ca-file, /tls/ca.pem, --tls-cert, /tls/cluster.pem, --tls-key, /tls/cluster.key]
            resources:
              limits: {cpu: "4", memory: 8Gi}
            volumeMounts: *mounts
        volumes: *volumes
