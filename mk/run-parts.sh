#!/usr/bin/env bash
# run-parts.sh NAME...: makes each test-NAME, whatever became of those before it, then sums them up.
set -u

summary=
status=0
for part in "$@"; do
  echo "=== $part"
  start=$SECONDS
  if make -j1 "test-$part"; then outcome=passed; else outcome=FAILED status=1; fi
  summary+=$(printf '\n%-18s %s %5d s' "$part" $outcome $((SECONDS - start)))
done
printf '=== summary, after %d s%s\n' $SECONDS "$summary"
exit $status
