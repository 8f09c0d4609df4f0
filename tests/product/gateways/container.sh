grep -x started mnt/app/app.log

# The container waits while the mount is upgraded, and has no way to the cluster but its bind mount.
cp "$(command -v cairn)" newer
contained() {
    runuser -u ann -- bwrap --unshare-all --ro-bind / / --tmpfs /srv --ro-bind newer /srv/cairn "$1" /srv/cairn/app /srv/data \
        --chdir /srv/data sh -ec "$2"
}
contained --bind 'touch waiting; until test -e upgraded; do sleep 0.1; done
    ../cairn rotate app.log old; ../cairn snapshot old kept; rm old; ../cairn trash restore old
    echo again >> app.log; ../cairn tail app.log | grep -m 1 again' &
until test -e mnt/app/waiting; do kill -0 $!; sleep 0.1; done
./newer mount /srv/cairn --allow-other
touch mnt/app/upgraded
wait $!
test "$(cat mnt/app/{old,kept,app.log} | xargs)" = 'started started again'

if contained --ro-bind '../cairn rotate app.log refused' 2>said; then false; fi
grep 'Read-only file system' said
