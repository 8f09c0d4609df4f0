# Makes this table of mounts a machine that can be installed on, and that has no checkout.
mkdir layers
mount -t tmpfs none layers
for directory in etc usr var; do
    mkdir layers/$directory{,.work}
    mount -t overlay -o lowerdir=/$directory,upperdir=layers/$directory,workdir=layers/$directory.work none /$directory
done
for directory in /mnt /run "$CHECKOUT"; do mount -t tmpfs -o mode=755 none "$directory"; done
PATH=/usr/sbin:/usr/bin:/sbin:/bin
# Container images tell dpkg to leave out manuals.
rm -f /etc/dpkg/dpkg.cfg.d/*

# No systemd runs here, so this starts a unit's command as it would: as its user, with its settings.
running=()
timers=()
systemctl() {
    for name in "${@:3}"; do
        if [[ $name == *.timer ]]; then
            grep ^OnCalendar= "/lib/systemd/system/$name"
            timers+=("$name")
            continue
        fi
        local unit=/lib/systemd/system/${name/@*/@}.service
        field() { sed -n "s/%i/${name#*@}/; s/^$1=//p" "$unit"; }
        (cd / && source "$(field EnvironmentFile)" &&
            eval exec setpriv --reuid "$(field User)" --regid "$(field User)" --init-groups "$(field ExecStart)") &
        running+=($!)
    done
}

# Runs the unit of each timer that was enabled, which must end well.
elapse() {
    for timer in "${timers[@]}"; do
        systemctl start -- "${timer%.timer}"
        wait "${running[-1]}"
        unset 'running[-1]'
    done
}

# Stops so many of the last that were started. Each must end well.
stop() {
    for _ in $(seq "$1"); do
        kill "${running[-1]}"
        wait "${running[-1]}"
        unset 'running[-1]'
    done
}
