# fails CAUSE SCRIPT: the script must fail, and say so.
fails() {
    local said
    if said=$(bash -euo pipefail -c "$2" 2>&1); then
        echo "it worked: $2" >&2
        return 1
    fi
    grep -qF -- "$1" <<<"$said" || {
        echo "wanted '$1' from '$2', which said: $said" >&2
        return 1
    }
}

# same FOUND WANTED
same() {
    [ "$1" = "$2" ] || {
        echo "line ${BASH_LINENO[0]}: found '$1', wanted '$2'" >&2
        return 1
    }
}

# fill FILE MIB: appends so many MiB of zeros, a MiB at a time.
fill() {
    dd if=/dev/zero of="$1" bs=1M count="$2" oflag=append conv=notrunc status=none
}

# figure PATH NAME: one of the figures of `cairn du`.
figure() {
    cairn du "$1" --json | python3 -c "import json, sys; print(json.load(sys.stdin)['$2'])"
}
export -f fill
