# The claim on a FlexGroup that already holds your dataset. Do not kubectl apply it, but give it to Trident:
#   tridentctl import volume BACKEND VOLUME --filename data-claim.yaml --no-manage
# Never leave out --no-manage. Without it, Trident renames the volume, changes its permissions and export policy,
# and DELETES IT with the claim. If the volume has a claim already, name that one in job.yaml and skip this file.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: feedcheck-data
  namespace: default  # an import needs one; keep it the same in all three files
spec:
  accessModes: [ReadWriteMany]
  storageClassName: ontap-flexgroup  # a class of the ontap-nas-flexgroup driver; it sets the mount options
  resources:
    requests:
      storage: 10Ti  # the import replaces this with the volume's size
