"""Boots Linux for aarch64 under qemu, with no network, and runs a command in it.

Unlike qemu-user, it has that processor's own /proc, ptrace, signal frames and signed addresses.
"""

import lzma
import shlex
import shutil
import subprocess

from . import DEPS, ROOT

SYSTEM = DEPS / "arm-system"
MODULES = ["virtio_mmio", "netfs", "9pnet", "9pnet_virtio", "9p"]  # each needs those before it

INIT = """#!/busybox sh
for module in {modules}; do /busybox insmod /$module.ko; done
mount() {{ /busybox mkdir -p "$3" && /busybox mount -t "$@"; }}
mount proc proc /proc
mount devtmpfs dev /dev
mount tmpfs shm /dev/shm
mount tmpfs tmp /tmp
{shares}
/busybox ln -s usr/bin usr/lib /
/busybox mkdir /aliases && /busybox ln -s /usr/bin/gcc /aliases/cc
export PATH=/usr/bin:/aliases LANG=C.UTF-8 PYTHONPYCACHEPREFIX=/tmp/bytecode
cd {checkout} && {command}
echo "ended with $?"
/busybox poweroff -f
"""


def make_initramfs(folder, init):
    shutil.copy(SYSTEM / "usr/bin/busybox", folder)
    for name in MODULES:
        (packed,) = SYSTEM.glob(f"usr/lib/modules/**/{name}.ko.xz")
        (folder / f"{name}.ko").write_bytes(lzma.decompress(packed.read_bytes()))
    (folder / "init").write_text(init)
    (folder / "init").chmod(0o755)
    names = "\n".join(path.name for path in folder.iterdir())
    words = ["cpio", "--quiet", "--create", "--format=newc", "--file=initramfs"]
    subprocess.run(words, input=names, text=True, cwd=folder, check=True)
    return folder / "initramfs"


def run(words, folder, build):
    """Runs the words in the checkout, which the system sees read-only, as it does `build`."""
    assert SYSTEM.exists(), "run tests/full/install-arm-system.sh"
    (kernel,) = SYSTEM.glob("boot/vmlinuz-*")
    qemu = ["qemu-system-aarch64", "-machine", "virt", "-cpu", "max,pauth-impdef=on,sve=off"]
    qemu += ["-smp", "2", "-m", "2G", "-nic", "none", "-nographic", "-no-reboot"]
    shares = []
    for tag, (here, there) in enumerate([(SYSTEM / "usr", "/usr"), (ROOT, ROOT), (build, build)]):
        qemu += ["-fsdev", f"local,id=s{tag},path={here},security_model=none,readonly=on"]
        qemu += ["-device", f"virtio-9p-device,fsdev=s{tag},mount_tag=s{tag}"]
        shares.append(f"mount 9p s{tag} {shlex.quote(str(there))} -o ro,trans=virtio,cache=loose")
    init = INIT.format(
        modules=" ".join(MODULES),
        shares="\n".join(shares),
        checkout=shlex.quote(str(ROOT)),
        command=shlex.join(map(str, words)),
    )
    qemu += ["-kernel", kernel, "-initrd", make_initramfs(folder, init)]
    output = subprocess.check_output(
        [*qemu, "-append", "quiet panic=-1"], stdin=subprocess.DEVNULL, text=True, errors="replace"
    )
    assert "ended with 0" in output.splitlines(), output
    return output
