# An acceptance test on many servers, for Kubeflow's MPI Operator. It has never run on a cluster.
# The claims are in files of their own, so that deleting this MPIJob deletes neither the data nor the results.
#   Build the Dockerfile, push it to your registry, and name it in all three places below.
#   Set the workers' replicas to the number of servers, and choose their nodes with a nodeSelector.
#   Write a spec.toml whose data lies under /mnt/flexgroup, where user 1000 must be able to read it.
#   Follow data-claim.yaml. Then apply these files one by one, and never the whole folder:
#   kubectl apply -f results-claim.yaml
#   kubectl create configmap feedcheck-spec --namespace default --from-file=spec.toml
#   kubectl apply -f mpijob.yaml
# The launcher's log gives the answer. To copy the sign-off page, mount feedcheck-results in a pod and use kubectl cp.
# For storage tests and checkpoints, give the workers a claim on another volume, which is writable and ReadWriteMany.
# A check's hosts are named as in the operator's host file: hosts = "feedcheck-worker-[0-1].feedcheck.default.svc".
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: feedcheck
  namespace: default
spec:
  mpiImplementation: OpenMPI
  slotsPerWorker: 1
  sshAuthMountPath: /home/feedcheck/.ssh
  launcherCreationPolicy: WaitForWorkersReady
  runPolicy:
    backoffLimit: 0  # a failed check must not be retried until it passes
    cleanPodPolicy: Running  # this ends the workers, and keeps the launcher's log
  mpiReplicaSpecs:
    Launcher:  # it is not under test, and so does not mount the data
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          automountServiceAccountToken: false
          securityContext:
            runAsUser: 1000
          initContainers:  # where root is refused, drop this, and let user 1000 write to the results' volume
            - name: results
              image: registry.example.com/feedcheck:0.1
              command: [chown, "1000", /results]
              securityContext: {runAsUser: 0}
              volumeMounts:
                - {name: results, mountPath: /results}
          containers:
            - name: feedcheck
              image: registry.example.com/feedcheck:0.1
              args: [accept, /spec/spec.toml, --hosts, /etc/mpi/hostfile, --junit, /results/junit.xml]
              resources:
                requests: {cpu: "2", memory: 4Gi}
              volumeMounts:
                - {name: results, mountPath: /results}
                - {name: spec, mountPath: /spec}
          volumes:
            - {name: results, persistentVolumeClaim: {claimName: feedcheck-results}}
            - {name: spec, configMap: {name: feedcheck-spec}}
    Worker:
      replicas: 4
      restartPolicy: Never
      template:
        metadata:
          labels: {app.kubernetes.io/name: feedcheck-worker}
        spec:
          automountServiceAccountToken: false
          securityContext:
            runAsUser: 1000  # no fsGroup, which could change the owner of the dataset's files
          affinity:
            podAntiAffinity:  # two workers on one node would share its link and its cache, and pass for two servers
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {app.kubernetes.io/name: feedcheck-worker}
          containers:
            - name: feedcheck
              image: registry.example.com/feedcheck:0.1
              command: [/usr/sbin/sshd, -De, -f, /etc/ssh/feedcheck_sshd_config]
              readinessProbe:
                tcpSocket: {port: 2222}
              resources:
                requests: {cpu: "16", memory: 16Gi}  # for real GPUs, also limits: {nvidia.com/gpu: 8}
              volumeMounts:
                - {name: data, mountPath: /mnt/flexgroup, readOnly: true}
                - {name: spec, mountPath: /spec}  # for a spec's own readers
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: feedcheck-data, readOnly: true}}
            - {name: spec, configMap: {name: feedcheck-spec}}
            - {name: shm, emptyDir: {medium: Memory}}
