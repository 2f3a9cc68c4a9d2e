#!/bin/bash
# A Slurm prolog that checks a node's storage before a job, unless it passed within the last hour.
# Install feedcheck, its user and the spec as feedcheck-nightly.service says. Then put this into slurm.conf:
#   Prolog=/etc/slurm/prolog.sh
#   PrologFlags=Alloc
#   BatchStartTimeout=120
# It holds the node to the spec's own limits, and not to a baseline: all the nodes of a job test at once, beside other
# jobs. Keep those limits low, since a slow array drains every node that misses them.
export PATH=${FEEDCHECK_PATH:-/usr/local/bin}:/usr/sbin:/usr/bin:/sbin:/bin
spec=${FEEDCHECK_SPEC:-/etc/feedcheck/nightly.toml}
user=${FEEDCHECK_USER:-feedcheck}
state=${FEEDCHECK_STATE:-/var/lib/feedcheck}  # on a local disk
# The outcomes for which Slurm drains the node and requeues the job. Storage that is not mounted has failed.
# The others are inconclusive, invalid, and error, which is trouble of feedcheck's own or of the node.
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
# Only the latest results are kept. Their folder is hidden, so that feedcheck history leaves them out.
out=$PWD/.prolog-results
rm -rf --one-file-system -- "$out"
(($(df --output=avail -k . | tail -1) > ${FEEDCHECK_LEAST_FREE_KB:-100000})) || skip "$state is nearly full"

timeout --kill-after 10 "$most_s" feedcheck accept "$spec" --out "$out" "${metrics[@]}" >prolog.log 2>&1 </dev/null 9>&-
status=$?
recorded() { grep -qs "\"$1\": \"$2\"" "$out/acceptance.json"; }
# The status is only the worst check's. A broken Python also exits with 1, and a file that cannot be saved gives 4.
# So failures and faults are read from the record.
outcomes=()
recorded outcome failed && outcomes+=(failed)
recorded fault_of storage && outcomes+=(fault)
case $status in
  0) outcomes=(passed) ;;
  2) outcomes+=(invalid) ;;
  3) outcomes+=(inconclusive) ;;
  124 | 137) recorded fault_of storage || outcomes+=(fault) ;;
esac
if recorded fault_of host || ((${#outcomes[@]} == 0)); then outcomes+=(error); fi
logger -t feedcheck "Before job ${SLURM_JOB_ID:-}: ${outcomes[*]}. See $state/prolog.log and $out."

((status != 0)) || touch prolog.checked
for outcome in "${outcomes[@]}"; do
  [[ " $drain_on " != *" $outcome "* ]] || exit 1
done
