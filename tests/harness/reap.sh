#!/bin/bash
# Usage: reap.sh ROOT SECONDS
# Cleans up a sandbox when standard input ends, as it does however the test ends, or after SECONDS.
root=$1

clean() {
    # A process may fork while it is being killed, so look again.
    for _ in {1..100}; do
        pids=$(grep -slzxF "TEST_SANDBOX=$root" /proc/[0-9]*/environ | cut -d/ -f3)
        [ -z "$pids" ] && break
        kill -KILL $pids 2>/dev/null
        sleep 0.02
    done
    cut -d' ' -f2 /proc/mounts | grep -F "$root/" | sort -r | while read -r point; do
        printf -v point %b "${point//\\/\\0}"
        fusermount3 -uzq "$point" || umount -l "$point"
    done
}

read -r -t "$2"
if [ $? -gt 128 ]; then
    # Killing a mount fails every call that waits on it, which ends a test that hangs there.
    echo "the test in $root still runs after $2 s: killing its processes" >&2
    clean
    read -r
fi
clean
chmod -R u+rwX "$root" 2>/dev/null
rm -rf --one-file-system "$root"
