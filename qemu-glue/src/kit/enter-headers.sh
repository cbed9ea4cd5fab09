#!/bin/sh
# In a mount namespace of its own, runs a program among the user's files with a tree's /usr and /etc.
# Usage: enter-headers.sh TREE FOLDER PROGRAM [ARGUMENT...]
set -eu
tree=$1
folder=$2
shift 2

root=$tree/mnt
mount -t tmpfs -o mode=755 root "$root"
for part in usr etc; do
    mkdir "$root/$part"
    mount --bind "$tree/$part" "$root/$part"
    # Most of these files are the kit's own, by hard links.
    flags=$(findmnt --noheadings --output VFS-OPTIONS --mountpoint "$root/$part")
    mount -o "remount,bind,$flags,ro" "$root/$part"
done
for part in bin sbin lib lib64; do
    ln -s "usr/$part" "$root/$part"
done
for part in /*; do
    if [ -e "$root$part" ]; then
        continue
    elif [ -L "$part" ]; then
        cp -P "$part" "$root$part"
    elif [ -d "$part" ] && [ -x "$part" ]; then
        mkdir "$root$part"
        mount --rbind "$part" "$root$part"
    fi
done
exec chroot "$root" env --chdir="$folder" PWD="$folder" "$@"
