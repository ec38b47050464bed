#!/usr/bin/env bash
# qemu, and the kernel and programs of Debian 13 for Arm, which it boots in tests/support/arm_system.py.
# That release signs return addresses, and its C library sleeps in functions that have no frame.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=tools/install.sh
. tools/install.sh
# shellcheck source=tools/packaging/toolchain.sh
. tools/packaging/toolchain.sh

install_packages qemu-system-arm cpio mmdebstrap debian-archive-keyring
once unpack_debian "$deps/arm-system" arm64 \
    linux-image-arm64,busybox-static,coreutils,dash,g++,gdb,python3-pytest,python3-pytest-timeout trixie
