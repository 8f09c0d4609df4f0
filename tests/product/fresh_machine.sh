# A machine that can be booted and installed on: this one's programs under a throw-away layer, with systemd as PID 1 in
# namespaces of its own. It has no checkout, and nothing of this machine's services, mounts or package database.
# Its root is the directory `root`, and the package that is to be installed is in `target`.

eventually() {
    local deadline=$((SECONDS + 120))
    until "$@"; do
        ((SECONDS < deadline))
        sleep 0.1
    done
}

make_root() {
    mkdir root layers
    mount -t tmpfs -o mode=755 none root
    mount -t tmpfs none layers
    for directory in /bin /etc /lib* /sbin /usr; do
        if [[ -L $directory ]]; then
            cp -P "$directory" root/
        else
            mkdir -p "root$directory" "layers$directory"/{upper,work}
            mount -t overlay none "root$directory" \
                -o "lowerdir=$directory,upperdir=layers$directory/upper,workdir=layers$directory/work"
        fi
    done
    mkdir -p root/{dev,host,mnt,proc,root/target,run,sys,var/{backups,log/journal}}
    mkdir -m 1777 root/{tmp,var/tmp}
    mount --bind -o ro target root/root/target
    chroot root bash -euc "$(declare -f forget_settings); forget_settings"
    tr -d - </proc/sys/kernel/random/uuid >root/etc/machine-id
}

# Runs in the new root, so that no link leads out of it. Only the journal and the lines of fstab will start at boot.
forget_settings() {
    rm -rf /etc/{apt,cairn,default/cairn,dpkg/dpkg.cfg.d,fstab,machine-id,systemd} /lib/systemd/system/*.{wants,requires}
    find /lib/systemd/system-generators -mindepth 1 ! -name systemd-fstab-generator -delete
    mkdir -p /etc/apt/{apt.conf.d,preferences.d,sources.list.d} /etc/systemd/system/multi-user.target.wants
    touch /etc/fstab
    ln -s /lib/systemd/system/{remote-fs.target,systemd-journald.service,systemd-journal-flush.service} \
        /etc/systemd/system/multi-user.target.wants/
}

# It knows only the package's dependencies. So apt has nothing to fetch or mend, whatever state this machine is in.
make_package_database() {
    local database=root/var/lib/dpkg name
    mkdir -p $database/{info,updates} root/var/{cache/apt/archives/partial,lib/apt/lists/partial,log/apt}
    for name in $(dpkg-deb --field target/*.deb Depends | sed 's/([^)]*)//g; s/,//g'); do
        printf '%s\n' "Package: $name" 'Status: install ok installed' 'Architecture: all' \
            "Version: $(dpkg-query --show --showformat '${Version}\n' "$name" | sed -n 1p)" \
            'Maintainer: none' 'Description: installed already' '' >>$database/status
        # These may be links into /usr, which dpkg would remove with the last package that has them.
        printf '%s\n' /. /lib /sbin >"$database/info/$name.list"
    done
}

# systemd needs a control group, which is the one thing here that no namespace takes away. The process that removes it
# waits for the end of this script, and is not killed with the sandbox.
make_control_group() {
    control_group=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET)
    control_group+=$(sed -n 's/^0:://p' /proc/self/cgroup)/${PWD##*/}
    local remove='cat; for _ in {1..600}; do find "$0" -depth -type d -delete; [ -d "$0" ] || exit; sleep 0.1; done'
    exec {lifeline}> >(exec env -u TEST_SANDBOX setsid bash -c "$remove" "$control_group" &>/dev/null)
    mkdir "$control_group"
}

# Runs as PID 1. The kernel's settings are read-only, there are no disks, and the clock and modules are out of reach.
start_systemd() {
    cd root
    mount -t proc none proc
    mount --bind -o ro proc/sys proc/sys
    mount -t sysfs -o ro none sys
    mount -t cgroup2 none sys/fs/cgroup
    mount -t tmpfs -o mode=755 none run
    mount -t tmpfs -o mode=755 none dev
    cp -a /dev/{fd,full,fuse,null,random,stderr,stdin,stdout,urandom,zero} dev/
    pivot_root . host
    umount --lazy /host
    container=cairn-test exec setpriv \
        --bounding-set -audit_control,-audit_read,-mknod,-sys_boot,-sys_module,-sys_rawio,-sys_time,-syslog \
        /lib/systemd/systemd --unit=multi-user.target
}

has_systemd_started() {
    kill -0 "$machine" || exit
    systemd=$(pgrep --parent "$machine") && [[ /proc/$systemd/root -ef root && -S /proc/$systemd/root/run/systemd/private ]]
}

# Returns once every unit has started, and fails if any could not.
boot() {
    (
        echo "$BASHPID" >"$control_group/cgroup.procs"
        exec unshare --cgroup --ipc --mount --net --pid --uts --kill-child \
            bash -euc "$(declare -f start_systemd); start_systemd"
    ) &
    machine=$!
    eventually has_systemd_started
    inside <<<'systemctl is-system-running --wait'
}

power_off() {
    # This is what `systemctl poweroff` asks for, but no process of ours is inside to be killed.
    kill -s RTMIN+4 "$systemd"
    wait "$machine"
    find "$control_group" -mindepth 1 -depth -type d -delete
}

# Runs the script on standard input as root of the machine.
inside() {
    local script
    script=$(declare -f eventually && echo cd && cat)
    nsenter --target "$systemd" --cgroup --ipc --mount --net --pid --uts \
        env -i HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin bash -euxo pipefail -c "$script" </dev/null
}

# Of all boots.
journal() {
    journalctl --directory root/var/log/journal --no-pager "$@"
}

PATH=$PATH:/usr/sbin:/sbin
make_root
make_package_database
make_control_group
trap 'journal &>journal.log' EXIT
