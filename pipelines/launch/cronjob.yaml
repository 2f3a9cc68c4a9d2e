# Checks the storage every night against a baseline. Build the image as job.yaml says, and name a node below.
#   Make a claim, feedcheck-scratch, on the storage under test. User 1000 must be able to write to it.
#   kubectl apply -f results-claim.yaml
#   kubectl create configmap feedcheck-nightly --namespace default --from-file=nightly.toml
#   kubectl apply -f cronjob.yaml
# Then measure the baseline, with the same pod:
#   kubectl create job feedcheck-baseline --namespace default --from=cronjob/feedcheck-nightly --dry-run=client -o yaml |
#     sed s/--baseline=/--out=/ | kubectl create -f -
# Each night leaves 5 MB in /results/feedcheck-runs, and nothing removes those.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: feedcheck-nightly
  namespace: default
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  failedJobsHistoryLimit: 7
  jobTemplate:
    spec:
      backoffLimit: 0  # a failed check must not be retried until it passes
      activeDeadlineSeconds: 600  # also ends a pod whose volume never mounts
      template:
        spec:
          restartPolicy: Never
          nodeSelector: {kubernetes.io/hostname: gpu-node-01}  # another node's figures would differ
          securityContext:
            runAsUser: 1000  # no fsGroup, which could change the owner of other files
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
              args: [accept, /spec/nightly.toml, --baseline=/results/baseline, --metrics=/metrics/nightly.prom]
              resources:
                requests: {cpu: "2", memory: 2Gi}
              volumeMounts:
                - {name: scratch, mountPath: /mnt/flexgroup/scratch}
                - {name: results, mountPath: /results}
                - {name: spec, mountPath: /spec}
                - {name: metrics, mountPath: /metrics}
          volumes:
            - {name: scratch, persistentVolumeClaim: {claimName: feedcheck-scratch}}
            - {name: results, persistentVolumeClaim: {claimName: feedcheck-results}}
            - {name: spec, configMap: {name: feedcheck-nightly}}
            # node_exporter's folder, which user 1000 must be able to write to. Without node_exporter, use emptyDir: {}.
            - {name: metrics, hostPath: {path: /var/lib/prometheus/node-exporter, type: Directory}}
