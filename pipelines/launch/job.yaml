# One server's acceptance test. The claims are in files of their own, so that deleting this Job deletes no data.
#   Build the Dockerfile, push it to your registry, and name it in both places below.
#   Write a spec.toml whose data lies under /mnt/flexgroup, where user 1000 must be able to read it.
#   Follow data-claim.yaml. Then apply these files one by one, and never the whole folder:
#   kubectl apply -f results-claim.yaml
#   kubectl create configmap feedcheck-spec --namespace default --from-file=spec.toml
#   kubectl apply -f job.yaml
# The log gives the answer. To copy the sign-off page, mount feedcheck-results in a pod and use kubectl cp.
# For checkpoints, as in soak.toml, add a claim on another volume, which is writable.
apiVersion: batch/v1
kind: Job
metadata:
  name: feedcheck
  namespace: default
spec:
  backoffLimit: 0  # a failed check must not be retried until it passes
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsUser: 1000  # no fsGroup, which could change the owner of the dataset's files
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
          args: [accept, /spec/spec.toml, --junit, /results/junit.xml]
          resources:
            requests: {cpu: "16", memory: 16Gi}  # for real GPUs, also limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: data, mountPath: /mnt/flexgroup, readOnly: true}
            - {name: results, mountPath: /results}
            - {name: spec, mountPath: /spec}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: feedcheck-data, readOnly: true}}
        - {name: results, persistentVolumeClaim: {claimName: feedcheck-results}}
        - {name: spec, configMap: {name: feedcheck-spec}}
        - {name: shm, emptyDir: {medium: Memory}}
