#!/bin/sh
# Asks Debian's archive, with the host's apt, from a setup hook of mmdebstrap. It installs nothing.
# Usage: ask-archive.sh ROOT check PACKAGE...
#        ask-archive.sh ROOT symbols|headers RELEASE VERSION
# The answer is ROOT/answer. If apt refuses, its words are in the file "refusal" there.
set -eu
root=$1
question=$2
shift 2
answer=$root/answer
# apt downloads as a user of its own, who can write here. mmdebstrap empties it in the end.
downloads=$root/tmp
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" LC_ALL=C

# The code whose symbols and source are kept, besides the kernel's own symbols.
drivers='drivers/infiniband drivers/net/ethernet/mellanox drivers/nvme net/rds net/smc
    net/sunrpc'

apt_install() {
    # Else a name with a dot in it would count as a regular expression.
    apt-get -qq --yes --allow-downgrades -o APT::Cmd::Pattern-Only=true install "$@"
}

# Ends the script unless the command succeeds.
unless_refused() {
    if ! "$@" >"$answer/refusal" 2>&1; then
        apt-cache pkgnames >"$answer/names"
        exit 0
    fi
    rm "$answer/refusal"
}

download() {
    (cd "$downloads" && apt-get -qq download "$1")
}

# Unpacks into a folder the files that match the patterns.
unpack() {
    folder=$1
    shift
    mkdir -p "$folder"
    tar -x --no-same-owner --wildcards -C "$folder" "$@"
}

fetch_symbols() {
    symbols=linux-image-$1-dbg=$2
    source=linux-source-$(echo "$1" | cut -d . -f 1,2)=$2
    unless_refused apt-get -qq --print-uris download "$symbols" "$source"
    echo "I: downloading the symbols and the source..."
    download "$symbols"
    download "$source"

    echo "I: unpacking those of the kernel and its RDMA drivers..."
    set -- "./usr/lib/debug/boot/vmlinux-$1"
    for part in $drivers; do set -- "$@" "*/kernel/$part/*"; done
    dpkg-deb --fsys-tarfile "$downloads"/linux-image-*.deb | unpack "$answer" "$@"
    set --
    for part in $drivers arch/x86/include drivers/pci include kernel; do
        set -- "$@" "linux-source-*/$part"
    done
    dpkg-deb --fsys-tarfile "$downloads"/linux-source-*.deb |
        tar -xO --wildcards './usr/src/linux-source-*.tar.xz' |
        unpack "$answer/source" --xz --no-wildcards-match-slash --strip-components=1 "$@"
}

# Only what the kit lacks is fetched, as apt sees the kit's packages as installed.
fetch_headers() {
    set -- "linux-headers-$1=$2" gcc libc6-dev make
    unless_refused apt_install --simulate "$@"
    echo "I: downloading the headers and their compiler..."
    apt_install --download-only "$@"
    echo "I: unpacking them..."
    for package in "$root"/var/cache/apt/archives/*.deb; do
        dpkg-deb --extract "$package" "$answer"
    done
}

mkdir -p "$answer" "$root/var/cache/apt/archives/partial"
if [ -e "$root/tmp/kit/status" ]; then cp "$root/tmp/kit/status" "$root/var/lib/dpkg/status"; fi
sed -n 's/ trixie main$/ trixie-backports main/p' "$root/etc/apt/sources.list" \
    >"$root/etc/apt/sources.list.d/backports.list"
apt-get -qq update --error-on=any

case $question in
check) cd "$root/tmp/kit" && unless_refused apt_install --simulate "$@" ;;
symbols) fetch_symbols "$@" ;;
headers) fetch_headers "$@" ;;
esac
