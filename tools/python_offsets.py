#!/usr/bin/env python3
"""Prints src/tracer/stacks/python_layouts.h, from the headers of each Python that it is given.

    tests/full/install-pythons.sh
    tools/python_offsets.py .deps/python/*/include/python3.* > src/tracer/stacks/python_layouts.h

It compiles one small program against each folder of headers, with the compiler in CC.
"""

import argparse
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

PROGRAM = r"""
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define SHOW(name, value) printf("%s %d\n", #name, (int)(value))
#define AT(name, type, member) SHOW(name, offsetof(type, member))
#define BIT(name, member) do {                                                  \
        PyASCIIObject string;                                                   \
        unsigned state;                                                         \
        memset(&string, 0, sizeof string);                                      \
        string.state.member = 1;                                                \
        memcpy(&state, &string.state, sizeof state);                            \
        SHOW(name, __builtin_ctz(state));                                       \
    } while (0)

int main(void)
{
    SHOW(minor_version, PY_MINOR_VERSION);
#ifdef Py_GIL_DISABLED
    SHOW(free_threaded, 1);
#endif
    AT(object_type, PyObject, ob_type);
    AT(type_object_bytes, PyTypeObject, tp_basicsize);
    AT(thread_next, PyThreadState, next);
    AT(thread_id, PyThreadState, thread_id);

#if PY_MINOR_VERSION <= 10
    AT(thread_frame, PyThreadState, frame);
    AT(frame_previous, PyFrameObject, f_back);
    AT(frame_code, PyFrameObject, f_code);
    AT(frame_position, PyFrameObject, f_lasti);
    SHOW(code_bytes, sizeof(PyCodeObject));
    AT(code_name, PyCodeObject, co_name);
#else
#if PY_MINOR_VERSION <= 12
    AT(thread_c_frame, PyThreadState, cframe);
    AT(thread_root_c_frame, PyThreadState, root_cframe);
    AT(thread_frame, _PyCFrame, current_frame);
    AT(frame_code, _PyInterpreterFrame, f_code);
    AT(frame_position, _PyInterpreterFrame, prev_instr);
#else
    AT(thread_frame, PyThreadState, current_frame);
    AT(frame_code, _PyInterpreterFrame, f_executable);
    AT(frame_position, _PyInterpreterFrame, instr_ptr);
#endif
    AT(frame_previous, _PyInterpreterFrame, previous);
    AT(frame_owner, _PyInterpreterFrame, owner);
    SHOW(owner_generator, FRAME_OWNED_BY_GENERATOR);
    AT(code_bytes, PyCodeObject, co_code_adaptive);
    AT(code_name, PyCodeObject, co_qualname);
    AT(code_instructions, PyCodeObject, co_code_adaptive);
    AT(code_first_traced, PyCodeObject, _co_firsttraceable);
#endif

#if PY_MINOR_VERSION >= 14
    SHOW(owner_first_hidden, FRAME_OWNED_BY_INTERPRETER);
#elif PY_MINOR_VERSION >= 12
    SHOW(owner_first_hidden, FRAME_OWNED_BY_CSTACK);
#else
    SHOW(owner_first_hidden, 256);
#endif
#if PY_MINOR_VERSION >= 12
    AT(code_version, PyCodeObject, co_version);
#else
    AT(type_hash, PyTypeObject, tp_hash);
    AT(string_hash, PyASCIIObject, hash);
    AT(bytes_hash, PyBytesObject, ob_shash);
#endif
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
    AT(frame_copy, _PyInterpreterFrame, tlbc_index);
    AT(code_copies, PyCodeObject, co_tlbc);
    AT(copies_entries, _PyCodeArray, entries);
#endif

    AT(code_file, PyCodeObject, co_filename);
    AT(code_first_line, PyCodeObject, co_firstlineno);
#if PY_MINOR_VERSION == 9
    AT(code_lines, PyCodeObject, co_lnotab);
#else
    AT(code_lines, PyCodeObject, co_linetable);
#endif
    AT(bytes_size, PyVarObject, ob_size);
    AT(bytes_data, PyBytesObject, ob_sval);
    AT(string_length, PyASCIIObject, length);
    AT(string_state, PyASCIIObject, state);
    SHOW(string_ascii_data, sizeof(PyASCIIObject));
    SHOW(string_wide_data, sizeof(PyCompactUnicodeObject));
    BIT(state_kind_bit, kind);
    BIT(state_compact_bit, compact);
    BIT(state_ascii_bit, ascii);
}
"""

Layout = dict[str, int]


def measure(headers: Path) -> Layout:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "offsets")
        compiler = shlex.split(os.environ.get("CC", "cc"))
        words = [*compiler, "-w", "-I", str(headers), "-o", str(program), "-x", "c", "-"]
        subprocess.run(words, input=PROGRAM, text=True, check=True)
        lines = subprocess.check_output([program], text=True).splitlines()
    return {name: int(value) for name, value in map(str.split, lines)}


def row(layout: Layout) -> str:
    lines = ["    {"]
    for name, value in layout.items():
        member = f".{name} = {value}, "
        if len(lines[-1] + member) > 100:
            lines.append("     ")
        lines[-1] += member
    return "\n".join(map(str.rstrip, lines)).removesuffix(",") + "},"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("headers", type=Path, nargs="+", help="a folder that has Python.h")
    layouts = [measure(headers) for headers in parser.parse_args().headers]
    layouts.sort(key=lambda layout: (layout["minor_version"], "free_threaded" in layout))
    print(
        "/* Made by tools/python_offsets.py, from the headers of each version. Do not edit it. */"
    )
    print('#pragma once\n\n#include "tracer/stacks/python_layout.h"\n\n/* clang-format off */')
    print("#define PYTHON_LAYOUT_ROWS(X)", *(f"X({index})" for index in range(len(layouts))))
    print("\nstatic const struct python_layout python_layouts[] = {")
    print(*map(row, layouts), "};\n/* clang-format on */", sep="\n")


if __name__ == "__main__":
    main()
