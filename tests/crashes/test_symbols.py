"""Native frames get names only from the very file that ran, whatever is at its path now."""

import os
import random
import subprocess

import pytest

from crashes.symbol_files import functions_in, module_of
from support import info, offline


def names(folder, frames):
    """The functions that `info` finds for (path, module, offset) triples."""
    ring, native = offline.Ring(), []
    for id, (path, module, offset) in enumerate(frames, 1):
        ring.module(str(path), id=id, **module)
        native.append((id, offset))
    ring.stack(native=native, reason="crash", thread=1, start_ns=1).crash(11, at_ns=1)
    (process,) = info(offline.write(folder / "rings", ring))
    found = process["crash"]["native_frames"]
    assert [(f["module"], int(f["offset"], 16)) for f in found] == [
        (str(path), offset) for path, _, offset in frames
    ]
    return [frame["function"] for frame in found]


@pytest.fixture
def library(crashes, tmp_path):
    (tmp_path / "lib.so").write_bytes(crashes.library.read_bytes())
    return tmp_path / "lib.so"


def test_addr2line_agrees(tmp_path, library):
    functions = [place for name, place in functions_in(library).items() if "ZZ" not in name]
    offsets = [start + at for start, size in functions[:25] for at in (0, size - 1)]
    # Without debugging information, addr2line too goes by the symbol table.
    subprocess.run(["strip", "--strip-debug", library], check=True)
    command = ["addr2line", "-Cfe", library, *map(hex, offsets)]
    output = subprocess.check_output(command, text=True).replace(" [clone .localalias]", "")
    expected = output.splitlines()[::2]
    module = module_of(library)
    assert names(tmp_path, [(library, module, offset) for offset in offsets]) == expected


def test_a_stripped_function_does_not_take_its_neighbours_name(tmp_path, library):
    functions = functions_in(library)
    hidden = next(name for name in functions if name.startswith("_ZZ3die"))
    module = module_of(library)
    subprocess.run(["strip", library], check=True)
    frames = [(library, module, functions[name][0]) for name in ("die", hidden)]
    assert names(tmp_path, frames) == ["die", None]


def test_the_build_id_decides_and_else_size_and_time(tmp_path, library):
    offset, status = functions_in(library)["die"][0], library.stat()
    cases = [
        ({"modified_ns": 1, "size_bytes": 1}, "die"),
        ({"build_id": b"\x01" * 20}, None),
        ({"build_id": b""}, "die"),
        ({"build_id": b"", "modified_ns": status.st_mtime_ns + 1}, None),
        ({"build_id": b"", "size_bytes": status.st_size + 1}, None),
    ]
    frames = [(library, module_of(library, **changes), offset) for changes, _ in cases]
    assert names(tmp_path, frames) == [name for _, name in cases]


def test_what_is_not_an_elf_file_gives_module_and_offset(tmp_path, library):
    module, offset = module_of(library), functions_in(library)["die"][0]
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "short").write_bytes(library.read_bytes()[:2000])
    (tmp_path / "huge").write_bytes(b"\x7fELF\x02\x01\x01")
    os.truncate(tmp_path / "huge", 1 << 36)
    (tmp_path / "loop").symlink_to("loop")
    paths = [tmp_path / name for name in ("fifo", "short", "huge", "loop", "absent", ".")]
    assert names(tmp_path, [(path, module, offset) for path in paths]) == [None] * len(paths)


def test_malformed_files_do_no_harm(tmp_path, library):
    module, offset = module_of(library), functions_in(library)["die"][0]
    subprocess.run(["strip", "--strip-debug", library], check=True)
    image, noise, frames = library.read_bytes(), random.Random(1), []
    headers = [*range(16, 800), *range(len(image) - 2200, len(image))]
    for number in range(60):
        damaged = bytearray(image)
        for at in noise.sample(headers, 40):
            damaged[at] = noise.choice([0, 1, 0x7F, 0xFF])
        (tmp_path / str(number)).write_bytes(damaged)
        frames.append((tmp_path / str(number), module, offset))
    assert {"die", None} <= set(names(tmp_path, frames))
