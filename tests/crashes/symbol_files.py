"""What binutils says of an ELF file."""

import os
import re
import subprocess


def module_of(path, **changes):
    notes = subprocess.check_output(["readelf", "-n", path], text=True)
    build_id = "".join(re.findall(r"Build ID: (\w+)", notes))
    status = os.stat(path)
    return {
        "build_id": bytes.fromhex(build_id),
        "size_bytes": status.st_size,
        "modified_ns": status.st_mtime_ns,
    } | changes


def functions_in(path):
    """Each one's address and size, by its symbol."""
    rows = re.findall(r"^(\w+) (\w+) [tTW] (\S+)$", subprocess.getoutput(f"nm -S {path}"), re.M)
    return {name: (int(address, 16), int(size, 16)) for address, size, name in rows}
