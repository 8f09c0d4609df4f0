# The life of the package on a fresh machine. MANUAL is the commands of the manual, and PROGRAMS the executables.

boot
inside <<<"$MANUAL"

inside <<END
    for program in $PROGRAMS; do
        test \$(command -v \$program) = /usr/bin/\$program
        man -l /usr/share/man/man1/\$program.1.gz | grep -c Example
        test -s /usr/share/zsh/vendor-completions/_\$program -a -s /usr/share/fish/vendor_completions.d/\$program.fish
        (source /usr/share/bash-completion/completions/\$program.bash; complete -p \$program)
    done
END

inside <<'END'
    test -s /usr/share/doc/cairn/docs/guide/install.md -a -s /usr/share/doc/cairn/CONTRIBUTING.md
    systemd-analyze verify --recursive-errors=no /lib/systemd/system/cairn-*.{service,timer}
    mount -a -t cairn; test $(grep -c /mnt/cairn /proc/mounts) = 1

    # Once it is mounted, systemd still knows that the mount must go before the servers and the network do.
    systemctl daemon-reload
    systemctl show -p After mnt-cairn.mount | grep -w remote-fs-pre.target

    # Every unit does its work.
    as() { runuser -u cairn -- "$@"; }
    as cp -rL /usr/share/common-licenses /mnt/cairn/text
    as sh -c 'echo word > /mnt/cairn/text/a.txt; search crawl /mnt/cairn/text --index /mnt/cairn/web'
    systemctl enable --now cairn-worker@cairn cairn-search
    as mr wordcount /mnt/cairn/text -o /mnt/cairn/counts; grep -w ^GNU /mnt/cairn/counts/part-*
    eventually lockd set /a locked
    eventually tabled shell -e 'create table if not exists t (f)'
    tabled shell -e "insert into t values ('row', 'f:q', 'tabled')"
    eventually curl -fsS 127.0.0.1:8080/api/search?q=word

    # The user cairn backs up even what it may not read through the mount.
    echo secret > /mnt/cairn/private; chmod 600 /mnt/cairn/private
    test $(systemctl show --value -p Unit cairn-backup.timer) = cairn-backup.service
    systemctl start cairn-backup.service
    as cairn status --cluster /etc/cairn/cluster.toml | grep 'Backup: the last good one is'
    cairn restore /var/backups/cairn restored; diff -r /mnt/cairn/text restored/text
    test "$(stat -c '%U %a' restored/private) $(cat restored/private)" = 'root 600 secret'

    # The mount outlasts a restart of the servers.
    head -c 1M /dev/urandom > noise; cp noise /mnt/cairn/noise
    systemctl restart cairn-master cairn-chunkd
    echo more | tee -a noise >> /mnt/cairn/noise
    cmp noise /mnt/cairn/noise
END

# All comes up by itself at boot, with what it had.
power_off
boot
inside <<'END'
    for unit in mnt-cairn.mount cairn-{master,chunkd,lockd,tabled,search,worker@cairn,backup.timer}; do
        systemctl is-active $unit
    done
    cmp noise /mnt/cairn/noise
    eventually lockd get /a | grep locked
    eventually tabled shell -e 'select * from t' | grep tabled
    eventually curl -fsS 127.0.0.1:8080/api/search?q=word | grep a.txt

    # What is written just before a shutdown lasts.
    echo last | tee -a noise >> /mnt/cairn/noise
END
power_off
journal --identifier systemd --output cat >systemd-said
test "$(grep -c 'Unmounted.*/mnt/cairn' systemd-said)" = 2
if grep -E 'Failed with result|Failed unmounting|timed out|ordering cycle' systemd-said; then false; fi

boot
inside <<'END'
    cmp noise /mnt/cairn/noise

    # A server that crashes is started again.
    restarts() { systemctl show --value -p NRestarts cairn-chunkd; }
    has_restarted() { test $(restarts) = 1; }
    systemctl kill --signal KILL --kill-who main cairn-chunkd
    eventually has_restarted

    # The units above the filesystem stop with the mount.
    systemctl stop mnt-cairn.mount
    if systemctl is-active cairn-{lockd,tabled,search,worker@cairn}; then false; fi

    # Mounting waits for the masters.
    if mount /mnt/cairn -o colour=blue 2> refused; then false; fi; grep 'no mount option "colour"' refused
    systemctl stop cairn-master cairn-chunkd
    mount /mnt/cairn -o ro & mounting=$!
    eventually pgrep -x mount.cairn
    systemctl start cairn-master cairn-chunkd; wait $mounting
    cmp noise /mnt/cairn/noise
    if touch /mnt/cairn/new 2> refused; then false; fi; grep Read-only refused
    umount /mnt/cairn

    dpkg --purge cairn
    if systemctl is-active cairn-{master,chunkd,backup.timer}; then false; fi
    test -z "$(find /etc/systemd/system -name 'cairn-*')"
    test ! -e /usr/bin/cairn -a -s /etc/cairn/cluster.toml -a -s /var/lib/cairn/master/master -a -s /var/backups/cairn/backups/00000001
END
power_off
