#!/bin/bash
# A Slurm prolog that checks a node's storage before a job, at most once an hour.
# Make the user, and install the spec, as feedcheck-nightly.service says. Then put this into slurm.conf:
#   Prolog=/etc/slurm/prolog.sh
#   PrologFlags=Alloc
#   BatchStartTimeout=120
# It holds the node to the spec's own limits, and not to a baseline: all the nodes of a job test at once, beside other
# jobs. Keep those limits low, since a slow array drains every node that misses them.
export PATH=${FEEDCHECK_PATH:-/usr/local/bin}:/usr/sbin:/usr/bin:/sbin:/bin
spec=${FEEDCHECK_SPEC:-/etc/feedcheck/nightly.toml}
user=${FEEDCHECK_USER:-feedcheck}
state=${FEEDCHECK_STATE:-/var/lib/feedcheck}  # on a local disk
# The outcomes for which Slurm drains the node and requeues the job. The others are inconclusive and invalid.
drain_on=${FEEDCHECK_DRAIN_ON:-failed fault}
most_s=${FEEDCHECK_MOST_S:-90}
metrics=()  # such as (--metrics /var/lib/prometheus/node-exporter/prolog.prom)

skip() {
  logger -t feedcheck "The prolog checked nothing: $1."
  exit 0
}

if [[ $(id -un) != "$user" ]]; then
  runuser -u "$user" -- test -r "$0" || skip "the user $user is missing, or cannot read $0"
  exec runuser -u "$user" -- bash "$0"
fi
{ cd "$state" && exec 9>>prolog.lock; } || skip "$state cannot be written"
flock --nonblock 9 || exit 0  # Another job's prolog is at it.
[[ -z $(find . -maxdepth 1 -name prolog.checked -mmin -60) ]] || exit 0
out=$(mktemp -d "$PWD/prolog-XXXXXX") || skip "$state is full"

timeout --kill-after 10 "$most_s" feedcheck accept "$spec" --out "$out" "${metrics[@]}" >prolog.log 2>&1 </dev/null 9>&-
case $? in
  0) outcome=passed ;;
  1) [[ -e $out/acceptance.json ]] && outcome=failed || outcome=invalid ;;  # A broken Python also gives 1.
  3) outcome=inconclusive ;;
  4 | 124 | 137) outcome=fault ;;
  *) outcome=invalid ;;
esac
logger -t feedcheck "Before job ${SLURM_JOB_ID:-}: $outcome. See $state/prolog.log."

[[ " $drain_on " == *" $outcome "* ]] && exit 1  # Its results stay in $out.
rm -r --one-file-system -- "$out"
touch prolog.checked
exit 0
