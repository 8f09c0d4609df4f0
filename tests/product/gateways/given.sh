# What the page on gateways takes for granted. `mnt` is another mount of the same cluster.
mount -t tmpfs -o mode=755 none /srv
cairn mount /srv/cairn --allow-other --log gateway.log
{ cat /etc/passwd; echo 'ann:x:4001:100::/:/bin/sh'; } >passwd
mount --bind passwd /etc/passwd

for directory in /etc/samba /run /var/{cache,lib,log}/samba; do mount -t tmpfs -o mode=755 none $directory; done
mkdir /run/samba /var/lib/samba/private
printf '%s\n' '[global]' 'interfaces = 127.0.0.1' 'bind interfaces only = yes' >/etc/samba/smb.conf

await_port() {
    until ss -Hltn "sport = $1" | grep -q .; do kill -0 $!; sleep 0.1; done
}

# Unlike Cairn's own servers, these report a SIGTERM in their status.
stop_server() {
    kill "${running[0]}"
    wait "${running[0]}" || test $? = 143
    running=()
}

# No systemd runs here, so this does what it would for smbd.
systemctl() {
    smbd --foreground --debug-stdout >smbd.log & running+=($!)
    await_port 445
}
