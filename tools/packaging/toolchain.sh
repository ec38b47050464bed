# shellcheck shell=bash
# Compilers for glibc 2.17, on x86_64 and aarch64. Source tools/install.sh first.

glibc=2.17

# install_toolchain ARCH: leaves a cross file for meson in .deps/toolchain/ARCH/cross.ini, beside
#   glibc/      conda-forge's copy of CentOS 7's C library
#   debian/     Debian 12's -dev packages, unpacked
#   libraries/  those of their static libraries and headers that the build uses
install_toolchain() {
    local arch=$1 debian_arch=amd64 conda_arch=64
    [ "$arch" = x86_64 ] || debian_arch=arm64 conda_arch=$arch
    install_packages mmdebstrap debian-archive-keyring
    command -v "$arch-linux-gnu-gcc" >/dev/null || install_packages "gcc-${arch/_/-}-linux-gnu"
    install_conda "toolchain/$arch/glibc" "sysroot_linux-$conda_arch=$glibc"
    once unpack_debian "${deps:?}/toolchain/$arch/debian" "$debian_arch" \
        liblz4-dev,libxxhash-dev,zlib1g-dev,libsqlite3-dev,libiberty-dev,libelf-dev,libyajl-dev,libcmocka-dev bookworm
    once gather_libraries "$arch" tools/packaging/toolchain.sh
    write_cross_file "$arch"
}

# unpack_debian FOLDER ARCH PACKAGES RELEASE
unpack_debian() {
    local mode=chrootless
    [ "$(id -u)" != 0 ] || mode=root
    rm -rf "$1"
    mmdebstrap --quiet --mode=$mode --variant=extract --architectures="$2" --include="$3" \
        "$4" "$1"
}

# The kernel's headers are Debian's too: the tracer asks for newer calls, and copes with a refusal.
gather_libraries() (
    set -e
    local triplet=$1-linux-gnu root=$deps/toolchain/$1
    local from=$root/debian/usr to=$root/libraries name
    rm -rf "$to"
    mkdir -p "$to"/{include,lib/pkgconfig}
    cp -r "$from"/include/{lz4.h,xxhash.h,zlib.h,zconf.h,sqlite3.h,libiberty,cmocka.h} \
        "$from"/include/{libelf.h,gelf.h,yajl} \
        "$from"/include/{linux,asm-generic,"$triplet"/asm} "$to/include"
    cp "$from/lib/$triplet"/{lib{lz4,z,iberty,elf,yajl_s}.a,libcmocka.so} "$to/lib"
    # On 64 bits these are one function, which has had its second name only since glibc 2.28.
    "$triplet-objcopy" --redefine-sym fcntl64=fcntl "$from/lib/$triplet/libsqlite3.a" \
        "$to/lib/libsqlite3.a"
    for name in liblz4 libxxhash zlib libelf cmocka; do
        # shellcheck disable=SC2016 # pkg-config's variables
        sed -E 's|^(prefix)=.*|\1=${pcfiledir}/../..|; s|^(.*libdir)=.*|\1=${prefix}/lib|
                s|^(includedir)=.*|\1=${prefix}/include|; s| -[IL]/[^ ]*||' \
            "$from/lib/$triplet/pkgconfig/$name.pc" >"$to/lib/pkgconfig/$name.pc"
    done
)

# A cross compiler looks in folders of its own before the sysroot, hence -nostdinc and -B.
write_cross_file() {
    local compiler=$1-linux-gnu-gcc root=$deps/toolchain/$1
    cat >"$root/cross.ini" <<END
[constants]
libraries = '$root/libraries'
sysroot = '$root/glibc/$1-conda-linux-gnu/sysroot'

[binaries]
c = ['$compiler', '--sysroot=' + sysroot, '-nostdinc',
     '-isystem', '$("$compiler" -print-file-name=include)',
     '-isystem', libraries / 'include', '-isystem', sysroot / 'usr/include',
     '-B' + libraries / 'lib', '-B' + sysroot / 'usr/lib64', '-B' + sysroot / 'lib64']
ar = '$compiler-ar'
strip = '$1-linux-gnu-strip'
pkg-config = 'pkg-config'

[built-in options]
c_args = ['-D__NO_STRING_INLINES', '-Werror=implicit-function-declaration']
c_link_args = ['-pthread', '-Wl,-rpath-link,' + sysroot / 'lib64']

[properties]
pkg_config_libdir = libraries / 'lib/pkgconfig'

[host_machine]
system = 'linux'
cpu_family = '$1'
cpu = '$1'
endian = 'little'
END
}
