# What every script here starts from. It runs in the first mount. $B is the second mount, and $LOCAL is a
# directory on a local disk.

export HOME=$PWD LOCAL=$PWD/local B=$PWD/b PATH=$PATH:/usr/sbin:/sbin
export GIT_CONFIG_NOSYSTEM=1 no_proxy=127.0.0.1 NO_PROXY=127.0.0.1
unset XDG_CACHE_HOME XDG_CONFIG_HOME
mkdir local
cd a

trap 'echo "failed: ${BASH_COMMAND:0:100}" >&2' ERR

# refused WORDS COMMAND…: the command must fail by itself, not by a signal, and say WORDS.
refused() {
    local status=0 said
    said=$("${@:2}" 2>&1) || status=$?
    if ! [[ $status -gt 0 && $status -le 128 && $said == *"$1"* ]]; then
        echo "${*:2}: expected \"$1\", but it ended with $status: $said" >&2
        return 1
    fi
}

# says WORDS COMMAND…: the command must succeed, and say WORDS.
says() {
    local status=0 said
    said=$("${@:2}" 2>&1) || status=$?
    if ! [[ $status -eq 0 && $said == *"$1"* ]]; then
        echo "${*:2}: expected \"$1\", but it ended with $status: $said" >&2
        return 1
    fi
}

# noise SEED BYTES: prints bytes that do not compress.
noise() {
    python3 -c 'import random, sys
sys.stdout.buffer.write(random.Random(sys.argv[1]).randbytes(int(sys.argv[2])))' "$@"
}

# duck DATABASE SQL [read-only]: prints the first column of the last statement's rows.
duck() {
    python3 -c 'import duckdb, sys
with duckdb.connect(sys.argv[1], read_only=len(sys.argv) > 3) as db:
    db.execute("set enable_progress_bar = false")
    for row in db.execute(sys.argv[2]).fetchall():
        print(row[0])' "$@"
}
