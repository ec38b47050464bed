"""Which of the functions in a C++ program are the user's own."""

import subprocess

from crashes.symbol_files import functions_in, module_of
from support import offline
from support.postmortem import postmortem

# Each of the user's functions has "mine" in its name.
SOURCE = """
#include <algorithm>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

template <class T> std::vector<T> mine_returns_a_vector() { return {}; }
namespace stdx { struct Pool { void mine_method() const & {} }; }
extern "C" void _start_mine() {}
static void mine_is_static(std::mutex &mutex) { std::lock_guard<std::mutex> held(mutex); }

template <class T> void __wrapper__device_stub_gemm(T *) {}
template <class T> int cudaLaunchKernel(T *) { return 0; }

int main()
{
    std::mutex mutex;
    std::vector<int> numbers = mine_returns_a_vector<int>();
    std::sort(numbers.begin(), numbers.end());
    std::thread(mine_is_static, std::ref(mutex)).join();
    stdx::Pool().mine_method();
    __wrapper__device_stub_gemm(&mutex), cudaLaunchKernel(&mutex);
}
"""
COMPILERS_OWN = ("_Z", "_start", "__gthread")


def test_code_from_headers_is_not_the_users_in_a_build_without_optimisation(tmp_path):
    path = tmp_path / "program"
    subprocess.run(["g++", "-xc++", "-", "-pthread", "-o", path], input=SOURCE.encode(), check=True)
    functions = {n: at for n, (at, _) in functions_in(path).items() if n.startswith(COMPILERS_OWN)}
    owners = {}
    names = list(functions)
    for first in range(0, len(names), 50):
        some = names[first : first + 50]
        ring = offline.Ring()
        ring.module(str(path), id=1, **module_of(path))
        native = [(1, functions[name]) for name in some]
        ring.stack(native=native, reason="crash", thread=1, start_ns=1).crash(11, at_ns=1)
        (stack,) = postmortem(offline.write(tmp_path / str(first), ring))["stacks"]
        owners |= zip(some, [frame["owner"] for frame in stack["native_frames"]], strict=True)
    mine = {name for name in functions if "mine" in name}
    assert len(mine) == 4 and len(functions) > 100
    assert {name for name, owner in owners.items() if owner == "user"} == mine
