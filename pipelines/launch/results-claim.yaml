# A new volume for the run folders and the sign-off page. Copy them out before you delete it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: feedcheck-results
  namespace: default
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 5Gi
